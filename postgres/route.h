// The leaves that a scan will visit, and the rows that it will find there, range after range.

#pragma once

#include "btree_walk.h"

// A nested loop's outer rows, by number, from `first`.
typedef struct OuterRows {
    // Gives the search a row's keys. False if they are of no use.
    bool (*bind)(void *context, Search *search, uint64 row);
    void *context;
    uint64 first;
} OuterRows;

// A stage is one range, numbered in the order in which the scan comes to it.
typedef struct Route {
    Search *search;
    Walk walk;
    bool forward;
    uint64 stage, stages; // the one being walked, and how many are known
    bool walking;

    MemoryContext pass; // holds `resume`
    Cut resume;         // where the first stage starts, if not at its own beginning
    uint64 resume_stage;
    OuterRows rows;
} Route;

// NULL if the leaves that these keys lead to cannot be foreseen.
Route *route_create(Relation index, ScanKey keys, int key_count);

// Starts at the beginning of a forward scan.
void route_begin(Route *route);
// Starts after the entry for `row` in `leaf`.
void route_resume(Route *route, bool forward, BlockNumber leaf, ItemPointer row);
// Makes each outer row a stage. The caller raises `stages` as rows come. False if the keys make
// more than one range.
bool route_follow(Route *route, OuterRows rows, bool forward);
// Leaves out the stages before this one.
void route_skip_to(Route *route, uint64 stage);

// The next leaf, which belongs to `route->stage`; or P_NONE if no more are known.
BlockNumber route_next_leaf(Route *route);
// Lists the table's blocks for a stage's rows in a leaf, in the scan's order, and gives how many.
int route_rows(Route *route, uint64 stage, Page leaf, BlockNumber blocks[MaxTIDsPerBTreePage]);
