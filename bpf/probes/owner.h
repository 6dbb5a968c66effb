// Whose block I/O a bio is. Both run at block_bio_queue, on a slot that has been reset.
#pragma once

#include "maps.h"

// For a bio that the current task, which is of the target, queues itself.
int attribute(struct tracked *io, __u64 bio_address);
// For one that a kernel thread queues: it is the target's only if a throttle has held it back.
int attribute_released(struct tracked *io, __u64 bio_address);

static __always_inline struct blkcg *io_cgroup_of_bio(struct bio *bio) {
    return bpf_core_field_exists(bio->bi_blkg) ? peek(peek(bio->bi_blkg)->blkcg) : NULL;
}
