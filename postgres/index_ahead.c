#include "postgres.h"

#include "access/relscan.h"
#include "access/visibilitymap.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"

#include "index_ahead.h"

// How far into the window a block is sought, when the scan has passed over some that were listed.
#define BLOCKS_SOUGHT 32

Ahead *ahead_create(Pace *pace, IndexScanDesc scan, ScanKey keys, MemoryContext memory) {
    MemoryContext caller = MemoryContextSwitchTo(memory);
    Ahead *ahead = palloc0(sizeof(Ahead));
    ahead->pace = pace;
    ahead->scan = scan;
    ahead->memory = memory;
    ahead->scratch = AllocSetContextCreate(memory, "ringtune scratch", ALLOCSET_SMALL_SIZES);
    // Which leaf a parallel scan gives to this process next is settled only when it asks.
    if (!scan->parallel_scan)
        ahead->route = route_create(scan->indexRelation, keys, scan->numberOfKeys);
    ahead->leaves = window_create(pace, scan->indexRelation, memory);
    ahead->blocks = window_create(pace, scan->heapRelation, memory);
    ahead->blocks_per_leaf = -1;
    MemoryContextSwitchTo(caller);
    return ahead;
}

// Keeps those of the first `count` listed blocks that the scan will have to turn to.
static void sift(Ahead *ahead, int count) {
    Buffer map = InvalidBuffer;
    ahead->listed_next = ahead->listed_count = 0;
    for (int i = 0; i < count; i++) {
        BlockNumber block = ahead->listed[i];
        if (block != ahead->last_listed &&
            !(ahead->scan->xs_want_itup && VM_ALL_VISIBLE(ahead->scan->heapRelation, block, &map)))
            ahead->last_listed = ahead->listed[ahead->listed_count++] = block;
    }
    if (BufferIsValid(map))
        ReleaseBuffer(map);
    if (ahead->blocks_per_leaf < 0)
        ahead->blocks_per_leaf = ahead->listed_count;
    ahead->blocks_per_leaf += (ahead->listed_count - ahead->blocks_per_leaf) / 8;
}

bool scan_goes_on(IndexScanDesc scan, bool forward) {
    BTScanOpaque state = scan->opaque;
    return (forward ? state->currPos.moreRight : state->currPos.moreLeft) ||
           state->numArrayKeys > 0;
}

// Even a few hints at the start of a long run would slow the kernel's own read-ahead.
static void leave_run_alone(Ahead *ahead) {
    BTScanOpaque state = ahead->scan->opaque;
    if (ahead->course != OWN_KEYS || ahead->listed_count < 2 || !ahead->forward ||
        !state->currPos.moreRight || state->numArrayKeys > 0)
        return;
    for (int i = 1; i < ahead->listed_count; i++)
        if (ahead->listed[i] != ahead->listed[i - 1] + 1)
            return;
    pace_doze(ahead->pace);
}

void ahead_start(Ahead *ahead, bool forward, BlockNumber previous) {
    ahead_stop(ahead);
    BTScanPos position = &((BTScanOpaque)ahead->scan->opaque)->currPos;
    int last = forward ? position->lastItem : position->firstItem;
    int count = abs(last - position->itemIndex) + 1;
    for (int i = 0; i < count; i++) {
        int item = position->itemIndex + (forward ? i : -i);
        ahead->listed[i] = ItemPointerGetBlockNumber(&position->items[item].heapTid);
    }
    ahead->course = OWN_KEYS;
    ahead->forward = forward;
    ahead->last_listed = previous;
    sift(ahead, count);
    window_add_reached(ahead->leaves, position->currPage);
    ahead->unread = ahead->leaves->tail;

    ahead->resume_due = ahead->route && scan_goes_on(ahead->scan, forward);
    ahead->resume_leaf = position->currPage;
    ahead->resume_row = position->items[last].heapTid;
    leave_run_alone(ahead);
}

bool ahead_follow(Ahead *ahead, OuterRows rows, bool forward, bool first_row_only) {
    ahead_stop(ahead);
    if (!route_follow(ahead->route, rows, forward))
        return false;
    ahead->course = OUTER_ROWS;
    ahead->first_row_only = first_row_only;
    ahead->pace->certain = true;
    return true;
}

// Moves on to a leaf. The scan has looked at all those before it, and has no more use for their
// blocks.
static void pass_leaves(Ahead *ahead, uint64 position, bool used) {
    window_drop(ahead->leaves, position, used);
    window_drop(ahead->blocks, window_find_origin(ahead->blocks, position), false);
    if (ahead->unread <= position) {
        ahead->unread = position;
        ahead->listed_count = ahead->listed_next = 0;
    }
}

void ahead_stop(Ahead *ahead) {
    pass_leaves(ahead, ahead->leaves->tail, false);
    ahead->course = STOPPED;
    ahead->first_row_only = ahead->resume_due = ahead->pace->certain = false;
    if (ahead->route)
        ahead->route->stages = 0;
}

void ahead_lose_way(Ahead *ahead) {
    if (ahead->course == OUTER_ROWS)
        return;
    if (ahead->route && window_length(ahead->leaves) > 1)
        walk_forget(&ahead->route->walk);
    ahead_stop(ahead);
}

void ahead_finish(Ahead *ahead) {
    pass_leaves(ahead, ahead->leaves->tail, true);
    ahead_stop(ahead);
}

static void list_next_leaf(Ahead *ahead) {
    Upcoming *leaf = window_at(ahead->leaves, ahead->unread++);
    Stopwatch watch = stopwatch_start();
    Page page = walk_page(&ahead->route->walk, leaf->block, 0);
    pace_on_fetch(ahead->pace, watch, &leaf->hint, false);
    int count = page ? route_rows(ahead->route, leaf->origin, page, ahead->listed) : 0;
    sift(ahead, ahead->first_row_only ? Min(count, 1) : count);
    leave_run_alone(ahead);
}

// Leaves are hinted a round trip before their blocks will be: when what is known beyond the window
// would not fill it again.
static bool wants_leaf(Ahead *ahead) {
    double unread = ahead->leaves->tail - ahead->unread;
    double known = ahead->listed_count - ahead->listed_next + unread * (ahead->blocks_per_leaf + 1);
    return known < pace_depth(ahead->pace) && window_has_room(ahead->leaves);
}

static bool add_leaf(Ahead *ahead) {
    if (ahead->resume_due)
        route_resume(ahead->route, ahead->forward, ahead->resume_leaf, &ahead->resume_row);
    ahead->resume_due = false;
    BlockNumber leaf = route_next_leaf(ahead->route);
    if (leaf != P_NONE)
        window_add(ahead->leaves, leaf, ahead->route->stage);
    return leaf != P_NONE;
}

// A leaf is listed once there is room for its blocks, or when the scan is already there.
static bool may_list(Ahead *ahead) {
    Window *leaves = ahead->leaves;
    if (ahead->unread == leaves->tail)
        return false;
    Upcoming *next = window_at(leaves, ahead->unread);
    bool reached = next->block == window_at(leaves, leaves->head)->block && !next->hint.in_flight;
    return reached || (pace_has_room(ahead->pace) && window_has_room(ahead->blocks));
}

static bool add_listed(Ahead *ahead) {
    int joined = window_join(ahead->blocks, ahead->listed + ahead->listed_next,
                             ahead->listed_count - ahead->listed_next);
    for (int i = 0; i < joined; i++)
        window_add(ahead->blocks, ahead->listed[ahead->listed_next++], ahead->unread - 1);
    return joined > 0;
}

static bool fill(Ahead *ahead, bool may_ask) {
    MemoryContext caller = MemoryContextSwitchTo(ahead->scratch);
    bool route_ended = !ahead->route;
    for (;;) {
        CHECK_FOR_INTERRUPTS();
        bool has_listed = ahead->listed_next < ahead->listed_count;
        bool urgent = has_listed && window_length(ahead->blocks) == 0;
        if (!urgent && !route_ended && wants_leaf(ahead)) {
            route_ended = !add_leaf(ahead);
            if (route_ended && may_ask)
                break;
        } else if (has_listed) {
            if (!window_has_room(ahead->blocks) || !add_listed(ahead))
                break;
        } else if (may_list(ahead))
            list_next_leaf(ahead);
        else
            break;
    }
    MemoryContextSwitchTo(caller);
    MemoryContextReset(ahead->scratch);
    return route_ended;
}

void ahead_fill(Ahead *ahead) {
    fill(ahead, false);
}

bool ahead_wants_row(Ahead *ahead) {
    return fill(ahead, true);
}

void ahead_reach_row(Ahead *ahead, uint64 row) {
    pass_leaves(ahead, window_find_origin(ahead->leaves, row), true);
    route_skip_to(ahead->route, row);
}

Hint *ahead_reach_leaf(Ahead *ahead, BlockNumber leaf) {
    Window *leaves = ahead->leaves;
    int sought = WINDOW_BLOCKS;
    if (ahead->course == OUTER_ROWS && window_length(leaves) > 0)
        sought =
            window_find_origin(leaves, window_at(leaves, leaves->head)->origin + 1) - leaves->head;
    uint64 position = window_find(leaves, leaf, sought);
    if (position == leaves->tail)
        return NULL;
    pass_leaves(ahead, position, true);
    return &window_at(leaves, position)->hint;
}

Hint *ahead_reach_block(Ahead *ahead, BlockNumber block) {
    ahead_fill(ahead);
    uint64 position = window_find(ahead->blocks, block, BLOCKS_SOUGHT);
    if (position == ahead->blocks->tail)
        return NULL;
    window_drop(ahead->blocks, position, false);
    return &window_at(ahead->blocks, position)->hint;
}

void ahead_use_block(Ahead *ahead) {
    window_drop(ahead->blocks, ahead->blocks->head + 1, true);
}
