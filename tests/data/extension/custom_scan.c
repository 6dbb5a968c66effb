// Puts a custom scan over a statement's whole plan, as extensions that manage partitions do.

#include "postgres.h"

#include "executor/executor.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "optimizer/planner.h"

PG_MODULE_MAGIC;

void _PG_init(void);

static void begin(CustomScanState *node, EState *estate, int flags) {
    Plan *child = linitial(((CustomScan *)node->ss.ps.plan)->custom_plans);
    node->custom_ps = list_make1(ExecInitNode(child, estate, flags));
}

static TupleTableSlot *next(CustomScanState *node) {
    return ExecProcNode(linitial(node->custom_ps));
}

static void end(CustomScanState *node) {
    ExecEndNode(linitial(node->custom_ps));
}

static Node *create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "Over",
                                              .BeginCustomScan = begin,
                                              .ExecCustomScan = next,
                                              .EndCustomScan = end};
    CustomScanState *node = makeNode(CustomScanState);
    node->methods = &methods;
    return (Node *)node;
}

static PlannedStmt *plan(Query *query, const char *text, int options, ParamListInfo parameters) {
    static const CustomScanMethods methods = {"Over", create};
    PlannedStmt *planned = standard_planner(query, text, options, parameters);
    CustomScan *over = makeNode(CustomScan);
    over->methods = &methods;
    over->custom_plans = list_make1(planned->planTree);
    over->custom_scan_tlist = planned->planTree->targetlist;
    over->scan.plan.plan_node_id = 1000;
    ListCell *cell;
    foreach (cell, over->custom_scan_tlist) {
        TargetEntry *column = flatCopyTargetEntry(lfirst(cell));
        column->expr = (Expr *)makeVarFromTargetEntry(INDEX_VAR, column);
        over->scan.plan.targetlist = lappend(over->scan.plan.targetlist, column);
    }
    planned->planTree = (Plan *)over;
    return planned;
}

void _PG_init(void) {
    planner_hook = plan;
}
