// Finds the least depth that gives a device's highest rate. It does no I/O and reads no clock.
//
// All the scans on a device use one depth, so by Little's law their joint rate goes as that depth
// over the latency of a read. Now and then the depth is doubled or halved for a few round trips.
// A doubling stays if the rate grew, and a halving stays unless the rate fell.

#pragma once

#include <stdbool.h>
#include <stdint.h>

// All zeros is a device of which nothing is known.
typedef struct Knee {
    int depth;           // in force now; differs from `settled` during a trial
    int settled;         // the best known
    double settled_rate; // in reads a nanosecond, for each scan
    bool try_less;       // the direction of the next trial
    int rest;            // measurements left before it
    int failures;        // trials in a row that changed nothing

    // The measurement in progress.
    uint64_t began_ns;
    uint64_t last_stall_ns;
    uint64_t latency_sum_ns, in_flight_sum;
    int stalls;
    double rounds;        // round trips that the stalls have covered
    double unused_rounds; // those in which no scan came near the depth
} Knee;

int knee_depth(const Knee *knee);

// A scan has waited until `now_ns` for a block that it hinted at `hinted_ns`, as one of
// `in_flight`.
void knee_on_stall(Knee *knee, uint64_t hinted_ns, uint64_t now_ns, int in_flight);
