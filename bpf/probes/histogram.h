// Histograms with four buckets to each doubling, numbered as in the model's `Histogram`.
#pragma once

#include "maps.h"

// Rounded down, for a value of `bytes` bytes; 0 for 0. It has no branch, which spares the verifier
// a path for each answer.
static __always_inline __u32 log2_of(__u64 value, __u32 bytes) {
    __u32 log = 0;
#pragma unroll
    for (__u32 step = __builtin_ctz(8 * bytes); step--;) {
        __u64 negative_if_wide = -(value >> (1 << step));
        barrier_var(negative_if_wide);
        __u32 shift = negative_if_wide >> 63 << step;
        value >>= shift;
        log |= shift;
    }
    return log;
}

static __always_inline __u64 at_most(__u64 value, __u64 limit) {
    barrier_var(value);
    if (value > limit)
        value = limit;
    barrier_var(value);
    return value;
}

// Under 512 bytes, and then each power of two.
static __always_inline __u64 size_class(__u32 size_log) {
    return at_most(size_log > 8 ? size_log - 8 : 0, SIZE_CLASSES - 1);
}

// For a caller that has the value's logarithm.
static __always_inline __u64 bucket_of(__u64 value, __u32 log) {
    __u32 shift = log > 2 ? log - 2 : 0;
    return at_most(4 * shift + (value >> shift), BUCKETS - 1);
}

// Two CPUs can race on the maximum; the loader raises it to the highest bucket in use.
static __always_inline void record_at(bool alone, struct histogram *histogram, __u64 value,
                                      __u32 log, __u64 weight) {
    raise(alone, histogram->buckets[bucket_of(value, log)], weight);
    raise(alone, histogram->total, value * weight);
    if (value > histogram->max)
        histogram->max = value;
}

static __always_inline void record(struct histogram *histogram, __u64 value, __u64 weight) {
    record_at(false, histogram, value, log2_of(value, sizeof value), weight);
}

static __always_inline void add_sample(struct sum *sum, __u64 value, __u64 weight) {
    add(sum->total, value * weight);
    add(sum->count, weight);
}

// Clocks read on two CPUs can be a few nanoseconds out of order.
static __always_inline __u64 elapsed(__u64 from_ns, __u64 to_ns) {
    return to_ns > from_ns ? to_ns - from_ns : 0;
}
