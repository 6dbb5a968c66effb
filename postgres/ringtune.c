// Reads ahead of index and bitmap scans, by hints alone. This file has the settings and the hooks,
// and finds the scans of each plan. docs/architecture.md maps the others.

#include "postgres.h"

#include "access/parallel.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"

#include "agent.h"
#include "attention.h"
#include "bitmap_index.h"
#include "bitmap_scan.h"
#include "clock.h"
#include "counts.h"
#include "index_scan.h"
#include "insert.h"
#include "loop_rules.h"
#include "settings.h"
#include "watch.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

bool setting_enabled = true;
int setting_max_depth = 128;
char *setting_agent_socket;
bool setting_debug_always = false;

static ExecutorStart_hook_type next_start;
static ExecutorRun_hook_type next_run;

// What a node knows of the plan above it.
typedef struct Above {
    Statement *statement;
    PlanState *parent;
    const struct Above *up;
    Demand demand; // for the parent's rows
} Above;

// The place, if there is one, where a nested loop runs this node once for each outer row.
static const Above *loop_above(PlanState *node, const Above *above) {
    if (above->parent && IsA(above->parent, MemoizeState))
        return loop_above(above->parent, above->up);
    bool inner =
        above->parent && IsA(above->parent, NestLoopState) && innerPlanState(above->parent) == node;
    return inner ? above : NULL;
}

static bool visit(PlanState *node, void *context) {
    const Above *above = context;
    // Several nodes can share a subplan, so each is visited once, as a root.
    if (above->parent && list_member_ptr(node->state->es_subplanstates, node))
        return false;

    if (IsA(node, IndexScanState) || IsA(node, IndexOnlyScanState)) {
        const Above *loop = loop_above(node, above);
        index_scan_watch(above->statement, node, loop ? (NestLoopState *)loop->parent : NULL,
                         loop ? loop->demand : DEMAND_SOME);
    } else if (IsA(node, BitmapHeapScanState))
        bitmap_scan_watch(above->statement, (BitmapHeapScanState *)node);
    else if (IsA(node, BitmapIndexScanState))
        bitmap_index_watch(above->statement, (BitmapIndexScanState *)node);
    else if (IsA(node, ModifyTableState) && above->demand.rows == ROWS_AS_CLIENT)
        insert_watch(above->statement, (ModifyTableState *)node);

    Demand demand = above->parent ? demand_for(node, above->parent, above->demand) : above->demand;
    Above here = {above->statement, node, above, demand};
    return planstate_tree_walker(node, visit, &here);
}

static void watch_plan(QueryDesc *query) {
    MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
    Statement *statement = statement_begin(query->estate);
    visit(query->planstate, &(Above){.statement = statement, .demand = DEMAND_AS_CLIENT});
    ListCell *cell;
    foreach (cell, query->estate->es_subplanstates)
        if (lfirst(cell))
            visit(lfirst(cell), &(Above){.statement = statement, .demand = DEMAND_SOME});
    MemoryContextSwitchTo(caller);
    attention_ask();
    if (IsParallelWorker())
        counts_open_mail();
}

static void start(QueryDesc *query, int flags) {
    (next_start ? next_start : standard_ExecutorStart)(query, flags);
    if (setting_enabled && !(flags & EXEC_FLAG_EXPLAIN_ONLY) && query->planstate)
        watch_plan(query);
}

#if PG_VERSION_NUM >= 180000
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define RUN_ARGUMENTS query, direction, count
#else
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define RUN_ARGUMENTS query, direction, count, once
#endif

static void run(RUN_PARAMETERS) {
    Statement *statement = statement_of(query->estate);
    // A parallel worker cannot tell how many of its rows the leader wants.
    if (statement)
        statement->runs_to_end =
            count == 0 && ScanDirectionIsForward(direction) && !IsParallelWorker();
    (next_run ? next_run : standard_ExecutorRun)(RUN_ARGUMENTS);
    if (statement && query->plannedstmt->parallelModeNeeded)
        counts_collect(statement);
}

void _PG_init(void) {
    DefineCustomBoolVariable("ringtune.enabled", "Reads ahead of index and bitmap scans.", NULL,
                             &setting_enabled, setting_enabled, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomIntVariable("ringtune.max_depth", "The most blocks that a scan hints ahead.", NULL,
                            &setting_max_depth, setting_max_depth, 0, MAX_DEPTH_LIMIT, PGC_USERSET,
                            0, NULL, NULL, NULL);
    DefineCustomStringVariable(
        "ringtune.agent_socket", "Where ringtune's agent listens, if one runs.", NULL,
        &setting_agent_socket, "/run/ringtune/agent.sock", PGC_SUSET, 0, NULL, NULL, NULL);
    DefineCustomBoolVariable("ringtune.debug_always", "Looks ahead even of scans that never wait.",
                             NULL, &setting_debug_always, setting_debug_always, PGC_SUSET,
                             GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL, NULL, NULL, NULL);
    MarkGUCPrefixReserved("ringtune");

    next_start = ExecutorStart_hook;
    ExecutorStart_hook = start;
    next_run = ExecutorRun_hook;
    ExecutorRun_hook = run;
    counts_join_explain();
    // Looks now, so that the first statement has a query id for the agent.
    (void)agent_is_live(clock_ns());
}
