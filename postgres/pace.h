// Whether one scan looks ahead, and how far.
//
// A scan begins asleep, and times a fetch now and then. It wakes when one has really waited, and
// falls asleep again when its hints cause no reads. Awake, it keeps as many hints in flight as its
// device rewards, but never has more unused than it has used, plus a few.

#pragma once

#include "nodes/execnodes.h"

#include "agent.h"
#include "device.h"

typedef struct Counts {
    uint64 hinted;
    uint64 used;
    uint64 stalls; // fetches that waited while the scan was awake
    uint64 stall_ns;
    uint64 saved_ns; // an estimate of the waiting that the hints have spared
    // Summed over the hints: blocks known ahead of the scan, and hints not yet waited for.
    uint64 distance_sum;
    uint64 in_flight_sum;
} Counts;

// One block that look-ahead has passed.
typedef struct Hint {
    uint64 at_ns;  // 0 if the block needed no hint
    int in_flight; // with this one, when it was given; 0 once the block has been read
} Hint;

typedef enum Wakefulness {
    ASLEEP,
    SAMPLING, // asleep, but its next fetch is to be timed
    AWAKE,
    DROWSY, // giving no more hints, and asleep once the last has been used
} Wakefulness;

typedef struct Pace {
    MemoryContext memory;
    Relation relation;
    int plan_node_id;
    Device *device;
    int device_depth;
    Wakefulness state;
    Counts counts;
    int in_flight;
    int unsettled; // hints that are neither used nor given up
    bool certain;  // the scan is sure to use all that it is told of

    // Asleep: reads from one sample to the next.
    int64 reads_seen;
    int sample_gap, until_sample;
    bool last_was_slow, has_been_slow;
    int waits_to_ignore, futile_spans;

    // Awake: a span of blocks, after which the hints are judged.
    int span_blocks, span_hints, span_long_stalls;
    long span_input;
    uint64 used_at_stall;

    // What the scan would have waited without hints.
    int stock_depth; // the reads that the server itself keeps in flight
    uint64 lone_ns;  // the latency of a read, when the scan woke
    bool has_stalled;
    int span_scattered; // hints for blocks that do not follow the one before
    double unhinted_ns;

    // A pass is one run of the scan, up to its rescan.
    int64 pass_hinted, pass_used;
    int64 pass_expected; // what the last one used; -1 until one has been cut short

    // For the agent.
    Report *report;
    Counts reported;
    uint64 reported_wasted, reported_at_ns;
} Pace;

// The start of a timed fetch.
typedef struct Stopwatch {
    uint64 at_ns;
    int64 reads;
    bool inconclusive; // if this one does not wait, the next is to be timed too
} Stopwatch;

void pace_begin(Pace *pace, PlanState *node, Relation relation);
// Gives up the hints that are out, and falls asleep. It raises no error.
void pace_end(Pace *pace);

static inline bool pace_is_awake(const Pace *pace) {
    return pace->state >= AWAKE;
}

static inline bool pace_may_hint(const Pace *pace) {
    return pace->state == AWAKE && pace->device_depth > 0;
}

// Moves between the states. A hook calls it first, and has nothing to do if it gives false.
bool pace_attend(Pace *pace);

Stopwatch stopwatch_start(void);
// A timed fetch has ended. `hint` is the block's, or NULL. `in_run` says that the block follows
// the one before it, so that the kernel reads ahead by itself.
void pace_on_fetch(Pace *pace, Stopwatch watch, Hint *hint, bool in_run);

// Hints are doing no good. Each time in a row that this is so, the scan is slower to wake.
void pace_doze(Pace *pace);

// The hints that may be in flight, and whether there is room for another.
int pace_depth(const Pace *pace);
bool pace_has_room(const Pace *pace);
// The most blocks that one request may add. It costs the device one turn, so it may pass the depth.
int pace_allowance(const Pace *pace);

// Look-ahead has come to a block, `distance` ahead of the scan, and has hinted it or not.
Hint pace_on_block(Pace *pace, bool hinted, bool in_run, int distance);
// The block is no longer being read, as far as the scan is concerned.
void pace_on_arrival(Pace *pace, Hint *hint);
// The scan has come to the block, or never will.
void pace_settle(Pace *pace, Hint *hint, bool used);
// The scan starts again, having reached its end or not.
void pace_on_rescan(Pace *pace, bool finished);
