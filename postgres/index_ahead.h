// Runs ahead of one B-tree scan, in two steps: it hints leaves, and later reads them and hints the
// table's blocks that they point to.

#pragma once

#include "route.h"
#include "window.h"

typedef enum Course {
    STOPPED,
    OWN_KEYS,   // from the scan's position to the end of its keys
    OUTER_ROWS, // over a nested loop's queue of outer rows
} Course;

typedef struct Ahead {
    Pace *pace;
    IndexScanDesc scan;
    MemoryContext memory, scratch;
    Route *route; // NULL if only the scan's present leaf can be known
    Course course;
    bool forward;
    bool first_row_only; // of each outer row's matches

    Window *leaves; // from the scan's present one; each has its stage as its origin
    uint64 unread;  // the first of them that has not been listed
    Window *blocks; // each has its leaf's position as its origin

    // The blocks of the leaf before `unread` that are not yet in the window.
    BlockNumber listed[MaxTIDsPerBTreePage];
    int listed_next, listed_count;
    BlockNumber last_listed;
    double blocks_per_leaf;

    // The route is worked out only when the present leaf runs short.
    bool resume_due;
    BlockNumber resume_leaf;
    ItemPointerData resume_row;
} Ahead;

// Whether the scan may find more after the items that it holds.
bool scan_goes_on(IndexScanDesc scan, bool forward);

Ahead *ahead_create(Pace *pace, IndexScanDesc scan, ScanKey keys, MemoryContext memory);

// Starts from the entry that the scan has just found. `previous` is the block it fetched last.
void ahead_start(Ahead *ahead, bool forward, BlockNumber previous);
// Starts on outer rows. False if the scan's keys do not allow it.
bool ahead_follow(Ahead *ahead, OuterRows rows, bool forward, bool first_row_only);
void ahead_stop(Ahead *ahead);
// The scan is at a leaf that was not foreseen, as after a split.
void ahead_lose_way(Ahead *ahead);

// Gives as many hints as there is room for.
void ahead_fill(Ahead *ahead);
// Does so too, but stops and gives true if it would rather have another outer row first.
bool ahead_wants_row(Ahead *ahead);

// The scan has come to an outer row, a leaf or a block of the table. The last two give its hint,
// or NULL if it was not foreseen.
void ahead_reach_row(Ahead *ahead, uint64 row);
Hint *ahead_reach_leaf(Ahead *ahead, BlockNumber leaf);
Hint *ahead_reach_block(Ahead *ahead, BlockNumber block);
// The scan has fetched the block that it reached.
void ahead_use_block(Ahead *ahead);
// The scan has found that its keys hold no more.
void ahead_finish(Ahead *ahead);
