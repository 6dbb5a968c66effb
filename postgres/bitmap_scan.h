// Reads ahead of a bitmap heap scan on an ordinary table, from its finished bitmap.

#pragma once

#include "watch.h"

void bitmap_scan_watch(Statement *statement, BitmapHeapScanState *node);
