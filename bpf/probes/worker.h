// What the probes can see of io-wq: the request that a worker is running, and a pool's size.
#pragma once

#include "table.h"

// Copies the size and cap of a thread's pool to its ring. True if work is waiting in the half
// that is named, and that can grow no further.
int survey_pool(struct ring *ring, __u64 pool_address, int unbounded);

static __always_inline __u64 request_of_work(__u64 work) {
    return work - bpf_core_field_offset(struct io_kiocb, work);
}

// The address of the request that this task is running as a worker, or 0.
static __always_inline __u64 work_in_hand(struct task_struct *task) {
    if (!(task->flags & PF_IO_WORKER))
        return 0;
    struct io_worker *worker = task->worker_private;
    __u64 work = worker ? (__u64)peek(worker->cur_work) : 0;
    return work ? request_of_work(work) : 0;
}

static __always_inline bool awaits_start(const struct tracked *request) {
    return request && request->weight && !request->started_ns;
}

// The request that this task is running as a worker, for which this is a sign of life. The first
// sign marks its start, but only if every sign has been attached since the hand-over.
static __always_inline struct tracked *note_sign(struct task_struct *task, __u32 *index) {
    __u64 address = work_in_hand(task);
    struct tracked *request = address ? find_live(address, TRACKED_REQUEST, index) : NULL;
    struct host *host = awaits_start(request) ? element(&rt_host, 0) : NULL;
    if (host && request->watch && request->watch == host->watch)
        request->started_ns = bpf_ktime_get_ns();
    return request;
}
