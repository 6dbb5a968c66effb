#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "route.h"

Route *route_create(Relation index, ScanKey keys, int key_count) {
    Search *search = search_create(index, keys, key_count);
    if (!search)
        return NULL;
    Route *route = palloc0(sizeof(Route));
    route->search = search;
    route->pass =
        AllocSetContextCreate(CurrentMemoryContext, "ringtune route", ALLOCSET_SMALL_SIZES);
    walk_init(&route->walk, index, CurrentMemoryContext);
    return route;
}

static void begin(Route *route, bool forward) {
    MemoryContextReset(route->pass);
    route->forward = forward;
    route->stage = 0;
    route->stages = search_load(route->search);
    route->walking = false;
    route->resume = NULL;
    route->rows.bind = NULL;
}

void route_begin(Route *route) {
    begin(route, true);
}

static bool range_of(Route *route, uint64 stage, Range *range) {
    if (route->rows.bind)
        return route->rows.bind(route->rows.context, route->search, stage) &&
               search_range(route->search, 0, range);
    if (!search_range(route->search, route->forward ? stage : route->stages - 1 - stage, range))
        return false;
    if (route->resume && stage == route->resume_stage)
        *(route->forward ? &range->low : &range->high) = route->resume;
    return true;
}

static IndexTuple entry_at(Page page, OffsetNumber offset) {
    return (IndexTuple)PageGetItem(page, PageGetItemId(page, offset));
}

// An entry stands for one row, or for a list of rows with equal keys.
static int row_count(IndexTuple entry) {
    return BTreeTupleIsPosting(entry) ? BTreeTupleGetNPosting(entry) : 1;
}

static ItemPointer row_at(IndexTuple entry, int place) {
    return BTreeTupleIsPosting(entry) ? BTreeTupleGetPostingN(entry, place) : &entry->t_tid;
}

static OffsetNumber find_row(Page leaf, ItemPointer row) {
    OffsetNumber last = PageGetMaxOffsetNumber(leaf);
    for (OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(leaf)); offset <= last; offset++)
        for (int place = 0; place < row_count(entry_at(leaf, offset)); place++)
            if (ItemPointerEquals(row_at(entry_at(leaf, offset), place), row))
                return offset;
    return InvalidOffsetNumber;
}

// The first stage that does not end before the entry.
static uint64 stage_of(Route *route, Page leaf, OffsetNumber offset) {
    uint64 low = 0, high = route->stages;
    while (low < high) {
        uint64 middle = low + (high - low) / 2;
        Range range;
        if (!range_of(route, middle, &range) ||
            cut_precedes(route->walk.index, route->forward ? range.high : range.low, leaf,
                         offset) == route->forward)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void route_resume(Route *route, bool forward, BlockNumber leaf, ItemPointer row) {
    begin(route, forward);
    Page page = walk_page(&route->walk, leaf, 0);
    OffsetNumber offset = page ? find_row(page, row) : InvalidOffsetNumber;
    if (offset == InvalidOffsetNumber) {
        walk_forget(&route->walk);
        route->stages = 0;
        return;
    }
    route->stage = route->resume_stage = stage_of(route, page, offset);
    MemoryContext caller = MemoryContextSwitchTo(route->pass);
    route->resume = _bt_mkscankey(route->walk.index, CopyIndexTuple(entry_at(page, offset)));
    route->resume->nextkey = forward;
    MemoryContextSwitchTo(caller);
}

bool route_follow(Route *route, OuterRows rows, bool forward) {
    begin(route, forward);
    bool one_range = route->stages == 1;
    route->stage = route->stages = rows.first;
    route->rows = rows;
    return one_range;
}

void route_skip_to(Route *route, uint64 stage) {
    if (route->stage < stage) {
        route->stage = stage;
        route->walking = false;
    }
}

BlockNumber route_next_leaf(Route *route) {
    for (; route->stage < route->stages; route_skip_to(route, route->stage + 1)) {
        CHECK_FOR_INTERRUPTS();
        Range range;
        if (!range_of(route, route->stage, &range))
            continue;
        if (!route->walking)
            walk_begin(&route->walk, range, route->forward);
        route->walking = true;
        BlockNumber leaf = walk_next(&route->walk, range);
        if (leaf != P_NONE)
            return leaf;
    }
    return P_NONE;
}

int route_rows(Route *route, uint64 stage, Page leaf, BlockNumber blocks[MaxTIDsPerBTreePage]) {
    Range range;
    if (!range_of(route, stage, &range))
        return 0;
    int first = cut_offset(route->walk.index, range.low, leaf);
    int end = cut_offset(route->walk.index, range.high, leaf);
    // A standby's scans take no notice of entries that are marked dead.
    bool skips_dead = !RecoveryInProgress();
    int count = 0;
    for (int step = 0; step < end - first; step++) {
        OffsetNumber offset = route->forward ? first + step : end - 1 - step;
        IndexTuple entry = entry_at(leaf, offset);
        if ((skips_dead && ItemIdIsDead(PageGetItemId(leaf, offset))) ||
            !search_accepts(route->search, entry))
            continue;
        for (int place = 0; place < row_count(entry) && count < MaxTIDsPerBTreePage; place++)
            blocks[count++] = ItemPointerGetBlockNumberNoCheck(row_at(entry, place));
    }
    return count;
}
