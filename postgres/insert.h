// Hints the B-tree leaves that an INSERT of many rows will have to read.

#pragma once

#include "watch.h"

void insert_watch(Statement *statement, ModifyTableState *node);
