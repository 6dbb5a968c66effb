// An INSERT takes every row of its source. The time from one row to the next is the time that the
// first took to insert, so that is what is timed.

#include "postgres.h"

#include "access/heapam.h"
#include "executor/executor.h"
#include "utils/memutils.h"

#include "attention.h"
#include "btree_walk.h"
#include "insert.h"
#include "loop_rules.h"
#include "queue.h"
#include "window.h"

// An index of the table, and the leaves that the queued rows will go to, with a row as each origin.
typedef struct Target {
    Search *search;
    Walk walk;
    Window *leaves;
} Target;

typedef struct InsertWatch {
    Watch watch;
    Queue queue;
    Stopwatch stopwatch; // running while a row is inserted
    bool prepared;
    List *targets;
    MemoryContext scratch;
} InsertWatch;

static Target *make_target(Pace *pace, Relation index, const IndexInfo *about) {
    if (index->rd_indam->aminsert != btinsert || about->ii_Expressions || about->ii_Predicate)
        return NULL;
    ScanKey keys = palloc0(about->ii_NumIndexKeyAttrs * sizeof(ScanKeyData));
    for (int column = 0; column < about->ii_NumIndexKeyAttrs; column++)
        keys[column] = (ScanKeyData){.sk_attno = column + 1,
                                     .sk_strategy = BTEqualStrategyNumber,
                                     .sk_collation = index->rd_indcollation[column]};
    Search *search = search_create(index, keys, about->ii_NumIndexKeyAttrs);
    if (!search)
        return NULL;
    Target *target = palloc(sizeof(Target));
    target->search = search;
    target->leaves = window_create(pace, index, CurrentMemoryContext);
    walk_init(&target->walk, index, CurrentMemoryContext);
    return target;
}

// The table's indexes are open by now, since a row has been inserted.
static void prepare(InsertWatch *self) {
    ResultRelInfo *table = ((ModifyTableState *)self->watch.node)->resultRelInfo;
    self->prepared = true;
    if (!pulling_is_unseen(self->queue.node))
        return;
    MemoryContext caller = MemoryContextSwitchTo(self->watch.statement->estate->es_query_cxt);
    self->scratch =
        AllocSetContextCreate(CurrentMemoryContext, "ringtune scratch", ALLOCSET_SMALL_SIZES);
    for (int i = 0; i < table->ri_NumIndices; i++) {
        Target *target = make_target(&self->watch.pace, table->ri_IndexRelationDescs[i],
                                     table->ri_IndexRelationInfo[i]);
        if (target)
            self->targets = lappend(self->targets, target);
    }
    MemoryContextSwitchTo(caller);
}

static void hint_leaf(Target *target, TupleTableSlot *values, uint64 row) {
    Form_pg_index index = target->walk.index->rd_index;
    for (int column = 0; column < index->indnkeyatts; column++) {
        bool is_null;
        AttrNumber number = index->indkey.values[column];
        Datum value = slot_getattr(values, number, &is_null);
        if (is_null ||
            is_stored_apart(value, TupleDescAttr(values->tts_tupleDescriptor, number - 1)->attlen))
            return;
        search_override(target->search, column, value);
    }
    // Equal keys are in the order of their rows, and a new row mostly comes last.
    Range range;
    search_range(target->search, 0, &range);
    walk_begin(&target->walk, range, false);
    BlockNumber leaf = walk_next(&target->walk, range);
    if (leaf != P_NONE)
        window_add(target->leaves, leaf, row);
}

// The row before `head` has been inserted.
static void finish_row(InsertWatch *self) {
    Hint *latest = NULL;
    ListCell *cell;
    foreach (cell, self->targets) {
        Window *leaves = ((Target *)lfirst(cell))->leaves;
        Upcoming *first = window_length(leaves) ? window_at(leaves, leaves->head) : NULL;
        if (first && first->origin < self->queue.head && first->hint.at_ns)
            latest = &first->hint;
    }
    if (self->stopwatch.at_ns)
        pace_on_fetch(&self->watch.pace, self->stopwatch, latest, false);
    self->stopwatch.at_ns = 0;
    foreach (cell, self->targets) {
        Window *leaves = ((Target *)lfirst(cell))->leaves;
        window_drop(leaves, window_find_origin(leaves, self->queue.head), true);
    }
}

static void run_ahead(InsertWatch *self) {
    Queue *queue = &self->queue;
    while (pace_may_hint(&self->watch.pace) && pace_has_room(&self->watch.pace) &&
           queue_pull(queue)) {
        MemoryContext caller = MemoryContextSwitchTo(self->scratch);
        ListCell *cell;
        foreach (cell, self->targets)
            hint_leaf(lfirst(cell), queue_row(queue, queue->tail - 1), queue->tail - 1);
        MemoryContextSwitchTo(caller);
        MemoryContextReset(self->scratch);
    }
}

static void before_row(void *owner) {
    InsertWatch *self = owner;
    Pace *pace = &self->watch.pace;
    bool has_inserted = self->stopwatch.at_ns;
    finish_row(self);
    if (has_inserted && pace_is_awake(pace) && !self->prepared)
        prepare(self);
    if (self->prepared && !self->targets)
        pace_end(pace);
    else if (attention_needed() && pace_attend(pace)) {
        if (self->targets && self->watch.statement->runs_to_end)
            run_ahead(self);
        self->stopwatch = stopwatch_start();
    }
}

void insert_watch(Statement *statement, ModifyTableState *node) {
    PlanState *source = outerPlanState(node);
    Relation table = node->resultRelInfo->ri_RelationDesc;
    const TriggerDesc *triggers = node->resultRelInfo->ri_TrigDesc;
    // A trigger could give the row other keys.
    if (node->operation != CMD_INSERT || IsA(source, ResultState) ||
        table->rd_tableam != GetHeapamTableAmRoutine() || !table->rd_rel->relhasindex ||
        (triggers && triggers->trig_insert_before_row))
        return;
    InsertWatch *self = watch_begin(statement, sizeof(InsertWatch), &node->ps, table, node, NULL);
    self->watch.pace.certain = true;
    queue_stand_in(&self->queue, source, before_row, self);
}
