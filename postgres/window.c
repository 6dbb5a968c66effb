#include "postgres.h"

#include "storage/bufmgr.h"

#include "prefetch.h"
#include "window.h"

// The kernel reads ahead of an ascending run in large requests, and hints would break those up.
// It is slow to start, though, so a run's first blocks are hinted.
#define RUN_HINTED 16

Window *window_create(Pace *pace, Relation relation, MemoryContext memory) {
    Window *window = MemoryContextAlloc(memory, sizeof(Window));
    window->pace = pace;
    window->relation = relation;
    window->relation_blocks = RelationGetNumberOfBlocks(relation);
    window->head = window->tail = 0;
    window->last_added = InvalidBlockNumber;
    window->run = 0;
    memset(window->recent, 0xff, sizeof window->recent);
    return window;
}

bool window_has_room(Window *window) {
    // Blocks that need no hint take no depth, but finding them is work that may go to waste.
    int length = window_length(window);
    return length == 0 || (pace_has_room(window->pace) &&
                           length < Min(WINDOW_BLOCKS, 16 + 8 * pace_depth(window->pace)));
}

// The length of the ascending run that `block` would end.
static int run_with(const Window *window, BlockNumber block) {
    if (block == window->last_added)
        return window->run;
    return block == window->last_added + 1 ? Min(window->run + 1, RUN_HINTED) : 0;
}

static bool may_hint(const Window *window, BlockNumber block) {
    // A hint past the relation's last segment would be an error.
    return pace_may_hint(window->pace) && window->recent[block % RECENT_BLOCKS] != block &&
           block < window->relation_blocks;
}

int window_join(Window *window, const BlockNumber *blocks, int count) {
    int64 step = count > 1 ? (int64)blocks[1] - blocks[0] : 0;
    if ((step != 1 && step != -1) || !prefetch_can_join(window->relation))
        return 1;
    count = Min(count, RUN_HINTED - run_with(window, blocks[0]));
    count = Min(count, WINDOW_BLOCKS - window_length(window));
    int joined = 0;
    while (joined < count && blocks[joined] == blocks[0] + joined * step &&
           may_hint(window, blocks[joined]))
        joined++;
    // Room comes free a block at a time. With plenty in flight, it is better saved up.
    int allowance = pace_allowance(window->pace);
    if (joined > allowance && window->pace->in_flight >= 4 * joined && window_length(window) > 0)
        return 0;
    count = Min(joined, allowance);
    for (joined = 0; joined < count && prefetch_is_needed(window->relation, blocks[joined]);)
        joined++;
    if (joined > 1)
        prefetch_run(window->relation, Min(blocks[0], blocks[joined - 1]), joined);
    return Max(joined, 1);
}

static bool hint(Window *window, BlockNumber block) {
    if (window->run >= RUN_HINTED || !may_hint(window, block))
        return false;
    window->recent[block % RECENT_BLOCKS] = block;
    return prefetch_block(window->relation, block);
}

void window_add(Window *window, BlockNumber block, uint64 origin) {
    Assert(window_length(window) < WINDOW_BLOCKS);
    window->run = run_with(window, block);
    window->last_added = block;
    Hint given = pace_on_block(window->pace, hint(window, block), window->run > 0,
                               window_length(window) + 1);
    *window_at(window, window->tail++) = (Upcoming){block, origin, given};
}

void window_add_reached(Window *window, BlockNumber block) {
    window->recent[block % RECENT_BLOCKS] = block;
    window_add(window, block, 0);
}

uint64 window_find(Window *window, BlockNumber block, int within) {
    uint64 end = Min(window->tail, window->head + within);
    for (uint64 position = window->head; position < end; position++)
        if (window_at(window, position)->block == block)
            return position;
    return window->tail;
}

uint64 window_find_origin(Window *window, uint64 origin) {
    uint64 position = window->head;
    while (position < window->tail && window_at(window, position)->origin < origin)
        position++;
    return position;
}

void window_drop(Window *window, uint64 position, bool used) {
    for (; window->head < position; window->head++)
        pace_settle(window->pace, &window_at(window, window->head)->hint, used);
}
