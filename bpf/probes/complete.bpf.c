// Hooks: io_uring_complete, and the two ways in which a request ends without that event,
// io_uring_cqe_overflow and io_uring_fail_link. Records bytes, cache hits and timings.
#include "describe.h"
#include "request.h"
#include "worker.h"

#define MAX_BATCH 65536

static __always_inline void report_outlier(const struct tracked *request, __s64 result, __u64 now) {
    struct outlier *outlier = bpf_ringbuf_reserve(&rt_outliers, sizeof *outlier, 0);
    if (!outlier) {
        count_lost();
        return;
    }
    outlier->request = *request;
    outlier->ended_ns = now;
    outlier->result = result;
    bpf_ringbuf_submit(outlier, BPF_RB_NO_WAKEUP);
}

__noinline int record_weighted(struct histogram *histogram, __u64 value, __u64 weight) {
    if (histogram)
        record(histogram, value, weight);
    return 0;
}

// Splits a timed request's life into waiting for a worker, being served and waiting to be reaped.
__noinline int record_stages(struct flow *flow, struct tracked *request, __u64 now) {
    struct host *host = element(&rt_host, 0);
    if (!host || !flow || !request)
        return 0;
    __u64 weight = request->weight, start = request->begun_ns;
    if (request->queued_ns) {
        record_weighted(&host->handover, elapsed(request->queued_ns, now), weight);
        start = request->started_ns;
        if (start) {
            __u64 dispatch = elapsed(request->queued_ns, start);
            record_weighted(&host->dispatch, dispatch, weight);
            add_sample(&flow->dispatch, dispatch, weight);
        }
    }
    if (request->served_ns) {
        __u64 reap = elapsed(request->served_ns, now);
        record_weighted(&host->reap, reap, weight);
        add_sample(&flow->reap, reap, weight);
        if (start)
            record_weighted(&host->device_service, elapsed(start, request->served_ns), weight);
    }
    return 0;
}

__noinline int record_timings(struct ring *ring, struct tracked *request, __s64 result,
                              int at_once) {
    __u64 now = bpf_ktime_get_ns();
    if (!ring || !request)
        return 0;
    struct host *host = element(&rt_host, 0);
    struct shard *shard = shard_of(request);
    struct shapes *shapes = shapes_of(request->ring);
    if (!host || !shard || !shapes)
        return 0;
    __u64 weight = request->weight, latency = elapsed(request->begun_ns, now);
    struct flow *flow = &ring->flows[request->flow % FLOWS];
    struct shapes *operation =
        &host->operations[request->flow == FLOW_APART][at_most(request->opcode, OPCODES - 1)];
    add_sample(&flow->latency, latency, weight);
    record_weighted(&operation->latency, latency, weight);
    record_weighted(&operation->depth, request->depth, weight);
    if (request->flow == FLOW_APART)
        return 0;

    record_weighted(&shapes->latency, latency, weight);
    record_stages(flow, request, now);
    close_account(ring, request, now, at_once);
    if (config.slow_ns && latency >= config.slow_ns)
        report_outlier(request, result, now);
    if (result < 0 || !moves_data(request))
        return 0;
    record_weighted(&operation->size, result, weight);
    add_sample(&cell_of(shard, request, log2_of(result, sizeof(__u32)))->latency, latency, weight);
    if (at_once && !request->direct && !request->missed && request->returned_ns) {
        __u64 service = elapsed(request->begun_ns, request->returned_ns);
        record_weighted(&host->inline_service, service, weight);
        add_sample(&flow->inline_service, service, weight);
        add(flow->inline_bytes, result * weight);
    }
    return 0;
}

// Takes back what count_skipped assumed. The size histogram and the table keep the size asked for.
__noinline int correct_skipped(struct ring *ring, struct tracked *request, __s64 result) {
    struct shard *shard = request ? shard_of(request) : NULL;
    if (!ring || !shard)
        return 0;
    struct flow *flow = &ring->flows[request->flow % FLOWS];
    struct operation *operation = operation_of(shard, request);
    if (result < 0) {
        add(flow->errors, 1);
        add(operation->errors, 1);
        result = 0;
    }
    if (moves_data(request)) {
        add(flow->bytes, result - request->length);
        add(operation->bytes, result - request->length);
        struct file_record *file = file_at(request->file);
        if (file)
            add(file->bytes, result - request->length);
    }
    return 0;
}

__noinline int record_failure(struct ring *ring, struct tracked *request, __u64 address,
                              __s64 result) {
    if (!ring || !request)
        return 0;
    struct failure_key key = {-result, request->opcode, request->flow == FLOW_APART};
    struct failure *failure = bpf_map_lookup_elem(&rt_failures, &key);
    if (!failure) {
        struct failure blank = {};
        bpf_map_update_elem(&rt_failures, &key, &blank, BPF_NOEXIST);
        failure = bpf_map_lookup_elem(&rt_failures, &key);
    }
    if (!failure) {
        count_lost();
        return 0;
    }
    failure->pid = ring->pid;
    __builtin_memcpy(failure->name, ring->name, sizeof failure->name);
    failure->direct = request->direct && !is_command(request->opcode);
    struct file_record *file = failure->direct ? file_at(request->file) : NULL;
    if (file) {
        struct io_rw *rw = (void *)address;
        failure->offset = peek(rw->kiocb.ki_pos);
        failure->length = peek(rw->len);
        failure->device = file->device;
    }
    add(failure->count, 1);
    return 0;
}

// The program counts a request that it had to wait for as in flight until it reads the completion.
static __always_inline void extend_run(struct ring *ring, struct io_ring_ctx *ctx) {
    __u32 tail = peek(ctx->cached_cq_tail);
    ring->run_length = tail == ring->run_end + 1 ? at_most(ring->run_length + 1, MAX_BATCH) : 1;
    ring->run_end = tail;
}

static __always_inline void finish(__u64 ctx, __u64 address, __s64 result) {
    __u32 index;
    struct tracked *request = address ? find_live(address, TRACKED_REQUEST, &index) : NULL;
    struct ring *ring = request ? ring_of(request) : NULL;
    if (!ring || ring->key.ctx != ctx)
        return;
    // An NVMe command gives 0 when it has moved everything, and else the device's status.
    if (request->direct && is_command(request->opcode) && result >= 0)
        result = result ? -EIO : (__s64)request->length;
    if (result < 0)
        record_failure(ring, request, address, result);
    if (request->key & LOOSE) {
        correct_skipped(ring, request, result);
        release(request, address);
        return;
    }
    // Inside its own submit call, a completion belongs to a request that was served on the spot.
    bool in_call = taken_in_call((void *)ctx);
    if (ring->issuing && in_call && request->path == PATH_INLINE)
        end_inline_attempt(ring);

    bool plain = request->path == PATH_INLINE && !request->chained;
    bool at_once = plain && in_call && request->batch == (__u32)ring->calls;
    if (!at_once && request->flow != FLOW_APART)
        extend_run(ring, (void *)ctx);
    // In its own submit call a completion has both of the ring's locks, and every other writer of
    // these counters needs one of them.
    bool alone = at_once && request->ring < OWN_SHARDS;
    if (request->flow == FLOW_READ && !request->direct && result > 0) {
        struct flow *reads = &ring->flows[FLOW_READ];
        if (plain && !at_once)
            request->missed = true;
        if (request->missed)
            add(reads->cache_misses, 1);
        else if (plain || request->watch) // else a wait for a page could have gone unseen
            raise(alone, reads->cache_hits, 1);
    }
    if (request->weight)
        record_timings(ring, request, result, at_once);
    if (alone)
        count_completed(ring, request, result, true);
    else
        count_completed(ring, request, result, false);
    release(request, address);
}

// One copy for the rare ways to end. The common one has its own, which saves it a call.
__noinline int finish_rarely(__u64 ctx, __u64 address, __s64 result) {
    finish(ctx, address, result);
    return 0;
}

SEC("tp_btf/io_uring_complete")
int BPF_PROG(rt_complete, struct io_ring_ctx *context, void *req, struct io_uring_cqe *cqe) {
    finish(address_of(context), address_of(req), cqe->res);
    return 0;
}

// The event's arguments up to 6.12.
SEC("tp_btf/io_uring_complete")
int BPF_PROG(rt_complete_old, void *context, void *req, __u64 user_data, int result) {
    finish(address_of(context), address_of(req), result);
    return 0;
}

// The rest of a failed chain may be cancelled without a completion.
SEC("tp_btf/io_uring_fail_link")
int BPF_PROG(rt_fail_link, struct io_kiocb *req, struct io_kiocb *link) {
    if (link->flags & REQ_F_CQE_SKIP)
        finish_rarely(address_of(link->ctx), address_of(link), -ECANCELED);
    return 0;
}

struct batch_walk {
    __u64 ctx;
    __u64 node;
};

static __always_inline __u64 request_of_node(__u64 node) {
    return node - bpf_core_field_offset(struct io_kiocb, comp_list);
}

static __always_inline void finish_in_place(__u64 ctx, __u64 address) {
    finish_rarely(ctx, address, peek(((struct io_kiocb *)address)->cqe.res));
}

static long finish_batched(__u32 step, struct batch_walk *walk) {
    if (!walk->node)
        return 1;
    __u64 address = request_of_node(walk->node);
    if (!(peek(((struct io_kiocb *)address)->flags) & REQ_F_CQE_SKIP))
        finish_in_place(walk->ctx, address);
    walk->node = word_at((void *)walk->node);
    return 0;
}

// This event names no request. But completions are posted from the ring's list of finished
// requests, so the first overflow of a batch settles the whole list. A worker may post its own.
SEC("tp_btf/io_uring_cqe_overflow")
int BPF_PROG(rt_overflow, void *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct io_ring_ctx *ring_ctx = context;
    struct ring_key key = {address_of(context), task->tgid};
    __u32 *known = bpf_map_lookup_elem(&rt_ring_index, &key);
    struct ring *ring = known ? element(&rt_rings, *known) : NULL;
    if (!ring)
        return 0;
    add(ring->overflows, 1);

    __u64 own = work_in_hand(task);
    if (own) {
        finish_in_place(key.ctx, own);
        return 0;
    }
    struct batch_walk walk = {key.ctx, (__u64)peek(ring_ctx->submit_state.compl_reqs.first)};
    // The list is settled if its end is: this saves a walk for each of its later overflows.
    __u64 last = request_of_node((__u64)peek(ring_ctx->submit_state.compl_reqs.last));
    __u32 index;
    if (walk.node && find_live(last, TRACKED_REQUEST, &index))
        bpf_loop(MAX_BATCH, finish_batched, &walk, 0);
    return 0;
}
