// Histograms with four buckets to each doubling, numbered as in the model's `Histogram`.
#pragma once

#include "maps.h"

// Rounded down; 0 for 0. It has no branch, which spares the verifier a path for each answer.
static __always_inline __u32 log2_of(__u64 value) {
    __u32 log = 0;
#pragma unroll
    for (__u32 step = 6; step--;) {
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

static __always_inline __u64 bucket_of(__u64 value) {
    __u32 shift = log2_of(value | 4) - 2;
    return at_most(4 * shift + (value >> shift), BUCKETS - 1);
}

// Two CPUs can race on the maximum; the loader raises it to the highest bucket in use.
static __always_inline void record(struct histogram *histogram, __u64 value, __u64 weight) {
    add(histogram->buckets[bucket_of(value)], weight);
    add(histogram->total, value * weight);
    if (value > histogram->max)
        histogram->max = value;
}

// For a histogram that a kernel lock already guards.
static __always_inline void record_locked(struct histogram *histogram, __u64 value) {
    histogram->buckets[bucket_of(value)]++;
    histogram->total += value;
    if (value > histogram->max)
        histogram->max = value;
}

static __always_inline void add_sample(struct sum *sum, __u64 value, __u64 weight) {
    add(sum->total, value * weight);
    add(sum->count, weight);
}

// Clocks read on two CPUs can be a few nanoseconds out of order.
static __always_inline __u64 elapsed(__u64 from_ns, __u64 to_ns) {
    return to_ns > from_ns ? to_ns - from_ns : 0;
}
