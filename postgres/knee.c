#include "knee.h"

// A scan comes up to its depth gradually, and a queue that builds meanwhile is noticed.
#define FIRST_DEPTH 128
#define GREATEST_DEPTH 1024
// Twice the depth must give this much more.
#define WORTHWHILE 1.12
// A latency that moves by this much at one depth means that the load or the device has changed.
#define UPSET 1.6
// The rest between trials doubles with each that fails, up to 2^this measurements.
#define MOST_FAILURES 4
// A measurement lasts about so long; longer at small depths, and less where most reads stall.
#define ROUNDS_MEASURED 3
#define STALLS_MEASURED 8
#define BLOCKS_MEASURED 96
// A read that takes this many times the least has mostly been queuing.
#define QUEUED 5
#define STALLS_QUEUED 6
#define ROUNDS_UNUSED 12
// After so long a silence the load is a new one, and rates cannot be compared with the old.
#define SILENCE_NS 250000000u

int knee_depth(const Knee *knee) {
    return knee->depth ? knee->depth : FIRST_DEPTH;
}

static void measure(Knee *knee, int depth, uint64_t now_ns) {
    knee->depth = depth;
    knee->began_ns = now_ns;
    knee->latency_sum_ns = knee->blocks = knee->took_ns = 0;
    knee->stalls = knee->queued_stalls = knee->most_in_flight = 0;
    knee->rounds = knee->unused_rounds = 0;
}

static int next_trial(Knee *knee) {
    if (knee->settled == 1 || knee->settled == GREATEST_DEPTH)
        knee->try_less = knee->settled != 1;
    if (knee->try_less)
        return knee->settled / 2;
    // A request for several blocks may pass the depth, and a trial that is within it changes
    // nothing.
    int depth = knee->settled * 2;
    while (depth <= knee->most_in_flight && depth < GREATEST_DEPTH)
        depth *= 2;
    return depth;
}

static bool is_queued(const Knee *knee, uint64_t latency_ns) {
    return latency_ns > QUEUED * knee->least_latency_ns;
}

static int jump_down(Knee *knee, uint64_t latency_ns) {
    knee->has_jumped = knee->try_less = true;
    int depth = knee->settled;
    for (; depth > 1 && latency_ns > 3 * knee->least_latency_ns; latency_ns /= 2)
        depth /= 2;
    return depth;
}

static int give_up_trial(Knee *knee) {
    knee->try_less = !knee->try_less;
    knee->rest = 1 << knee->failures;
    knee->failures += knee->failures < MOST_FAILURES;
    return knee->settled;
}

// Gives the depth to measure next.
static int conclude(Knee *knee) {
    double rate = (double)knee->blocks / knee->took_ns;
    uint64_t latency_ns = knee->latency_sum_ns / knee->stalls;
    if (knee->depth == knee->settled) {
        if (latency_ns > knee->settled_latency_ns * UPSET ||
            latency_ns * UPSET < knee->settled_latency_ns) {
            knee->try_less = latency_ns > knee->settled_latency_ns;
            knee->rest = knee->failures = 0;
            knee->has_jumped = false;
        }
        knee->settled_rate = rate;
        knee->settled_latency_ns = latency_ns;
        if (knee->settled > 1 && !knee->has_jumped && is_queued(knee, latency_ns))
            return jump_down(knee, latency_ns);
        return knee->rest-- > 0 ? knee->settled : next_trial(knee);
    }
    double gain = knee->try_less ? knee->settled_rate / rate : rate / knee->settled_rate;
    if ((gain >= WORTHWHILE) == knee->try_less)
        return give_up_trial(knee);
    knee->settled = knee->depth;
    knee->settled_rate = rate;
    knee->settled_latency_ns = latency_ns;
    knee->failures = 0;
    return next_trial(knee);
}

// A depth that no scan reaches says nothing of the device, so it comes down to one that they do.
static int conclude_unused(Knee *knee, int in_flight) {
    if (knee->depth > knee->settled)
        return give_up_trial(knee);
    knee->settled = knee->depth / 2;
    while (knee->queued_stalls > 0 && knee->settled > in_flight)
        knee->settled /= 2;
    knee->try_less = false;
    knee->rest = knee->failures = 0;
    return knee->settled;
}

static bool has_measured(const Knee *knee) {
    if (knee->took_ns == 0 || knee->blocks == 0 || knee->stalls < STALLS_MEASURED)
        return false;
    if (knee->blocks < BLOCKS_MEASURED)
        return knee->rounds >= 4 * ROUNDS_MEASURED;
    return knee->rounds >= ROUNDS_MEASURED || knee->stalls >= BLOCKS_MEASURED;
}

void knee_on_stall(Knee *knee, Stall stall) {
    uint64_t hinted_ns = stall.hinted_ns, now_ns = stall.now_ns;
    // Another process may have read the clock later, and come here first.
    if (now_ns <= hinted_ns || now_ns < knee->last_stall_ns)
        return;
    uint64_t latency_ns = now_ns - hinted_ns;
    uint64_t since_last_ns = now_ns - knee->last_stall_ns;
    knee->last_stall_ns = now_ns;
    if (!knee->settled)
        knee->settled = FIRST_DEPTH;
    if (!knee->depth || since_last_ns > latency_ns + SILENCE_NS) {
        knee->rest = 0;
        knee->least_latency_ns = knee->last_latency_ns = SILENCE_NS;
        measure(knee, knee->settled, hinted_ns);
    }
    // One short stall may have met a read that somebody else began, so it takes two in a row.
    uint64_t longer_ns = latency_ns > knee->last_latency_ns ? latency_ns : knee->last_latency_ns;
    if (longer_ns < knee->least_latency_ns)
        knee->least_latency_ns = longer_ns;
    knee->last_latency_ns = latency_ns;
    // From its first stall on, a measurement counts every block, and all time but the idle.
    uint64_t busy_ns = since_last_ns < latency_ns ? since_last_ns : latency_ns;
    if (knee->stalls > 0) {
        knee->blocks += stall.blocks;
        knee->took_ns += busy_ns;
    }
    if (hinted_ns < knee->began_ns)
        return;

    double rounds = (double)busy_ns / latency_ns;
    if (stall.in_flight * 4 <= knee->depth * 3) {
        knee->queued_stalls = is_queued(knee, latency_ns) ? knee->queued_stalls + 1 : 0;
        knee->unused_rounds += rounds;
        if (knee->unused_rounds >= ROUNDS_UNUSED || knee->queued_stalls >= STALLS_QUEUED)
            measure(knee, conclude_unused(knee, stall.in_flight), now_ns);
        return;
    }
    knee->latency_sum_ns += latency_ns;
    if (stall.in_flight > knee->most_in_flight)
        knee->most_in_flight = stall.in_flight;
    knee->stalls++;
    knee->rounds += rounds;
    if (has_measured(knee))
        measure(knee, conclude(knee), now_ns);
}
