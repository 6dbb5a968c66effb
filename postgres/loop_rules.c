#include "postgres.h"

#include "access/heapam.h"
#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/pg_am_d.h"
#include "catalog/pg_proc_d.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "loop_rules.h"

Demand demand_for(PlanState *child, PlanState *parent, Demand for_parent) {
    const Demand all = {ROWS_ALL, NIL};
    bool is_outer = child == outerPlanState(parent);
    switch (nodeTag(parent)) {
    case T_SortState:
    case T_HashState:
        return all;
    case T_AggState:
        return ((Agg *)parent->plan)->aggstrategy == AGG_PLAIN ||
                       ((Agg *)parent->plan)->aggstrategy == AGG_HASHED
                   ? all
                   : for_parent;
    case T_NestLoopState: {
        JoinState *join = (JoinState *)parent;
        bool stops_at_match = join->single_match || join->jointype == JOIN_ANTI;
        return is_outer || !stops_at_match ? for_parent : DEMAND_SOME;
    }
    case T_HashJoinState:
        if (is_outer && for_parent.rows != ROWS_SOME)
            for_parent.unless_empty = lappend(list_copy(for_parent.unless_empty), parent);
        return for_parent;
    case T_AppendState:
    case T_GatherMergeState:
    case T_GatherState:
    case T_GroupState:
    case T_IncrementalSortState:
    case T_LockRowsState:
    case T_MaterialState:
    case T_MergeAppendState:
    case T_ModifyTableState:
    case T_ProjectSetState:
    case T_ResultState:
    case T_SubqueryScanState:
    case T_UniqueState:
        return for_parent;
    default:
        return DEMAND_SOME;
    }
}

bool demand_is_for_all(Demand demand, const Statement *statement) {
    // A join that has built its table and still asks for rows has found it not empty.
    ListCell *cell;
    foreach (cell, demand.unless_empty)
        if (!lfirst_node(HashJoinState, cell)->hj_HashTable)
            return false;
    return demand.rows == ROWS_ALL || (demand.rows == ROWS_AS_CLIENT && statement->runs_to_end);
}

static bool is_safe_divisor(const Node *node) {
    const Const *number = (const Const *)node;
    if (!IsA(node, Const) || number->constisnull)
        return false;
    return number->constlen == 8 ? DatumGetInt64(number->constvalue) > 0
                                 : DatumGetInt32(number->constvalue) > 0;
}

// A leakproof function raises no error that depends on its arguments. Nor do these few others.
static bool cannot_fail(Oid function, const List *arguments) {
    switch (function) {
    case F_NUMERIC_EQ:
    case F_NUMERIC_NE:
    case F_NUMERIC_LT:
    case F_NUMERIC_LE:
    case F_NUMERIC_GT:
    case F_NUMERIC_GE:
        return true;
    case F_INT4DIV:
    case F_INT4MOD:
    case F_INT8DIV:
    case F_INT8MOD:
    case F_INT84DIV:
        return arguments && is_safe_divisor(lsecond(arguments));
    default:
        // Anyone's own function could be marked leakproof and still have effects.
        return function < FirstGenbkiObjectId && get_func_leakproof(function) &&
               func_volatile(function) == PROVOLATILE_IMMUTABLE;
    }
}

static bool could_be_seen(Node *node, void *estate) {
    if (!node)
        return false;
    switch (nodeTag(node)) {
    case T_Var:
        // A row's other system columns change as the statement goes on.
        return ((Var *)node)->varattno <= 0 &&
               ((Var *)node)->varattno != SelfItemPointerAttributeNumber &&
               ((Var *)node)->varattno != TableOidAttributeNumber;
    case T_Param: {
        // Reading one can run the subquery that sets it.
        Param *parameter = (Param *)node;
        return parameter->paramkind == PARAM_EXEC &&
               ((EState *)estate)->es_param_exec_vals[parameter->paramid].execPlan;
    }
    case T_OpExpr:
    case T_DistinctExpr:
        if (!cannot_fail(((OpExpr *)node)->opfuncid, ((OpExpr *)node)->args))
            return true;
        break;
    case T_FuncExpr:
        if (!cannot_fail(((FuncExpr *)node)->funcid, ((FuncExpr *)node)->args))
            return true;
        break;
    case T_ScalarArrayOpExpr:
        if (!cannot_fail(((ScalarArrayOpExpr *)node)->opfuncid, NIL))
            return true;
        break;
    case T_BooleanTest:
    case T_BoolExpr:
    case T_CaseExpr:
    case T_CaseTestExpr:
    case T_CoalesceExpr:
    case T_Const:
    case T_List:
    case T_NullTest:
    case T_RelabelType:
    case T_TargetEntry:
        break;
    default:
        return true;
    }
    return expression_tree_walker(node, could_be_seen, estate);
}

static bool are_unseen(List *expressions, const PlanState *node) {
    return !could_be_seen((Node *)expressions, node->state);
}

static bool is_heap(const PlanState *node) {
    return ((ScanState *)node)->ss_currentRelation->rd_tableam == GetHeapamTableAmRoutine();
}

// An index scan meets the entries that its own statement adds, and counts them in the statistics.
static bool is_written(const PlanState *node) {
    ListCell *cell;
    foreach (cell, node->state->es_plannedstmt->resultRelations)
        if (exec_rt_fetch(lfirst_int(cell), node->state)->relid ==
            RelationGetRelid(((ScanState *)node)->ss_currentRelation))
            return true;
    return false;
}

static bool index_scan_is_unseen(PlanState *node, Relation index, List *keys, bool started) {
    return is_heap(node) && index->rd_rel->relam == BTREE_AM_OID && !is_written(node) &&
           (started || are_unseen(keys, node));
}

// A node that has `started` has done what comes before its first row: sorted, built its hash
// table or bitmap, called its function, or computed its keys and limits.
static bool is_unseen(PlanState *node, bool started) {
    check_stack_depth();
    Plan *plan = node->plan;
    PlanState *outer = outerPlanState(node), *inner = innerPlanState(node);
    // A node that is rescanned may run its subqueries again.
    if ((node->initPlan && !started) || !are_unseen(plan->targetlist, node) ||
        !are_unseen(plan->qual, node))
        return false;
    switch (nodeTag(node)) {
    case T_SeqScanState:
        return is_heap(node);
    case T_IndexScanState:
        return index_scan_is_unseen(node, ((IndexScanState *)node)->iss_RelationDesc,
                                    ((IndexScan *)plan)->indexqual, started);
    case T_IndexOnlyScanState:
        return index_scan_is_unseen(node, ((IndexOnlyScanState *)node)->ioss_RelationDesc,
                                    ((IndexOnlyScan *)plan)->indexqual, started);
    case T_BitmapHeapScanState:
        return started && is_heap(node) &&
               are_unseen(((BitmapHeapScan *)plan)->bitmapqualorig, node);
    case T_ValuesScanState:
        return are_unseen(((ValuesScan *)plan)->values_lists, node);
    case T_FunctionScanState:
    case T_SortState:
        return started;
    case T_AggState:
        return started && ((Agg *)plan)->aggstrategy == AGG_HASHED &&
               ((AggState *)node)->numaggs == 0;
    case T_LimitState:
        return started && ((Limit *)plan)->limitOption != LIMIT_OPTION_WITH_TIES &&
               is_unseen(outer, true);
    case T_UniqueState:
        return started && IsA(outer, SortState);
    case T_MaterialState:
        return is_unseen(outer, false);
    case T_MemoizeState:
        return are_unseen(((Memoize *)plan)->param_exprs, node) && is_unseen(outer, false);
    case T_SubqueryScanState:
        return is_unseen(((SubqueryScanState *)node)->subplan, started);
    case T_NestLoopState:
        return are_unseen(((Join *)plan)->joinqual, node) && is_unseen(outer, started) &&
               is_unseen(inner, false);
    case T_HashJoinState:
        return started && !plan->parallel_aware && are_unseen(((Join *)plan)->joinqual, node) &&
               are_unseen(((HashJoin *)plan)->hashclauses, node) && is_unseen(outer, true);
    case T_AppendState: {
        AppendState *append = (AppendState *)node;
        for (int i = 0; i < append->as_nplans; i++)
            if (!is_unseen(append->appendplans[i], false))
                return false;
        return started;
    }
    default:
        return false;
    }
}

bool pulling_is_unseen(PlanState *node) {
    // There every fetch takes a predicate lock, and can fail.
    return !IsolationIsSerializable() && is_unseen(node, true);
}
