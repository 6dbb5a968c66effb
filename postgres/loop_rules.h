// When a nested loop's outer row, or an INSERT's, may be pulled early. Two things must hold, and
// each is decided by a list of what is allowed.
//
// - The row would have been pulled anyway: whatever is above the loop takes all of its rows.
// - The order cannot be seen: pulling a row raises no error, takes no lock, calls nothing
//   volatile, and finds the same whatever the statement has done meanwhile.

#pragma once

#include "watch.h"

// How many of a node's rows will be asked for, once any has been.
typedef struct Demand {
    enum { ROWS_SOME, ROWS_AS_CLIENT, ROWS_ALL } rows;
    // Hash joins above, each of which goes no further if it finds its table empty.
    List *unless_empty;
} Demand;

#define DEMAND_SOME ((Demand){ROWS_SOME, NIL})
#define DEMAND_AS_CLIENT ((Demand){ROWS_AS_CLIENT, NIL})

Demand demand_for(PlanState *child, PlanState *parent, Demand for_parent);
bool demand_is_for_all(Demand demand, const Statement *statement);

// For a node that has given at least one row since its last rescan.
bool pulling_is_unseen(PlanState *node);
