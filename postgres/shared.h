// The few kilobytes that the server's processes share. They come from the spare shared memory that
// the server keeps for libraries loaded after its start, and begin as zeros.

#pragma once

#include "miscadmin.h"
#include "storage/shmem.h"

// The shared area of this name. If the server has no room left, this process uses `private`.
static inline void *shared_area(const char *name, void *private, size_t size) {
    void *volatile area = private;
    MemoryContext caller = CurrentMemoryContext;
    uint32 holdoffs = InterruptHoldoffCount;
    // ShmemInitStruct lets go of its lock before it raises an error, so nothing needs undoing.
    PG_TRY();
    {
        bool found;
        area = ShmemInitStruct(name, size, &found);
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(caller);
        FlushErrorState();
        InterruptHoldoffCount = holdoffs;
        ereport(LOG, errmsg("ringtune: no shared memory is left for \"%s\", so this process keeps "
                            "its own",
                            name));
    }
    PG_END_TRY();
    return area;
}
