// The scan is seen before and after each row: from a wrapper round the node, and from stand-ins
// for its two tests, since rows that fail them never reach the wrapper.
//
// Of a parallel scan's processes, only the one that built the bitmap has it, and hints for all.

#include "postgres.h"

#include "access/heapam.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/spccache.h"
#if PG_VERSION_NUM >= 180000
#include "storage/aio.h"
#include "storage/io_worker.h"
#endif

#include "attention.h"
#include "bitmap_scan.h"
#include "window.h"

// The bitmap's blocks are copied out a stretch at a time, so that no iterator outlives a call.
#define FIRST_STRETCH 4096
#define LONGEST_STRETCH (1 << 20)

typedef struct BitmapWatch {
    Watch watch;
    Stopwatch stopwatch; // running, if the scan is about to turn to another block
    BlockNumber block;

    Window *window;
    bool running; // until the rescan
    BlockNumber *stretch;
    int stretch_next, stretch_count, stretch_size;
    bool is_last_stretch;
} BitmapWatch;

typedef struct TestStandIn {
    ExprState state;
    ExprState *test;
    BitmapWatch *scan;
} TestStandIn;

static ExecProcNodeMtd stock_next_row;

#if PG_VERSION_NUM < 180000
#define TBMPrivateIterator TBMIterator
#define tbm_begin_private_iterate tbm_begin_iterate
#define tbm_end_private_iterate tbm_end_iterate
#endif

static BlockNumber iterate(TBMPrivateIterator *private, TBMSharedIterator *shared) {
#if PG_VERSION_NUM >= 180000
    TBMIterateResult page;
    bool found = shared ? tbm_shared_iterate(shared, &page) : tbm_private_iterate(private, &page);
    return found ? page.blockno : InvalidBlockNumber;
#else
    TBMIterateResult *page = shared ? tbm_shared_iterate(shared) : tbm_iterate(private);
    return page ? page->blockno : InvalidBlockNumber;
#endif
}

static void copy_stretch(BitmapWatch *self, BlockNumber after) {
    BitmapHeapScanState *node = (BitmapHeapScanState *)self->watch.node;
    EState *estate = node->ss.ps.state;
    if (self->stretch_size < LONGEST_STRETCH && self->stretch_count == self->stretch_size) {
        if (self->stretch)
            pfree(self->stretch);
        self->stretch_size = Max(FIRST_STRETCH, self->stretch_size * 4);
        self->stretch =
            MemoryContextAlloc(estate->es_query_cxt, self->stretch_size * sizeof(BlockNumber));
    }
    // The server's own shared iterator must not be moved: that would take pages from the scan.
    dsa_pointer second = node->pstate ? tbm_prepare_shared_iterate(node->tbm) : InvalidDsaPointer;
    TBMSharedIterator *shared =
        node->pstate ? tbm_attach_shared_iterate(estate->es_query_dsa, second) : NULL;
    TBMPrivateIterator *private = shared ? NULL : tbm_begin_private_iterate(node->tbm);

    BlockNumber block = 0;
    self->stretch_next = self->stretch_count = 0;
    while (self->stretch_count < self->stretch_size &&
           BlockNumberIsValid(block = iterate(private, shared))) {
        CHECK_FOR_INTERRUPTS();
        if (block > after)
            self->stretch[self->stretch_count++] = block;
    }
    self->is_last_stretch = !BlockNumberIsValid(block);

    if (shared) {
        tbm_end_shared_iterate(shared);
        tbm_free_shared_area(estate->es_query_dsa, second);
    } else
        tbm_end_private_iterate(private);
}

static void fill(BitmapWatch *self) {
    while (window_has_room(self->window)) {
        BlockNumber *next = self->stretch + self->stretch_next;
        int left = self->stretch_count - self->stretch_next;
        if (left > 0 && *next <= self->block)
            self->stretch_next++;
        else if (left > 0) {
            int joined = window_join(self->window, next, left);
            if (joined == 0)
                break;
            for (int i = 0; i < joined; i++)
                window_add(self->window, next[i], next[i]);
            self->stretch_next += joined;
        } else if (!self->is_last_stretch)
            copy_stretch(self, Max(self->block, self->stretch[self->stretch_count - 1]));
        else
            break;
    }
}

static void on_rescan(Datum argument) {
    BitmapWatch *self = (BitmapWatch *)DatumGetPointer(argument);
    pace_on_rescan(&self->watch.pace, window_length(self->window) == 0);
    window_drop(self->window, self->window->tail, false);
    self->running = false;
}

static int stock_depth(Relation table) {
    int depth = get_tablespace_io_concurrency(table->rd_rel->reltablespace);
#if PG_VERSION_NUM >= 180000
    return Max(1, Min(depth, io_method == IOMETHOD_WORKER ? io_workers : io_max_concurrency));
#else
    return depth + 1;
#endif
}

static void start(BitmapWatch *self) {
    ScanState *node = (ScanState *)self->watch.node;
    self->watch.pace.stock_depth = stock_depth(node->ss_currentRelation);
    if (!self->window)
        self->window = window_create(&self->watch.pace, node->ss_currentRelation,
                                     node->ps.state->es_query_cxt);
    // No node is told of a rescan, but its expression context runs its callbacks.
    RegisterExprContextCallback(node->ps.ps_ExprContext, on_rescan, PointerGetDatum(self));
    self->running = true;
    copy_stretch(self, self->block);
}

static void before_fetch(BitmapWatch *self) {
    HeapScanDesc scan = (HeapScanDesc)((ScanState *)self->watch.node)->ss_currentScanDesc;
    if (!pace_attend(&self->watch.pace) || self->stopwatch.at_ns)
        return;
    bool initialized = ((BitmapHeapScanState *)self->watch.node)->initialized;
    if (initialized && scan->rs_cindex < scan->rs_ntuples)
        return;
    self->block = initialized ? scan->rs_cblock : InvalidBlockNumber;
    self->stopwatch = stopwatch_start();
}

static void after_fetch(BitmapWatch *self, bool found) {
    BitmapHeapScanState *node = (BitmapHeapScanState *)self->watch.node;
    Pace *pace = &self->watch.pace;
    if (!self->stopwatch.at_ns)
        return;
    BlockNumber previous = self->block;
    self->block = found ? ((HeapScanDesc)node->ss.ss_currentScanDesc)->rs_cblock : MaxBlockNumber;

    // Blocks that the scan has gone past held no visible row, or were another process's.
    Window *window = self->window;
    if (self->running)
        window_drop(window, window_find_origin(window, self->block), true);
    bool foreseen = self->running && window_find(window, self->block, 1) != window->tail;
    pace_on_fetch(pace, self->stopwatch, foreseen ? &window_at(window, window->head)->hint : NULL,
                  BlockNumberIsValid(previous) && self->block == previous + 1);
    self->stopwatch.at_ns = 0;
    if (foreseen)
        window_drop(window, window->head + 1, true);

    if (!found || !node->tbm || pace->state != AWAKE)
        return;
    if (!self->running)
        start(self);
    fill(self);
}

static pg_noinline TupleTableSlot *attend_to_row(PlanState *node) {
    BitmapWatch *self = watch_find(node, NULL);
    before_fetch(self);
    TupleTableSlot *row = stock_next_row(node);
    after_fetch(self, !TupIsNull(row));
    return row;
}

static TupleTableSlot *next_row(PlanState *node) {
    return attention_needed() ? attend_to_row(node) : stock_next_row(node);
}

static pg_noinline Datum attend_to_test(TestStandIn *stand_in, ExprContext *context,
                                        bool *is_null) {
    after_fetch(stand_in->scan, true);
    Datum passed = ExecEvalExpr(stand_in->test, context, is_null);
    if (!DatumGetBool(passed))
        before_fetch(stand_in->scan);
    return passed;
}

static Datum test_row(ExprState *state, ExprContext *context, bool *is_null) {
    TestStandIn *stand_in = (TestStandIn *)state;
    return attention_needed() ? attend_to_test(stand_in, context, is_null)
                              : ExecEvalExpr(stand_in->test, context, is_null);
}

static void stand_in_for(ExprState **test, BitmapWatch *scan) {
    if (!*test)
        return;
    TestStandIn *stand_in = palloc(sizeof(TestStandIn));
    *stand_in = (TestStandIn){**test, *test, scan};
    stand_in->state.evalfunc = test_row;
    *test = &stand_in->state;
}

void bitmap_scan_watch(Statement *statement, BitmapHeapScanState *node) {
    PlanState *plan = &node->ss.ps;
    Relation table = node->ss.ss_currentRelation;
    if (!stock_next_row)
        stock_next_row = plan->ExecProcNodeReal;
    if (plan->ExecProcNodeReal != stock_next_row || table->rd_tableam != GetHeapamTableAmRoutine())
        return;
    BitmapWatch *self = watch_begin(statement, sizeof(BitmapWatch), plan, table, plan, NULL);
    ExecSetExecProcNode(plan, next_row);
    stand_in_for(&plan->qual, self);
    stand_in_for(&node->bitmapqualorig, self);
}
