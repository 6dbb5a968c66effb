// A scan's keys, turned into ranges of a B-tree and a test for the entries in them.
//
// The keys make one range, or one for each combination of their arrays' elements. Ranges are
// numbered in the index's order.

#pragma once

#include "access/nbtree.h"

// A place between two entries of an index: just before those that equal its key, or with
// `nextkey` just after them. With no columns, it is one end of the index.
typedef BTScanInsert Cut;

typedef struct Range {
    Cut low, high;
} Range;

typedef struct Search Search;

// NULL if the leaves that these keys lead to cannot be foreseen. The keys are read afresh at each
// `search_range`, and their arrays at each `search_load`.
Search *search_create(Relation index, ScanKey keys, int key_count);
// Gives the number of ranges, or 0 if there are none or too many.
uint64 search_load(Search *search);
// Gives a key another value than the scan's own, until `search_load`.
void search_override(Search *search, int key, Datum value);
// Comparing such a value would fetch it from a TOAST table.
static inline bool is_stored_apart(Datum value, int16 type_length) {
    return type_length == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value));
}
// False if a null key leaves nothing to find. The cuts last until the next call.
bool search_range(Search *search, uint64 number, Range *range);
// Whether an entry in the range passes the keys that do not bound it.
bool search_accepts(Search *search, IndexTuple entry);
// Whether each range holds at most one live row.
bool search_is_unique(const Search *search);

bool cut_precedes(Relation index, Cut cut, Page page, OffsetNumber offset);
// The first entry of the page that lies after the cut, or one past the last.
OffsetNumber cut_offset(Relation index, Cut cut, Page page);
