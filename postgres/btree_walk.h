// Lists the leaves that hold a range of a B-tree, from the pages above them.
//
// It works on copies of the pages, so it holds no lock or pin between calls, takes no predicate
// lock, and counts as no scan. A copy that a split has outdated gives a wrong leaf, and so a
// useless hint. The block still exists, since an index that is open never shrinks.

#pragma once

#include "btree_search.h"

#define WALK_LEVELS 8

typedef struct PageCopy {
    BlockNumber block;
    PGAlignedBlock bytes;
} PageCopy;

typedef struct Walk {
    Relation index;
    MemoryContext memory;
    BlockNumber root; // P_NONE until it is known
    uint32 root_level;
    PageCopy *pages[WALK_LEVELS]; // the latest of each level

    bool forward;
    int next, left;      // the parent's next link, and how many are in the range
    BlockNumber sibling; // the parent with which the range may go on
} Walk;

void walk_init(Walk *walk, Relation index, MemoryContext memory);
// Drops the copies, for when they have proved outdated.
void walk_forget(Walk *walk);

void walk_begin(Walk *walk, Range range, bool forward);
// The range's next leaf, or P_NONE after the last.
BlockNumber walk_next(Walk *walk, Range range);
// A copy that lasts until the next of its level; NULL if the block is not a live page of it.
Page walk_page(Walk *walk, BlockNumber block, uint32 level);
