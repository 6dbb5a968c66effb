// Watches index scans and index-only scans of a B-tree on an ordinary table.

#pragma once

#include "loop_rules.h"
#include "watch.h"

// `loop`, if not NULL, runs the scan once for each outer row, and `demand` is for the loop's rows.
void index_scan_watch(Statement *statement, PlanState *node, NestLoopState *loop, Demand demand);
