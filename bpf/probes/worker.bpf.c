// Hooks: io_uring_queue_async_work, for the hand-over to a worker, and whatever shows that the
// worker has started: fentry on io_wq_submit_work where the host allows it, or else the first
// tracepoint that fires inside the worker (here, or block_bio_queue in block.bpf.c).
#include "request.h"
#include "worker.h"

struct half {
    __u32 live;
    __u32 cap;
    bool waiting;
};

#define READ_HALF(pool, acct)                                                                      \
    (struct half) {                                                                                \
        peek(pool->acct.nr_workers), peek(pool->acct.max_workers),                                 \
            peek(pool->acct.work_list.first) != NULL                                               \
    }

// A pool has a bounded half (0) and an unbounded one (1).
static __always_inline struct half read_half(struct io_wq *pool, bool unbounded) {
    if (bpf_core_field_exists(pool->acct))
        return unbounded ? READ_HALF(pool, acct[1]) : READ_HALF(pool, acct[0]);
    struct io_wqe *node =
        (void *)word_at((void *)pool + bpf_core_field_offset(struct io_wq___numa, wqes) +
                        bpf_get_numa_node_id() * sizeof(void *));
    return unbounded ? READ_HALF(node, acct[1]) : READ_HALF(node, acct[0]);
}

static __always_inline bool survey_half(struct ring *ring, struct io_wq *pool, bool unbounded) {
    struct half now = read_half(pool, unbounded);
    struct pool_half *half = &ring->halves[unbounded];
    half->live = now.live;
    half->cap = now.cap;
    if (now.live > half->peak)
        half->peak = now.live;
    return now.waiting && now.live >= now.cap;
}

__noinline int survey_pool(struct ring *ring, __u64 pool_address, int unbounded) {
    if (!ring || !pool_address)
        return false;
    ring->pool = pool_address;
    bool bounded_is_full = survey_half(ring, (void *)pool_address, false);
    bool unbounded_is_full = survey_half(ring, (void *)pool_address, true);
    return unbounded ? unbounded_is_full : bounded_is_full;
}

// The signs below are attached only while requests are being handed over.
static __always_inline void ask_for_signs(struct tracked *request) {
    struct host *host = element(&rt_host, 0);
    if (!host)
        return;
    request->watch = host->watch;
    if (!host->handed_over) {
        host->handed_over = true;
        ring_bell();
    }
}

// `hashed` work runs one request at a time for each file.
SEC("tp_btf/io_uring_queue_async_work")
int BPF_PROG(rt_hand_over, struct io_kiocb *req, bool hashed) {
    __u32 index;
    struct tracked *request = find_live(address_of(req), TRACKED_REQUEST, &index);
    struct ring *ring = request ? ring_of(request) : NULL;
    if (!ring || ring->key.ctx != address_of(req->ctx) || request->queued_ns)
        return 0;
    struct flow *flow = &ring->flows[request->flow % FLOWS];
    if (request->path == PATH_INLINE) {
        request->path = PATH_FALLBACK;
        add(flow->fallback, 1);
        // A direct request that has queued a bio comes back only from a device with no room.
        if (request->direct && request->missed)
            add(flow->turned_back, 1);
    }
    struct shard *shard = shard_of(request);
    if (shard)
        add(operation_of(shard, request)->handed_over, 1);
    if (hashed)
        add(flow->serialized, 1);
    if (request->flow != FLOW_APART)
        ask_for_signs(request);
    if (!request->weight) {
        request->queued_ns = 1; // any value marks it, as this event can repeat
        return 0;
    }
    // The flags follow the list node; their type changed in 6.11, their place never.
    __u64 flags = word_at((void *)address_of(req) + bpf_core_field_offset(struct io_kiocb, work) +
                          sizeof(void *));
    struct task_struct *task = bpf_get_current_task_btf();
    bool full = survey_pool(ring, address_of(task->io_uring->io_wq), flags & IO_WQ_WORK_UNBOUND);
    add_sample(&flow->at_cap, full && !hashed, request->weight);
    if (ring->last == index && taken_in_call((void *)ring->key.ctx))
        end_inline_attempt(ring);
    request->bio_ns = request->served_ns = 0;
    request->queued_ns = bpf_ktime_get_ns();
    return 0;
}

SEC("fentry/io_wq_submit_work")
int BPF_PROG(rt_work_begins, struct io_wq_work *work) {
    __u32 index;
    struct tracked *request = find_live(request_of_work(address_of(work)), TRACKED_REQUEST, &index);
    if (awaits_start(request))
        request->started_ns = bpf_ktime_get_ns();
    return 0;
}

// One for each tracepoint that comes early in a read, a write or an fsync. They fire for the whole
// host, and leave at once in any task but a worker.
#define WORKER_SIGN(name, tracepoint)                                                              \
    SEC("tp_btf/" #tracepoint)                                                                     \
    int name(void *ctx) {                                                                          \
        __u32 index;                                                                               \
        note_sign(bpf_get_current_task_btf(), &index);                                             \
        return 0;                                                                                  \
    }

WORKER_SIGN(rt_cached_read, mm_filemap_get_pages)
WORKER_SIGN(rt_ext4_write, ext4_da_write_begin)
WORKER_SIGN(rt_ext4_sync, ext4_sync_file_enter)
WORKER_SIGN(rt_iomap, iomap_iter)

// A worker that sleeps with a request in hand has started it. A wait for a page is killable,
// which tells it from a wait for a lock.
SEC("tp_btf/sched_switch")
int BPF_PROG(rt_switch, bool preempted, struct task_struct *previous, struct task_struct *next,
             unsigned int state) {
    if (preempted || !state)
        return 0;
    __u32 index;
    struct tracked *request = note_sign(previous, &index);
    if (request && state & TASK_WAKEKILL)
        request->missed = true;
    return 0;
}
