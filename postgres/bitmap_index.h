// Reads a B-tree's leaves, several at a time, before a bitmap is built from them.

#pragma once

#include "watch.h"

void bitmap_index_watch(Statement *statement, BitmapIndexScanState *node);
