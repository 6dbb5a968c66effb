// The blocks of one relation that a scan will come to, in order, and the hints given for them.

#pragma once

#include "storage/block.h"

#include "pace.h"

#define WINDOW_BLOCKS 2048
#define RECENT_BLOCKS 256

typedef struct Upcoming {
    BlockNumber block;
    uint64 origin; // the caller's; it never decreases along the window
    Hint hint;
} Upcoming;

typedef struct Window {
    Pace *pace;
    Relation relation;
    BlockNumber relation_blocks;
    // Positions count every block that was ever added. Those in between are in the window.
    uint64 head, tail;
    BlockNumber last_added;
    int run; // how many blocks have each followed the one before
    BlockNumber recent[RECENT_BLOCKS];
    Upcoming ring[WINDOW_BLOCKS];
} Window;

Window *window_create(Pace *pace, Relation relation, MemoryContext memory);

static inline int window_length(const Window *window) {
    return window->tail - window->head;
}

static inline Upcoming *window_at(Window *window, uint64 position) {
    Assert(window->head <= position && position < window->tail);
    return &window->ring[position % WINDOW_BLOCKS];
}

// Whether a block may be added. The one that the scan needs next always may.
bool window_has_room(Window *window);
// If the first of these blocks are neighbours, up or down, has them read by one request. Gives how
// many the caller is to add now, which is 0 if they had better wait for room.
int window_join(Window *window, const BlockNumber *blocks, int count);
// Adds a block, and hints it unless that would be of no use.
void window_add(Window *window, BlockNumber block, uint64 origin);
// Adds a block that the scan has read already.
void window_add_reached(Window *window, BlockNumber block);
// The position of a block among the first `within`, or the tail if it is not there.
uint64 window_find(Window *window, BlockNumber block, int within);
// The first position whose origin is at least this.
uint64 window_find_origin(Window *window, uint64 origin);
// Removes the blocks before a position, which the scan has used or has not.
void window_drop(Window *window, uint64 position, bool used);
