// Asks the kernel to read blocks. Each must lie within its relation.

#pragma once

#include "storage/block.h"
#include "utils/relcache.h"

// False if the server has the block already, or cannot give hints.
bool prefetch_block(Relation relation, BlockNumber block);

// Whether neighbouring blocks can share one request. The other two may be called only if so.
bool prefetch_can_join(Relation relation);
bool prefetch_is_needed(Relation relation, BlockNumber block);
void prefetch_run(Relation relation, BlockNumber first, int count);
