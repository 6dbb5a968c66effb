#include "postgres.h"

#include "common/hashfn.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "loop.h"
#include "queue.h"

// Room for hints also comes free while the inner scan runs, when no row can be pulled.
#define SPARE_ROWS 16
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

    Queue queue;
    bool is_probed[QUEUE_ROWS];
    uint32 keys_seen[KEYS_SEEN]; // their hashes
};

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
        if (is_null || is_stored_apart(value, key->length))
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
                        slot_getattr(queue_row(&loop->queue, row), key->column, &is_null));
    }
    return loop->is_probed[row % QUEUE_ROWS];
}

static bool pull(Loop *loop) {
    uint64 row = loop->queue.tail;
    if (!queue_pull(&loop->queue))
        return false;
    loop->is_probed[row % QUEUE_ROWS] = needs_probe(loop, queue_row(&loop->queue, row));
    loop->ahead->route->stages = loop->queue.tail;
    return true;
}

static void run_ahead(Loop *loop) {
    Ahead *ahead = loop->ahead;
    const Queue *queue = &loop->queue;
    if (ahead->course != OUTER_ROWS) {
        OuterRows rows = {bind, loop, queue->head};
        loop->refused = !ahead_follow(ahead, rows, loop->forward, loop->first_row_only);
        if (loop->refused)
            return;
        ahead->route->stages = queue->tail;
    }
    ahead_reach_row(ahead, queue->head);
    while ((queue->tail < ahead->route->stage + SPARE_ROWS || ahead_wants_row(ahead)) && pull(loop))
        continue;
    ahead_fill(ahead);
}

static void before_row(void *owner) {
    Loop *loop = owner;
    if (loop->engaged && !loop->refused && pace_is_awake(&loop->inner->pace) &&
        demand_is_for_all(loop->demand, loop->inner->statement))
        run_ahead(loop);
    else if (loop->ahead->course == OUTER_ROWS)
        ahead_stop(loop->ahead);
}

static void on_rescan(Datum argument) {
    Loop *loop = (Loop *)DatumGetPointer(argument);
    ahead_stop(loop->ahead);
    queue_clear(&loop->queue);
    loop->engaged = false;
}

void loop_engage(Loop *loop, bool forward) {
    if (loop->engaged || loop->refused || !demand_is_for_all(loop->demand, loop->inner->statement))
        return;
    PlanState *outer = outerPlanState(loop->node);
    loop->refused = !pulling_is_unseen(outer);
    if (loop->refused)
        return;
    if (!loop->queue.node)
        queue_stand_in(&loop->queue, outer, before_row, loop);
    // No node is told of a rescan, but its expression context runs its callbacks.
    RegisterExprContextCallback(loop->node->js.ps.ps_ExprContext, on_rescan, PointerGetDatum(loop));
    loop->engaged = true;
    loop->forward = forward;
}
