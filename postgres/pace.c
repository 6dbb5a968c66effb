#include "postgres.h"

#include <sys/resource.h>

#include "utils/backend_status.h"

#include "attention.h"
#include "clock.h"
#include "pace.h"
#include "settings.h"

// A copy from the page cache takes a few microseconds, and no device is as quick as this.
#define WAIT_NS 20000
#define LONG_WAIT_NS 250000
#define GREATEST_SAMPLE_GAP 31
#define REPORT_NS 10000000
#define SPAN_BLOCKS 128
#define MOST_FUTILE_SPANS 6
// What a scan may waste before it has used anything.
#define FIRST_CREDIT 8

static struct rusage usage(void) {
    struct rusage now = {0};
    getrusage(RUSAGE_THREAD, &now);
    return now;
}

// What this process had used at its latest slow fetch.
static struct rusage at_slow_fetch;

static void become(Pace *pace, Wakefulness state) {
    if ((pace->state == ASLEEP) != (state == ASLEEP))
        attention_hold(state != ASLEEP);
    pace->state = state;
}

void pace_begin(Pace *pace, PlanState *node, Relation relation) {
    pace->memory = node->state->es_query_cxt;
    pace->relation = relation;
    pace->plan_node_id = node->plan->plan_node_id;
    pace->reads_seen = pace->pass_expected = -1;
    pace->stock_depth = 1;
}

// A hint has spared a wait only if the device really read its block, and the scan then used it.
static void estimate_saving(Pace *pace, long input) {
    Counts *counts = &pace->counts;
    long read = Min(pace->span_scattered, (input - pace->span_input) / (BLCKSZ / 512));
    pace->unhinted_ns += (double)read * pace->lone_ns / pace->stock_depth;
    double saved_ns = pace->unhinted_ns * counts->used / counts->hinted - counts->stall_ns;
    counts->saved_ns = Max(counts->saved_ns, saved_ns);
}

static void begin_span(Pace *pace, long input) {
    if (pace->counts.hinted > 0)
        estimate_saving(pace, input);
    pace->span_blocks = pace->span_hints = pace->span_scattered = pace->span_long_stalls = 0;
    pace->span_input = input;
}

// What the agent does not get goes with the next report.
static void report(Pace *pace, bool ended) {
    const Counts *now = &pace->counts, *before = &pace->reported;
    uint64 wasted = now->hinted - now->used - pace->unsettled;
    Report *report = pace->report;
    report->hinted = now->hinted - before->hinted;
    report->used = now->used - before->used;
    report->wasted = wasted - pace->reported_wasted;
    report->stalls = now->stalls - before->stalls;
    report->stall_ns = now->stall_ns - before->stall_ns;
    report->saved_ns = now->saved_ns - before->saved_ns;
    report->distance_sum = now->distance_sum - before->distance_sum;
    report->in_flight_sum = now->in_flight_sum - before->in_flight_sum;
    report->depth = Min(pace->device_depth, setting_max_depth);
    report->ended = ended;
    if (agent_send(report)) {
        pace->reported = *now;
        pace->reported_wasted = wasted;
    }
}

// Takes the device's depth afresh, and tells the agent what has happened.
static void keep_up(Pace *pace, uint64 now_ns) {
    pace->device_depth = device_depth(pace->device, now_ns);
    if (pace->counts.hinted == 0 || now_ns - pace->reported_at_ns < REPORT_NS ||
        !agent_is_live(now_ns))
        return;
    if (!pace->report)
        pace->report = agent_report_create(pace->relation, device_number(pace->device),
                                           pgstat_get_my_query_id(), pace->memory);
    pace->reported_at_ns = now_ns;
    report(pace, false);
}

void pace_end(Pace *pace) {
    if (pace->counts.hinted > 0)
        begin_span(pace, usage().ru_inblock);
    pace->unsettled = pace->in_flight = 0;
    if (pace->report)
        report(pace, true);
    become(pace, ASLEEP);
}

static bool is_barred(const Pace *pace) {
    return !setting_enabled || setting_max_depth == 0 ||
           (pace_is_awake(pace) && pace->device_depth == 0);
}

static void wake(Pace *pace) {
    if (!pace->device)
        pace->device = device_of(pace->relation);
    pace->device_depth = device_depth(pace->device, clock_ns());
    become(pace, pace->device_depth > 0 ? AWAKE : pace_is_awake(pace) ? DROWSY : ASLEEP);
}

bool pace_attend(Pace *pace) {
    attention_pay();
    if (is_barred(pace) || (pace->state == DROWSY && !pace->unsettled))
        become(pace, ASLEEP);
    else if (setting_debug_always && pace->state != AWAKE)
        wake(pace);
    else if (pace->state == ASLEEP && pace->reads_seen != blocks_read()) {
        pace->reads_seen = blocks_read();
        if (pace->until_sample-- <= 0)
            become(pace, SAMPLING);
    }
    return pace->state != ASLEEP;
}

Stopwatch stopwatch_start(void) {
    return (Stopwatch){clock_ns(), blocks_read(), false};
}

// A slow fetch may only have lost the processor. It waited if the kernel has read for this process.
// Where others read for it, or a filesystem keeps no count, it must have slept since a slow fetch:
// the last one, or any if this one took long.
static bool really_waited(Pace *pace, uint64 took_ns) {
    bool is_again = pace->last_was_slow || (pace->has_been_slow && took_ns >= LONG_WAIT_NS);
    pace->has_been_slow = true;
    struct rusage before = at_slow_fetch, now = at_slow_fetch = usage();
    begin_span(pace, now.ru_inblock);
    return now.ru_inblock != before.ru_inblock || (is_again && now.ru_nvcsw != before.ru_nvcsw);
}

// Hints keep the kernel reading, so among them only a sleep tells a wait from a page fault.
static bool has_slept(void) {
    long before = at_slow_fetch.ru_nvcsw;
    at_slow_fetch = usage();
    return at_slow_fetch.ru_nvcsw != before;
}

static void judge_sample(Pace *pace, uint64 took_ns, bool slow, bool read, bool inconclusive) {
    bool waited = slow && really_waited(pace, took_ns);
    if (waited && pace->waits_to_ignore-- <= 0) {
        pace->sample_gap = pace->until_sample = 0;
        wake(pace);
    } else if (pace->state == SAMPLING && !inconclusive) {
        // What did not read tells nothing, and what was slow is worth a second look.
        if (read && (!slow || waited))
            pace->sample_gap = Min(pace->sample_gap * 3 / 2 + 1, GREATEST_SAMPLE_GAP);
        pace->until_sample = slow && !waited ? 0 : pace->sample_gap;
        become(pace, ASLEEP);
    }
    pace->last_was_slow = slow;
}

static void on_stall(Pace *pace, const Hint *hint, uint64 took_ns, uint64 now_ns) {
    pace->counts.stalls++;
    pace->counts.stall_ns += took_ns;
    pace->span_long_stalls += took_ns >= LONG_WAIT_NS;
    if (!hint || !hint->in_flight || setting_debug_always)
        return;
    // Where the server reads ahead too, the fetch that woke the scan met a read that was under way.
    if (!pace->has_stalled && (now_ns - hint->at_ns < pace->lone_ns || pace->stock_depth > 1))
        pace->lone_ns = now_ns - hint->at_ns;
    pace->has_stalled = true;
    // Of the hints that are given together, it is the first that is waited for.
    int in_flight = Max(hint->in_flight, pace->in_flight);
    // Many more than were in flight came while the scan was busy, and tell nothing of the device.
    int blocks = Min(pace->counts.used - pace->used_at_stall, 2 * in_flight);
    device_on_stall(pace->device, (Stall){hint->at_ns, now_ns, in_flight, blocks});
    pace->used_at_stall = pace->counts.used;
}

void pace_on_fetch(Pace *pace, Stopwatch watch, Hint *hint, bool in_run) {
    uint64 now_ns = clock_ns();
    uint64 took_ns = now_ns - watch.at_ns;
    bool read = blocks_read() != watch.reads;
    bool stalled = read && took_ns >= WAIT_NS;

    if (pace->state == SAMPLING || (pace->state == DROWSY && stalled)) {
        judge_sample(pace, took_ns, stalled && !in_run, read, watch.inconclusive);
        if (pace->state == AWAKE) {
            pace->lone_ns = took_ns / Max(1, blocks_read() - watch.reads);
            pace->has_stalled = false;
        }
    } else if (pace->state == AWAKE && stalled && has_slept())
        on_stall(pace, hint, took_ns, now_ns);
    if (hint)
        pace_on_arrival(pace, hint);
    if (pace_is_awake(pace))
        keep_up(pace, now_ns);
}

// How many more hints the scan may risk. Once a pass has been cut short, each expects to end
// where the last did.
static int64 credit(const Pace *pace) {
    if (pace->certain)
        return MAX_DEPTH_LIMIT;
    int64 used = pace->counts.used, unused = pace->counts.hinted - used;
    int64 overall = used + FIRST_CREDIT - unused;
    if (pace->pass_expected < 0)
        return overall;
    int64 reach = Max(pace->pass_expected, 2 * pace->pass_used - pace->pass_expected + 1);
    return Min(overall, reach - pace->pass_hinted);
}

int pace_depth(const Pace *pace) {
    int depth = Min(pace->device_depth, setting_max_depth);
    return Min(depth, pace->in_flight + credit(pace));
}

bool pace_has_room(const Pace *pace) {
    return pace->in_flight < pace_depth(pace);
}

int pace_allowance(const Pace *pace) {
    return Min(setting_max_depth - pace->in_flight, credit(pace));
}

void pace_doze(Pace *pace) {
    if (setting_debug_always || pace->state != AWAKE)
        return;
    pace->waits_to_ignore = (1 << pace->futile_spans) - 1;
    pace->futile_spans += pace->futile_spans < MOST_FUTILE_SPANS;
    become(pace, DROWSY);
}

// Hints that find their blocks in the page cache only cost time.
static void judge_span(Pace *pace) {
    long input = usage().ru_inblock;
    if (pace->span_hints > 0 && (input != pace->span_input || pace->span_long_stalls > 1))
        pace->futile_spans = 0;
    else
        pace_doze(pace);
    begin_span(pace, input);
}

Hint pace_on_block(Pace *pace, bool hinted, bool in_run, int distance) {
    pace->span_hints += hinted;
    pace->span_scattered += hinted && !in_run;
    if (pace->state == AWAKE && ++pace->span_blocks == SPAN_BLOCKS)
        judge_span(pace);
    if (!hinted)
        return (Hint){0};
    pace->unsettled++;
    pace->pass_hinted++;
    pace->counts.hinted++;
    pace->counts.distance_sum += distance;
    pace->counts.in_flight_sum += ++pace->in_flight;
    return (Hint){clock_ns(), pace->in_flight};
}

void pace_on_arrival(Pace *pace, Hint *hint) {
    pace->in_flight -= hint->in_flight > 0;
    hint->in_flight = 0;
}

void pace_settle(Pace *pace, Hint *hint, bool used) {
    if (!hint->at_ns)
        return;
    pace_on_arrival(pace, hint);
    hint->at_ns = 0;
    pace->unsettled--;
    pace->pass_used += used;
    pace->counts.used += used;
}

void pace_on_rescan(Pace *pace, bool finished) {
    if (!finished || pace->pass_expected >= 0)
        pace->pass_expected = pace->pass_used;
    pace->pass_hinted = pace->pass_used = 0;
}
