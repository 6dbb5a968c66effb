#include "postgres.h"

#include "storage/buf_internals.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "utils/rel.h"

#include "prefetch.h"

#if PG_VERSION_NUM >= 170000

bool prefetch_can_join(Relation relation) {
    return !RelationUsesLocalBuffers(relation) && !(io_direct_flags & IO_DIRECT_DATA);
}

// PrefetchBuffer() passes over any block that has a buffer. But a read stream gives buffers to
// blocks that then queue for one of a few I/O workers, and those need a hint as much as any.
bool prefetch_is_needed(Relation relation, BlockNumber block) {
    BufferTag tag;
    InitBufferTag(&tag, &relation->rd_locator, MAIN_FORKNUM, block);
    uint32 hash = BufTableHashCode(&tag);
    LWLockAcquire(BufMappingPartitionLock(hash), LW_SHARED);
    int id = BufTableLookup(&tag, hash);
    LWLockRelease(BufMappingPartitionLock(hash));
    return id < 0 || !(pg_atomic_read_u32(&GetBufferDescriptor(id)->state) & BM_VALID);
}

void prefetch_run(Relation relation, BlockNumber first, int count) {
    smgrprefetch(RelationGetSmgr(relation), MAIN_FORKNUM, first, count);
}

#else

// These servers ask for one block at a time, and have no I/O workers.
bool prefetch_can_join(Relation relation) {
    return false;
}

bool prefetch_is_needed(Relation relation, BlockNumber block) {
    pg_unreachable();
}

void prefetch_run(Relation relation, BlockNumber first, int count) {
    pg_unreachable();
}

#endif

bool prefetch_block(Relation relation, BlockNumber block) {
    if (!prefetch_can_join(relation))
        return PrefetchBuffer(relation, MAIN_FORKNUM, block).initiated_io;
    bool is_needed = prefetch_is_needed(relation, block);
    if (is_needed)
        prefetch_run(relation, block, 1);
    return is_needed;
}
