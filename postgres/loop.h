// Queues a nested loop's outer rows, so that its inner index scan can be read ahead of.
// loop_rules.h says when a row may be pulled early.

#pragma once

#include "index_ahead.h"
#include "loop_rules.h"
#include "watch.h"

typedef struct Loop Loop;

// NULL if the inner scan's keys cannot be had from an outer row without computing anything.
Loop *loop_create(Watch *inner, Ahead *ahead, NestLoopState *node, Demand demand);
// Called from the inner scan while it is awake. Queuing begins with the next outer row, if it may.
void loop_engage(Loop *loop, bool forward);
