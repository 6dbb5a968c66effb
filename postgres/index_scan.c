// A scan node regains control only when a row passes its filter, which is too seldom. So this
// process's copy of the index's methods is given another `amgettuple`, which sees every entry.
// To time the fetch that follows, it lends the scan a stand-in for the table, for that one call.

#include "postgres.h"

#include "access/heapam.h"
#include "access/relscan.h"

#include "attention.h"
#include "index_ahead.h"
#include "index_scan.h"
#include "loop.h"

typedef struct IndexWatch {
    Watch watch;
    ScanKey keys;
    NestLoopState *loop_node;
    Demand demand;

    // All the rest is used only by a scan that is not asleep.
    IndexScanDesc scan;
    IndexFetchTableData stand_in, *table;
    BlockNumber block, leaf, leaf_before;
    bool has_begun, has_finished, sampled_leaf;
    Ahead *ahead;
    Loop *loop;
} IndexWatch;

// Set if a B-tree scan's state is not laid out as the headers said.
static bool layout_differs;

static Course course(const IndexWatch *self) {
    return self->ahead ? self->ahead->course : STOPPED;
}

static IndexWatch *take_back(IndexFetchTableData *stand_in) {
    IndexWatch *self = (IndexWatch *)((char *)stand_in - offsetof(IndexWatch, stand_in));
    self->scan->xs_heapfetch = self->table;
    return self;
}

static bool fetch(IndexFetchTableData *stand_in, ItemPointer row, Snapshot snapshot,
                  TupleTableSlot *slot, bool *call_again, bool *all_dead) {
    IndexWatch *self = take_back(stand_in);
    Buffer held = ((IndexFetchHeapData *)self->table)->xs_cbuf;
    BlockNumber previous = BufferIsValid(held) ? BufferGetBlockNumber(held) : self->block;
    self->block = ItemPointerGetBlockNumber(row);
    if (self->block == previous)
        return table_index_fetch_tuple(self->table, row, snapshot, slot, call_again, all_dead);

    Hint *hint = course(self) != STOPPED ? ahead_reach_block(self->ahead, self->block) : NULL;
    Stopwatch watch = stopwatch_start();
    bool found = table_index_fetch_tuple(self->table, row, snapshot, slot, call_again, all_dead);
    pace_on_fetch(&self->watch.pace, watch, hint, self->block == previous + 1);
    if (hint)
        ahead_use_block(self->ahead);
    self->sampled_leaf = false;
    return found;
}

static void reset(IndexFetchTableData *stand_in) {
    table_index_fetch_reset(take_back(stand_in)->table);
}

static void end(IndexFetchTableData *stand_in) {
    table_index_fetch_end(take_back(stand_in)->table);
}

static void lend_stand_in(IndexWatch *self, IndexScanDesc scan) {
    static const TableAmRoutine methods = {
        .index_fetch_tuple = fetch, .index_fetch_reset = reset, .index_fetch_end = end};
    static RelationData relation = {.rd_tableam = &methods};
    if (scan->xs_heapfetch == &self->stand_in)
        return;
    self->scan = scan;
    self->table = scan->xs_heapfetch;
    self->stand_in.rel = &relation;
    scan->xs_heapfetch = &self->stand_in;
}

static bool is_as_declared(IndexScanDesc scan, BTScanPos position) {
    if (0 <= position->firstItem && position->firstItem <= position->itemIndex &&
        position->itemIndex <= position->lastItem && position->lastItem < MaxTIDsPerBTreePage &&
        ItemPointerEquals(&position->items[position->itemIndex].heapTid, &scan->xs_heaptid))
        return true;
    layout_differs = true;
    ereport(LOG,
            errmsg("ringtune: this server's B-tree scans differ from those it was built for, "
                   "so it leaves index scans alone"),
            errhint("Build the extension again, with this server's pg_config."));
    return false;
}

static bool is_at_last_item(IndexScanDesc scan, bool forward) {
    BTScanPos position = &((BTScanOpaque)scan->opaque)->currPos;
    return position->itemIndex == (forward ? position->lastItem : position->firstItem);
}

static void start(IndexWatch *self, IndexScanDesc scan, bool forward, bool found) {
    bool has_more = found && (!is_at_last_item(scan, forward) || scan_goes_on(scan, forward));
    if (!self->ahead && (has_more || self->loop_node)) {
        MemoryContext memory = self->watch.statement->estate->es_query_cxt;
        self->ahead = ahead_create(&self->watch.pace, scan, self->keys, memory);
        if (self->loop_node)
            self->loop = loop_create(&self->watch, self->ahead, self->loop_node, self->demand);
    }
    // A parallel plan that is set up again has a new scan.
    if (self->ahead)
        self->ahead->scan = scan;
    if (has_more)
        ahead_start(self->ahead, forward, self->block);
    if (self->loop)
        loop_engage(self->loop, forward);
}

static void on_rescan(IndexWatch *self) {
    if (course(self) == OWN_KEYS)
        ahead_stop(self->ahead);
    if (self->has_begun)
        pace_on_rescan(&self->watch.pace, self->has_finished);
    self->has_begun = true;
    self->has_finished = false;
    self->leaf = self->leaf_before = InvalidBlockNumber;
}

// The scan has stepped to another leaf, or has tried to and found no more.
static void on_step(IndexWatch *self, Stopwatch watch, BlockNumber from, BlockNumber to) {
    Hint *hint = course(self) != STOPPED ? ahead_reach_leaf(self->ahead, to) : NULL;
    // The table may be cold though the index is not, so a sample goes on to the fetch.
    watch.inconclusive = !BlockNumberIsValid(from) && !self->sampled_leaf;
    self->sampled_leaf = watch.inconclusive;
    pace_on_fetch(&self->watch.pace, watch, hint, BlockNumberIsValid(from) && to == from + 1);
    if (hint)
        pace_settle(&self->watch.pace, hint, true);
    // A merge join that has gone back to its mark comes this way again.
    bool is_lost = !hint && BlockNumberIsValid(to) && to != self->leaf && to != self->leaf_before;
    if (is_lost && course(self) != STOPPED)
        ahead_lose_way(self->ahead);
    if (to != self->leaf) {
        self->leaf_before = self->leaf;
        self->leaf = to;
    }
}

static pg_noinline bool attend(IndexScanDesc scan, ScanDirection direction) {
    IndexWatch *self = layout_differs ? NULL : watch_find(scan->indexRelation, scan);
    if (!self)
        attention_pay();
    if (!self || !pace_attend(&self->watch.pace)) {
        if (self && course(self) != STOPPED)
            ahead_stop(self->ahead);
        return btgettuple(scan, direction);
    }

    bool forward = ScanDirectionIsForward(direction);
    BTScanPos position = &((BTScanOpaque)scan->opaque)->currPos;
    BlockNumber from = position->currPage;
    if (!BlockNumberIsValid(from))
        on_rescan(self);
    else if (course(self) == OWN_KEYS && forward != self->ahead->forward)
        ahead_stop(self->ahead);
    bool steps = !BlockNumberIsValid(from) || is_at_last_item(scan, forward);

    Stopwatch watch = steps ? stopwatch_start() : (Stopwatch){0};
    bool found = btgettuple(scan, direction);
    if (found && !is_as_declared(scan, position))
        return found;
    if (steps)
        on_step(self, watch, from, found ? position->currPage : InvalidBlockNumber);
    self->has_finished = !found;
    if (!found && course(self) == OWN_KEYS)
        ahead_finish(self->ahead);
    if (!pace_is_awake(&self->watch.pace)) {
        if (found && self->watch.pace.state == SAMPLING)
            lend_stand_in(self, scan);
        return found;
    }

    bool starts = course(self) == STOPPED;
    if (starts)
        start(self, scan, forward, found);
    if ((steps || starts) && course(self) != STOPPED)
        ahead_fill(self->ahead);
    if (found)
        lend_stand_in(self, scan);
    return found;
}

static bool next_entry(IndexScanDesc scan, ScanDirection direction) {
    return attention_needed() ? attend(scan, direction) : btgettuple(scan, direction);
}

void index_scan_watch(Statement *statement, PlanState *node, NestLoopState *loop, Demand demand) {
    IndexScanState *plain = IsA(node, IndexScanState) ? (IndexScanState *)node : NULL;
    IndexOnlyScanState *only = (IndexOnlyScanState *)node;
    Relation table = ((ScanState *)node)->ss_currentRelation;
    Relation index = plain ? plain->iss_RelationDesc : only->ioss_RelationDesc;
    if (!index || table->rd_tableam != GetHeapamTableAmRoutine())
        return;
    if (index->rd_indam->amgettuple == btgettuple)
        index->rd_indam->amgettuple = next_entry;
    if (index->rd_indam->amgettuple != next_entry)
        return;

    IndexWatch *self = watch_begin(statement, sizeof(IndexWatch), node, table, index,
                                   plain ? &plain->iss_ScanDesc : &only->ioss_ScanDesc);
    self->keys = plain ? plain->iss_ScanKeys : only->ioss_ScanKeys;
    self->loop_node = loop;
    self->demand = demand;
    self->block = self->leaf = self->leaf_before = InvalidBlockNumber;
}
