// Finds the least depth that gives a device's highest rate. It does no I/O and reads no clock.
//
// All the scans on a device use one depth, and their blocks make one rate. Now and then the depth
// is doubled or halved for a few round trips. A doubling stays if the rate grew, and a halving
// stays unless the rate fell. Where reads take far longer than they can, the first trial goes
// straight to a depth that would empty the queue.

#pragma once

#include <stdbool.h>
#include <stdint.h>

// A scan has waited until `now_ns` for a block that it hinted at `hinted_ns`, as one of
// `in_flight`. It has used this many `blocks` since its last wait.
typedef struct Stall {
    uint64_t hinted_ns, now_ns;
    int in_flight;
    int blocks;
} Stall;

// All zeros is a device of which nothing is known.
typedef struct Knee {
    int depth;           // in force now; differs from `settled` during a trial
    int settled;         // the best known
    double settled_rate; // in blocks a nanosecond
    uint64_t settled_latency_ns;
    bool try_less; // the direction of the next trial
    int rest;      // measurements left before it
    int failures;  // trials in a row that changed nothing
    uint64_t least_latency_ns, last_latency_ns;
    bool has_jumped;   // since the load last changed
    int queued_stalls; // in a row, among those that fell short of the depth

    // The measurement in progress.
    uint64_t began_ns;
    uint64_t last_stall_ns;
    uint64_t latency_sum_ns, blocks, took_ns;
    int stalls, most_in_flight;
    double rounds;        // round trips that the stalls have covered
    double unused_rounds; // those in which no scan came near the depth
} Knee;

int knee_depth(const Knee *knee);

void knee_on_stall(Knee *knee, Stall stall);
