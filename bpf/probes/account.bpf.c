// The functions of account.h. They run only for timed requests.
#include "account.h"
#include "histogram.h"

// How long a thread has been ready to run without a CPU, over its life.
static __always_inline __u64 run_delay_of(struct task_struct *task) {
    __u64 delay =
        bpf_core_field_exists(task->sched_info.run_delay) ? task->sched_info.run_delay : 0;
    barrier_var(delay); // old verifiers refuse a load that is shared with one from a map
    return delay;
}

static __always_inline struct tracked *being_issued(struct ring *ring) {
    struct tracked *request = ring->issuing ? element(&rt_tracked, ring->last) : NULL;
    bool is_ours = request && request->kind == TRACKED_REQUEST && request->ring_id == ring->id;
    return is_ours && request->key & HELD && request->batch == (__u32)ring->calls ? request : NULL;
}

__noinline int note_step(struct ring *ring, int got_room) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct tracked *request = ring ? being_issued(ring) : NULL;
    if (!request || ring->thread.tid != task->pid)
        return 0;
    struct thread *thread = &ring->thread;
    __u64 now = bpf_ktime_get_ns(), delay = run_delay_of(task);
    if (task->nvcsw != thread->step_sleeps) {
        __u64 asleep = elapsed(thread->step_ns + delay - thread->step_delay, now);
        struct flow *flow = &ring->flows[request->flow % FLOWS];
        add(flow->blocked_ns, asleep * request->weight);
        if (got_room)
            add(flow->queue_full_ns, asleep * request->weight);
    }
    thread->step_ns = request->issued_ns = now;
    thread->step_sleeps = task->nvcsw;
    thread->step_delay = delay;
    return 0;
}

__noinline int end_inline_attempt(struct ring *ring) {
    if (!ring)
        return 0;
    note_step(ring, false);
    struct tracked *request = being_issued(ring);
    if (request)
        request->returned_ns = request->issued_ns;
    ring->issuing = false;
    return 0;
}

__noinline int open_account(struct ring *ring, struct tracked *request, __u64 now) {
    if (!ring || !request)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = &ring->thread;
    __u64 runtime = task->se.sum_exec_runtime, delay = run_delay_of(task);
    if (thread->tid == task->pid) {
        thread->span_ns += elapsed(ring->last_timed_ns, now);
        thread->running_ns += elapsed(thread->runtime, runtime);
        thread->runnable_ns += elapsed(thread->run_delay, delay);
    }
    thread->tid = request->tid = task->pid;
    thread->cpu = bpf_get_smp_processor_id();
    thread->runtime = runtime;
    thread->run_delay = thread->step_delay = request->run_delay = delay;
    thread->step_sleeps = task->nvcsw;
    thread->step_ns = ring->last_timed_ns = request->begun_ns = now;
    request->started_ns = request->issued_ns = request->returned_ns = 0;
    request->bio_ns = request->device_ns = request->served_ns = 0;
    ring->issuing = true;
    return 0;
}

struct life {
    __u64 so_far_ns;
    __u64 end_ns;
    __u64 weight;
};

// Gives a part the time up to `until_ns` that no earlier part has.
__noinline int spend(__u64 *part, struct life *life, __u64 until_ns) {
    if (!part || !life)
        return 0;
    until_ns = at_most(until_ns, life->end_ns);
    if (until_ns > life->so_far_ns) {
        add(*part, (until_ns - life->so_far_ns) * life->weight);
        life->so_far_ns = until_ns;
    }
    return 0;
}

// With no room, the latest completion that is watched stands for this one too.
__noinline int watch_posted(struct ring *ring, struct tracked *request, __u64 now, __u64 delay) {
    if (!ring || !request)
        return 0;
    __u32 tail = ring->posted_tail;
    if (tail - ring->posted_head >= POSTED) {
        struct posted *latest = &ring->posted[(tail - 1) % POSTED];
        latest->weight = at_most(latest->weight + request->weight, 0xffff);
        return 0;
    }
    __u32 position = peek(((struct io_ring_ctx *)ring->key.ctx)->cached_cq_tail);
    ring->posted[tail % POSTED] =
        (struct posted){position, request->weight, request->flow, now, delay};
    __sync_lock_test_and_set(&ring->posted_tail, tail + 1);
    return 0;
}

__noinline int close_account(struct ring *ring, struct tracked *request, __u64 now, int at_once) {
    if (!ring || !request)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 *parts = ring->flows[request->flow % FLOWS].parts;
    struct life life = {request->begun_ns, now, request->weight};
    bool needs_device = request->direct || request->missed;
    __u64 *last = &parts[needs_device ? PART_DEVICE : PART_RUNNING];
    if (at_once) {
        last = &parts[PART_SUBMIT];
    } else {
        spend(&parts[PART_SUBMIT], &life, request->issued_ns);
        if (request->queued_ns)
            spend(&parts[PART_WORKER], &life, request->started_ns ?: request->bio_ns);
        // A throttle queues bios from a thread of its own, where they name a file and no request.
        if (needs_device && !request->bio_ns)
            spend(&parts[PART_THROTTLED], &life, ring->released_ns);
        spend(&parts[PART_RUNNING], &life, request->bio_ns);
        if (request->served_ns) {
            spend(&parts[PART_QUEUED], &life, request->device_ns);
            spend(&parts[PART_DEVICE], &life, request->served_ns);
            last = &parts[PART_REAP];
        }
    }
    // Only its submitter can post most completions, and must have a CPU to do so.
    __u64 delay = request->tid == task->pid ? run_delay_of(task) : request->run_delay;
    if (request->served_ns || !needs_device || at_once)
        spend(&parts[PART_CPU], &life, life.so_far_ns + elapsed(request->run_delay, delay));
    spend(last, &life, now);
    return watch_posted(ring, request, now, delay);
}

// The program read this completion between the last submission that found it unread and now. It
// may have gone on to sleep, so that gap counts for no more than the time before it.
__noinline int count_unread(struct ring *ring, struct posted *posted, __u64 now, __u64 delay) {
    if (!ring || !posted || ring->looked_ns <= posted->at_ns)
        return 0;
    __u64 certain = ring->looked_ns - posted->at_ns, gap = elapsed(ring->looked_ns, now);
    __u64 unread = certain + at_most(gap, certain);
    __u64 for_cpu =
        at_most(elapsed(posted->run_delay, gap > certain ? ring->looked_delay : delay), unread);
    __u64 *parts = ring->flows[posted->flow % FLOWS].parts;
    add(parts[PART_CPU], for_cpu * posted->weight);
    add(parts[PART_REAP], (unread - for_cpu) * posted->weight);
    return 0;
}

__noinline int note_reading(struct ring *ring, __u32 head) {
    if (!ring)
        return 0;
    __u64 now = bpf_ktime_get_ns(), delay = run_delay_of(bpf_get_current_task_btf());
    __u32 tail = peek(((struct io_ring_ctx *)ring->key.ctx)->cached_cq_tail);
    for (int step = 0; step < POSTED && ring->posted_head != ring->posted_tail; step++) {
        struct posted *posted = &ring->posted[ring->posted_head % POSTED];
        // Not merely ahead of the head: a new ring may have come to lie at this one's address.
        if (posted->position - head - 1 < tail - head)
            break;
        count_unread(ring, posted, now, delay);
        ring->posted_head++;
    }
    ring->looked_ns = now;
    ring->looked_delay = delay;
    return 0;
}
