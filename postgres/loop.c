#include "postgres.h"

#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "loop.h"

#define QUEUE_ROWS 1024
#define KEYS_SEEN 4096

// A key of the inner scan that is a column of the outer row.
typedef struct OuterKey {
    int key;
    AttrNumber column;
    int16 length;
    bool by_value;
} OuterKey;

struct Loop {
    NestLoopState *node;
    Watch *inner;
    Ahead *ahead;
    Demand demand;
    List *keys;
    bool first_row_only, forward;
    bool refused;
    bool engaged; // until the loop is rescanned
    ExecProcNodeMtd pull;

    // Rows are numbered from the statement's first. Those from `head` to `tail` are queued.
    uint64 head, tail;
    bool ended;
    MemoryContext row_memory;
    TupleDesc row_type;
    TupleTableSlot *slots[QUEUE_ROWS];
    bool is_probed[QUEUE_ROWS];
    uint32 keys_seen[KEYS_SEEN]; // their hashes

    dlist_node link;
    MemoryContextCallback at_end;
};

static dlist_head queuing = DLIST_STATIC_INIT(queuing);

static Var *outer_column(const NestLoopState *node, const Node *expression) {
    if (!IsA(expression, Param) || ((Param *)expression)->paramkind != PARAM_EXEC)
        return NULL;
    ListCell *cell;
    foreach (cell, ((NestLoop *)node->js.ps.plan)->nestParams)
        if (lfirst_node(NestLoopParam, cell)->paramno == ((Param *)expression)->paramid)
            return lfirst_node(NestLoopParam, cell)->paramval;
    return NULL;
}

static bool varies_by_row(Node *expression, void *node) {
    return expression && (outer_column(node, expression) || IsA(expression, SubPlan) ||
                          expression_tree_walker(expression, varies_by_row, node));
}

// The other keys keep the values that the server computed for the latest row.
static List *find_outer_keys(NestLoopState *node, PlanState *inner) {
    IndexScanState *plain = IsA(inner, IndexScanState) ? (IndexScanState *)inner : NULL;
    IndexOnlyScanState *only = (IndexOnlyScanState *)inner;
    ScanKey all = plain ? plain->iss_ScanKeys : only->ioss_ScanKeys;
    int all_count = plain ? plain->iss_NumScanKeys : only->ioss_NumScanKeys;
    IndexRuntimeKeyInfo *computed = plain ? plain->iss_RuntimeKeys : only->ioss_RuntimeKeys;
    int computed_count = plain ? plain->iss_NumRuntimeKeys : only->ioss_NumRuntimeKeys;

    List *keys = NIL;
    for (int i = 0; i < computed_count; i++) {
        Node *expression = (Node *)computed[i].key_expr->expr;
        if (!varies_by_row(expression, node))
            continue;
        while (IsA(expression, RelabelType))
            expression = (Node *)((RelabelType *)expression)->arg;
        Var *column = outer_column(node, expression);
        ScanKey key = computed[i].scan_key;
        if (!column || key < all || key >= all + all_count || (key->sk_flags & SK_SEARCHARRAY))
            return NIL;
        OuterKey *found = palloc(sizeof(OuterKey));
        *found = (OuterKey){key - all, column->varattno};
        get_typlenbyval(column->vartype, &found->length, &found->by_value);
        keys = lappend(keys, found);
    }
    return keys;
}

Loop *loop_create(Watch *inner, Ahead *ahead, NestLoopState *node, Demand demand) {
    if (!ahead->route || inner->node->initPlan)
        return NULL;
    // A loop that stops at its first match reads one row, or else nobody knows how many.
    bool stops_at_match = node->js.single_match || node->js.jointype == JOIN_ANTI;
    bool first_row_only = stops_at_match && !search_is_unique(ahead->route->search);
    if (first_row_only && (inner->node->qual || node->js.joinqual))
        return NULL;

    MemoryContext caller = MemoryContextSwitchTo(ahead->memory);
    List *keys = find_outer_keys(node, inner->node);
    Loop *loop = keys ? palloc(sizeof(Loop)) : NULL;
    if (loop)
        *loop = (Loop){node, inner, ahead, demand, keys, first_row_only};
    MemoryContextSwitchTo(caller);
    return loop;
}

// False if looking for the row's matches would mean fetching its key, or if a Memoize node will
// probably have them.
static bool needs_probe(Loop *loop, TupleTableSlot *row) {
    bool is_memoized = IsA(innerPlanState(loop->node), MemoizeState);
    uint32 hash = 1;
    ListCell *cell;
    foreach (cell, loop->keys) {
        OuterKey *key = lfirst(cell);
        bool is_null;
        Datum value = slot_getattr(row, key->column, &is_null);
        if (is_null || (key->length == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value))))
            return false;
        if (is_memoized)
            hash = hash_combine(hash, datum_image_hash(value, key->by_value, key->length));
    }
    uint32 *seen = &loop->keys_seen[hash % KEYS_SEEN];
    bool is_new = !is_memoized || *seen != hash;
    *seen = hash;
    return is_new;
}

static bool bind(void *context, Search *search, uint64 row) {
    Loop *loop = context;
    ListCell *cell;
    foreach (cell, loop->keys) {
        OuterKey *key = lfirst(cell);
        bool is_null;
        search_override(search, key->key,
                        slot_getattr(loop->slots[row % QUEUE_ROWS], key->column, &is_null));
    }
    return loop->is_probed[row % QUEUE_ROWS];
}

// The loop's expressions may have been built for one kind of slot, so a copy is of that kind.
static TupleTableSlot *make_slot(Loop *loop, PlanState *outer, const TupleTableSlot *row) {
    bool is_fixed;
    const TupleTableSlotOps *kind = ExecGetResultSlotOps(outer, &is_fixed);
    MemoryContext caller = MemoryContextSwitchTo(loop->ahead->memory);
    if (!loop->row_type)
        loop->row_type = CreateTupleDescCopyConstr(row->tts_tupleDescriptor);
    TupleTableSlot *slot = MakeTupleTableSlot(loop->row_type, is_fixed ? kind : &TTSOpsVirtual);
    slot->tts_mcxt = loop->row_memory;
    MemoryContextSwitchTo(caller);
    return slot;
}

static bool queue_row(Loop *loop, PlanState *outer) {
    uint64 queued = loop->tail - loop->head;
    if (loop->ended || queued == QUEUE_ROWS ||
        (queued > 0 && MemoryContextMemAllocated(loop->row_memory, false) / 1024 > work_mem))
        return false;
    TupleTableSlot *row = loop->pull(outer);
    loop->ended = TupIsNull(row);
    if (loop->ended)
        return false;
    int place = loop->tail++ % QUEUE_ROWS;
    TupleTableSlot **slot = &loop->slots[place];
    if (!*slot)
        *slot = make_slot(loop, outer, row);
    // Materializing lets go of the row's buffer.
    ExecMaterializeSlot(ExecCopySlot(*slot, row));
    loop->is_probed[place] = needs_probe(loop, *slot);
    loop->ahead->route->stages = loop->tail;
    return true;
}

static void run_ahead(Loop *loop, PlanState *outer) {
    Ahead *ahead = loop->ahead;
    if (ahead->course != OUTER_ROWS) {
        OuterRows rows = {bind, loop, loop->head};
        loop->refused = !ahead_follow(ahead, rows, loop->forward, loop->first_row_only);
        if (loop->refused)
            return;
        ahead->route->stages = loop->tail;
    }
    ahead_reach_row(ahead, loop->head);
    while ((loop->head == loop->tail || ahead_wants_row(ahead)) && queue_row(loop, outer))
        CHECK_FOR_INTERRUPTS();
    ahead_fill(ahead);
}

static Loop *loop_of(const PlanState *outer) {
    dlist_iter each;
    dlist_foreach(each, &queuing) {
        Loop *loop = dlist_container(Loop, link, each.cur);
        if (outerPlanState(loop->node) == outer)
            return loop;
    }
    elog(ERROR, "ringtune has lost a nested loop's queue");
}

// Stands in for the outer node.
static TupleTableSlot *next_outer_row(PlanState *outer) {
    Loop *loop = loop_of(outer);
    TupleTableSlot *finished = loop->slots[(loop->head - 1) % QUEUE_ROWS];
    if (finished)
        ExecClearTuple(finished);

    if (loop->engaged && !loop->refused && pace_is_awake(&loop->inner->pace) &&
        demand_is_for_all(loop->demand, loop->inner->statement))
        run_ahead(loop, outer);
    else if (loop->ahead->course == OUTER_ROWS)
        ahead_stop(loop->ahead);

    if (loop->head < loop->tail)
        return loop->slots[loop->head++ % QUEUE_ROWS];
    if (!loop->ended)
        return loop->pull(outer);
    loop->ended = false;
    return NULL;
}

static void on_rescan(Datum argument) {
    Loop *loop = (Loop *)DatumGetPointer(argument);
    ahead_stop(loop->ahead);
    loop->head = loop->tail;
    loop->ended = loop->engaged = false;
}

static void on_statement_end(void *loop) {
    dlist_delete(&((Loop *)loop)->link);
}

static void stand_in_for_outer(Loop *loop, PlanState *outer) {
    MemoryContext memory = loop->ahead->memory;
    loop->row_memory = GenerationContextCreate(
        memory, "ringtune outer rows", 0, ALLOCSET_DEFAULT_INITSIZE, ALLOCSET_DEFAULT_INITSIZE);
    loop->at_end = (MemoryContextCallback){on_statement_end, loop};
    MemoryContextRegisterResetCallback(memory, &loop->at_end);
    dlist_push_head(&queuing, &loop->link);
    loop->pull = outer->ExecProcNodeReal;
    ExecSetExecProcNode(outer, next_outer_row);
}

void loop_engage(Loop *loop, bool forward) {
    if (loop->engaged || loop->refused || !demand_is_for_all(loop->demand, loop->inner->statement))
        return;
    PlanState *outer = outerPlanState(loop->node);
    loop->refused = !pulling_is_unseen(outer);
    if (loop->refused)
        return;
    if (!loop->pull)
        stand_in_for_outer(loop, outer);
    // No node is told of a rescan, but its expression context runs its callbacks.
    RegisterExprContextCallback(loop->node->js.ps.ps_ExprContext, on_rescan, PointerGetDatum(loop));
    loop->engaged = true;
    loop->forward = forward;
}
