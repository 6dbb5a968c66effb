#include "knee.h"

#define FIRST_DEPTH 32
#define GREATEST_DEPTH 1024
// Twice the depth must give this much more.
#define WORTHWHILE 1.12
// A rate that moves by this much at one depth means that the load or the device has changed.
#define UPSET 1.6
// The rest between trials doubles with each that fails, up to 2^this measurements.
#define MOST_FAILURES 5
#define ROUNDS_MEASURED 3
#define STALLS_MEASURED 6
#define ROUNDS_UNUSED 12
// After so long a silence the load is a new one, and rates cannot be compared with the old.
#define SILENCE_NS 250000000u

int knee_depth(const Knee *knee) {
    return knee->depth ? knee->depth : FIRST_DEPTH;
}

static void measure(Knee *knee, int depth, uint64_t now_ns) {
    knee->depth = depth;
    knee->began_ns = now_ns;
    knee->latency_sum_ns = knee->in_flight_sum = 0;
    knee->stalls = 0;
    knee->rounds = knee->unused_rounds = 0;
}

static int next_trial(Knee *knee) {
    if (knee->settled == 1 || knee->settled == GREATEST_DEPTH)
        knee->try_less = knee->settled != 1;
    return knee->try_less ? knee->settled / 2 : knee->settled * 2;
}

static int give_up_trial(Knee *knee) {
    knee->try_less = !knee->try_less;
    knee->rest = (1 << knee->failures) - 1;
    knee->failures += knee->failures < MOST_FAILURES;
    return knee->settled;
}

// Gives the depth to measure next.
static int conclude(Knee *knee, double rate) {
    if (knee->depth == knee->settled) {
        if (rate > knee->settled_rate * UPSET || rate * UPSET < knee->settled_rate) {
            knee->try_less = rate < knee->settled_rate;
            knee->rest = knee->failures = 0;
        }
        knee->settled_rate = rate;
        return knee->rest-- > 0 ? knee->settled : next_trial(knee);
    }
    double gain = knee->try_less ? knee->settled_rate / rate : rate / knee->settled_rate;
    if ((gain >= WORTHWHILE) == knee->try_less)
        return give_up_trial(knee);
    knee->settled = knee->depth;
    knee->settled_rate = rate;
    knee->failures = 0;
    return next_trial(knee);
}

// A depth that no scan reaches says nothing of the device, so it comes down to one that they do.
static int conclude_unused(Knee *knee) {
    if (knee->depth > knee->settled)
        return give_up_trial(knee);
    knee->settled = knee->depth > 1 ? knee->depth / 2 : 1;
    knee->try_less = false;
    knee->rest = knee->failures = 0;
    return knee->settled;
}

void knee_on_stall(Knee *knee, uint64_t hinted_ns, uint64_t now_ns, int in_flight) {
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
        measure(knee, knee->settled, hinted_ns);
    }
    if (hinted_ns < knee->began_ns)
        return;

    double rounds = since_last_ns < latency_ns ? (double)since_last_ns / latency_ns : 1;
    if (in_flight * 4 <= knee->depth * 3) {
        if ((knee->unused_rounds += rounds) >= ROUNDS_UNUSED)
            measure(knee, conclude_unused(knee), now_ns);
        return;
    }
    knee->latency_sum_ns += latency_ns;
    knee->in_flight_sum += in_flight;
    knee->stalls++;
    knee->rounds += rounds;
    if (knee->rounds >= ROUNDS_MEASURED && knee->stalls >= STALLS_MEASURED) {
        double rate = (double)knee->in_flight_sum / knee->latency_sum_ns;
        measure(knee, conclude(knee, rate), now_ns);
    }
}
