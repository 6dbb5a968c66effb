// The server builds a bitmap in one call, which gives no chance to hint as it goes. But that call
// reads every leaf of its keys, so they can all be fetched first, and none is wasted.

#include "postgres.h"

#include "access/detoast.h"
#include "access/relscan.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "attention.h"
#include "bitmap_index.h"
#include "route.h"
#include "settings.h"
#include "window.h"

// Fewer rows or array elements than these lie in too few leaves to repay a second descent.
#define LEAST_ROWS 2000
#define LEAST_ELEMENTS 16
#define LEAVES_SAMPLED 3

static void read_leaves(Watch *watch, Route *route) {
    Relation index = route->walk.index;
    Window *window = window_create(&watch->pace, index, CurrentMemoryContext);
    BlockNumber added = P_NONE, fetched = InvalidBlockNumber;
    route_begin(route);
    // Any more might be evicted before the server comes to them.
    int most = NBuffers / 4;
    for (int count = 0; pace_attend(&watch->pace); count++) {
        BlockNumber leaf;
        while (window->tail < most &&
               (watch->pace.state == AWAKE ? window_has_room(window) : !window_length(window)) &&
               (leaf = route_next_leaf(route)) != P_NONE)
            if (leaf != added)
                window_add(window, added = leaf, 0);
        if (window_length(window) == 0)
            break;

        Upcoming *next = window_at(window, window->head);
        Stopwatch stopwatch = stopwatch_start();
        stopwatch.inconclusive = count + 1 < LEAVES_SAMPLED;
        ReleaseBuffer(ReadBuffer(index, next->block));
        pace_on_fetch(&watch->pace, stopwatch, &next->hint, next->block == fetched + 1);
        fetched = next->block;
        window_drop(window, window->head + 1, true);
        if (watch->pace.state == ASLEEP)
            break;
    }
    window_drop(window, window->tail, true);
}

// The planner cannot count the elements of an array that is computed as the statement runs.
static bool may_span_leaves(const BitmapIndexScanState *node, bool has_values) {
    for (ScanKey key = node->biss_ScanKeys; key < node->biss_ScanKeys + node->biss_NumScanKeys;
         key++)
        if ((key->sk_flags & SK_SEARCHARRAY) &&
            (!has_values || (!(key->sk_flags & SK_ISNULL) &&
                             toast_raw_datum_size(key->sk_argument) >=
                                 ARR_OVERHEAD_NONULLS(1) + LEAST_ELEMENTS * sizeof(int32))))
            return true;
    return node->ss.ps.plan->plan_rows >= LEAST_ROWS || setting_debug_always;
}

static int64 build_bitmap(IndexScanDesc scan, TIDBitmap *bitmap) {
    // A process that has read nothing since its last bitmap is not likely to now.
    static int64 reads_seen = -1;
    Watch *watch = watch_find(scan->indexRelation, scan);
    BitmapIndexScanState *node = watch ? (BitmapIndexScanState *)watch->node : NULL;
    if (node && (reads_seen != blocks_read() || setting_debug_always) &&
        may_span_leaves(node, true) && pace_attend(&watch->pace)) {
        reads_seen = blocks_read();
        MemoryContext memory =
            AllocSetContextCreate(CurrentMemoryContext, "ringtune leaves", ALLOCSET_DEFAULT_SIZES);
        MemoryContext caller = MemoryContextSwitchTo(memory);
        Route *route = route_create(scan->indexRelation, node->biss_ScanKeys, scan->numberOfKeys);
        if (route)
            read_leaves(watch, route);
        pace_end(&watch->pace);
        MemoryContextSwitchTo(caller);
        MemoryContextDelete(memory);
    }
    return btgetbitmap(scan, bitmap);
}

void bitmap_index_watch(Statement *statement, BitmapIndexScanState *node) {
    Relation index = node->biss_RelationDesc;
    if (!index || !may_span_leaves(node, false))
        return;
    if (index->rd_indam->amgetbitmap == btgetbitmap)
        index->rd_indam->amgetbitmap = build_bitmap;
    if (index->rd_indam->amgetbitmap != build_bitmap)
        return;
    Watch *watch =
        watch_begin(statement, sizeof(Watch), &node->ss.ps, index, index, &node->biss_ScanDesc);
    watch->pace.certain = true;
}
