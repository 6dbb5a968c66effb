// Hooks: io_uring_submit_req (io_uring_submit_sqe before 6.4), and io_uring_req_failed for a
// request that is rejected before that. Finds the request's ring, tells file I/O from the rest,
// records the depth, and decides whether to time it.
//
// The kernel holds the ring's submission lock here, so fields that only this file writes need no
// atomic operations.
#include "describe.h"
#include "request.h"
#include "target.h"
#include "worker.h"

// A ring times about one request in this long, and never fewer than about 1 in MAX_PERIOD.
#define TIMING_GAP_NS 200000
#define MAX_PERIOD 128
// A throttle makes a few requests wait very long, so for this long after one, all are timed.
#define THROTTLED_NS 1000000000
#define FILE_TAG_BITS 7
// The loader is asked to recycle records each time that this many rings have been found.
#define RINGS_TO_A_SWEEP 128

// The index of the current process's record for this ring, made if need be; 0 if none is left.
__noinline int discover_ring(__u64 ctx_address) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct ring_key key = {ctx_address, task->tgid};
    __u32 *known = bpf_map_lookup_elem(&rt_ring_index, &key);
    if (known)
        return *known;

    struct host *host = element(&rt_host, 0);
    __u32 index = 0;
    if (!host)
        return 0;
    if (bpf_map_pop_elem(&rt_free_rings, &index)) {
        if (host->rings_used >= RINGS)
            return 0;
        index = __sync_fetch_and_add(&host->rings_used, 1) + 1;
    }
    struct ring *ring = element(&rt_rings, index);
    if (!ring)
        return 0;
    ring->key = key;
    ring->pid = visible_pid(task);
    ring->period = 1;
    BPF_CORE_READ_INTO(&ring->name, task, group_leader, comm);
    __u64 *running = element(&rt_running, ring->pid / 64);
    if (running)
        __sync_fetch_and_or(running, 1ULL << ring->pid % 64);
    __u32 id = __sync_fetch_and_add(&host->ring_ids, 1) + 1;
    __sync_lock_test_and_set(&ring->id, id);
    if (id % RINGS_TO_A_SWEEP == 0)
        ring_bell();
    return bpf_map_update_elem(&rt_ring_index, &key, &index, BPF_ANY) ? 0 : index;
}

// The kernel has not looked the descriptor up yet, so this does.
static __always_inline struct file *file_of(struct io_kiocb *req, struct task_struct *task) {
    __u32 fd = req->cqe.fd;
    if (!(req->flags & REQ_F_FIXED_FILE)) {
        struct fdtable *table = task->files->fdt;
        return fd < table->max_fds ? (void *)word_at((__u64 *)address_of(table->fd) + fd) : NULL;
    }
    struct io_ring_ctx *ctx = req->ctx;
    struct io_ring_ctx___flat *flat = (void *)ctx;
    __u64 tagged = 0;
    if (bpf_core_field_exists(flat->nr_user_files)) {
        if (fd < flat->nr_user_files)
            tagged = word_at((__u64 *)address_of(flat->file_table.files) + fd);
    } else if (fd < ctx->file_table.data.nr) {
        struct io_rsrc_node *node =
            (void *)word_at((__u64 *)address_of(ctx->file_table.data.nodes) + fd);
        tagged = node ? peek(node->file_ptr) : 0;
    }
    return (void *)(tagged & ~FILE_TAG_BITS);
}

static __always_inline bool is_upkeep(__u8 opcode) {
    return opcode == OP_FSYNC || opcode == OP_SYNC_FILE_RANGE || opcode == OP_FALLOCATE ||
           opcode == OP_FADVISE || opcode == OP_FTRUNCATE;
}

// Finds whether a request of this flow is file I/O, and on which file.
static __always_inline void look_up(struct tracked *request, struct io_kiocb *req,
                                    struct task_struct *task, __u32 flow, bool timed) {
    struct file *file = file_of(req, task);
    if (!file)
        return;
    struct inode *inode = peek(file->f_inode);
    __u32 type = peek(inode->i_mode) & S_IFMT;
    bool passes_through = is_command(req->opcode);
    if (passes_through ? type == S_IFCHR : type == S_IFREG || type == S_IFBLK || type == S_IFDIR) {
        request->flow = flow;
        request->direct = passes_through || (flow != FLOW_UPKEEP && peek(file->f_flags) & O_DIRECT);
        request->file = mark_file(file, inode, type);
        struct file_record *record = timed ? file_at(request->file) : NULL;
        if (record && !peek(inode->i_nlink))
            record->deleted = true;
    }
}

// A batch mostly reads or writes one descriptor, which is then looked up once. Any other request,
// such as a close, ends the run.
static __always_inline void classify(struct ring *ring, struct tracked *request,
                                     struct io_kiocb *req, struct task_struct *task) {
    struct previous *previous = &ring->previous;
    __u64 asked = (__u64)req->cqe.fd << 32 | req->opcode << 8 | (req->flags & REQ_F_FIXED_FILE) | 2;
    bool forced = (req->flags & (REQ_F_FORCE_ASYNC | REQ_F_IO_DRAIN)) == REQ_F_FORCE_ASYNC;
    request->path = forced ? PATH_FORCED : PATH_INLINE;
    request->opcode = req->opcode;
    if (asked == previous->asked && ring->countdown) {
        request->flow = previous->flow;
        request->direct = previous->direct;
        request->file = previous->file;
        return;
    }
    request->flow = FLOW_APART;
    request->direct = false;
    __u32 flow = read_write_flow(req->opcode);
    previous->asked = flow == FLOW_APART ? 0 : asked;
    if (is_command(req->opcode))
        flow = describe_command(request, address_of(req));
    if (flow == FLOW_APART) {
        // The kernel sets the bit by itself on other operations, as it does on drained requests.
        request->path = PATH_INLINE;
        if (!is_upkeep(req->opcode))
            return;
        flow = FLOW_UPKEEP;
    }
    look_up(request, req, task, flow, !ring->countdown);
    previous->flow = request->flow;
    previous->direct = request->direct;
    previous->file = request->file;
}

// A request that skips its completion is silent unless it fails, and a short read or write counts
// as a failure. So it is counted as done in full now, and corrected if it does fail.
__noinline int count_skipped(struct ring *ring, struct tracked *request) {
    if (ring && request)
        count_completed(ring, request, request->length, false);
    return 0;
}

// Times this request, and picks the next one to time from the pace of the ring. The gap is
// dithered so that it cannot lock on to one place in a batch.
__noinline int start_timing(struct ring *ring, struct tracked *request, __u64 ctx_address) {
    if (!ring || !request)
        return 0;
    struct io_ring_ctx *ctx = (void *)ctx_address;
    struct task_struct *task = bpf_get_current_task_btf();
    survey_pool(ring, address_of(task->io_uring->io_wq), false);
    ring->setup_flags = peek(ctx->flags);
    ring->sq_entries = peek(ctx->sq_entries);
    ring->cq_entries = peek(ctx->cq_entries);
    ring->timed++;

    __u64 period = ring->period;
    ring->backlog.count += period;
    ring->backlog.total +=
        period *
        at_most(peek(ctx->cached_cq_tail) - peek(peek(ctx->rings)->cq.head), ring->cq_entries);
    struct file_record *file = request->flow != FLOW_APART ? file_at(request->file) : NULL;
    if (file) {
        file->ring = request->ring;
        file->ring_id = request->ring_id;
        file->io_cgroup = io_cgroup_of(task);
    }
    struct host *host = element(&rt_host, 0);
    if (host && host->allowance) {
        __u64 seen = __sync_fetch_and_add(&host->seen, period);
        if (seen < host->allowance && seen + period >= host->allowance)
            ring_bell();
    }
    __u64 dither = bpf_get_prandom_u32();
    __u64 now = bpf_ktime_get_ns();
    if (!config.slow_ns) {
        __u64 wanted = period * TIMING_GAP_NS / (elapsed(ring->last_timed_ns, now) + 1);
        wanted = at_most(wanted, at_most(2 * period, MAX_PERIOD));
        if (ring->released_ns && elapsed(ring->released_ns, now) < THROTTLED_NS)
            wanted = 1;
        ring->period = wanted > 1 ? wanted - wanted / 4 + dither % (wanted / 2 + 1) : 1;
        ring->countdown = ring->period - 1;
    }
    request->weight = period;
    return open_account(ring, request, now);
}

// How many of the ring's latest awaited file completions the program has yet to read.
static __always_inline __u64 unread(struct ring *ring, struct io_ring_ctx *ctx) {
    __u32 head = ctx->rings->cq.head, ahead = ring->run_end - head;
    return ahead > ctx->cached_cq_tail - head ? 0 : at_most(ahead, ring->run_length);
}

// The last request at this address ended unseen.
__noinline int write_off(struct tracked *request) {
    struct ring *ring = request && request->kind == TRACKED_REQUEST ? ring_of(request) : NULL;
    if (ring)
        add(ring->flows[request->flow % FLOWS].completed, 1);
    count_lost();
    return 0;
}

// The slot remembers the ring of the last request at this address, which is nearly always right.
static __always_inline struct ring *ring_for(struct tracked *request, __u64 ctx,
                                             struct task_struct *task) {
    struct ring *ring = ring_of(request);
    if (ring && ring->key.ctx == ctx && ring->key.tgid == task->tgid && !ring->closed)
        return ring;
    __u32 index = discover_ring(ctx);
    ring = index ? element(&rt_rings, index) : NULL;
    if (ring) {
        request->ring = index;
        request->ring_id = ring->id;
    }
    return ring;
}

// The current task, for less than the helper's call costs.
static __always_inline struct task_struct *submitter_of(struct io_kiocb *req) {
    struct io_kiocb___task *old = (void *)req;
    return bpf_core_field_exists(old->task) ? old->task : req->tctx->task;
}

// `rejected` is the entry of a request that will fail at once, or null.
static __always_inline int submit(struct io_kiocb *req, const struct io_uring_sqe *rejected) {
    struct task_struct *task = submitter_of(req);
    if (!is_target(task))
        return 0;

    __u64 address = address_of(req), was;
    __u32 index;
    struct tracked *request = hold(address, &index, &was);
    if (!request) {
        count_lost();
        return 0;
    }
    // Old kernels can reject a linked request after its submit event.
    if (was == HELD && rejected)
        return 0;
    if (was == HELD)
        write_off(request);
    struct io_ring_ctx *context = req->ctx;
    struct ring *ring = ring_for(request, address_of(context), task);
    __u32 record = request->ring;
    struct shapes *shapes = ring ? shapes_of(record) ?: new_entry(&rt_more_shapes, &record) : NULL;
    if (!ring || !shapes) {
        release(request, address);
        count_lost();
        return 0;
    }
    if (context->cached_sq_head - context->rings->sq.head == 1) {
        ring->calls++;
        ring->previous.asked = 0;
    }
    if (ring->issuing)
        end_inline_attempt(ring);
    if (ring->posted_head != ring->posted_tail)
        note_reading(ring, context->rings->cq.head);
    ring->last = index;

    if (rejected) {
        request->opcode = rejected->opcode;
        request->path = PATH_INLINE;
        request->flow = FLOW_APART;
        request->direct = false;
    } else {
        classify(ring, request, req, task);
    }
    request->kind = TRACKED_REQUEST;
    request->batch = ring->calls;
    request->chained =
        req->flags & (REQ_F_LINKS | REQ_F_IO_DRAIN) || address_of(context->submit_state.link.head);
    request->missed = false;
    request->watch = 0;
    request->weight = 0;
    request->queued_ns = 0;

    struct flow *flow = &ring->flows[request->flow % FLOWS];
    flow->submitted++;
    flow->direct += request->direct;
    flow->forced += request->path; // so far it is inline (0) or forced (1)
    bool apart = request->flow == FLOW_APART;
    __u64 depth = apart ? flow->submitted - flow->completed
                        : file_requests_in_flight(ring) + unread(ring, context);
    flow->depth_sum += depth;
    request->depth = depth = at_most(depth, 0xffff);
    __u32 depth_log = log2_of(depth, sizeof request->depth);
    request->depth_class = depth_log;
    if (!apart)
        record_at(true, &shapes->depth, depth, depth_log, 1);

    bool skips = !rejected && req->flags & REQ_F_CQE_SKIP;
    if (skips || (config.slow_ns && !rejected))
        describe(request, address);
    if (skips) {
        count_skipped(ring, request);
        request->key = address | LOOSE;
    } else if (ring->countdown) {
        ring->countdown--;
    } else {
        start_timing(ring, request, address_of(context));
    }
    return 0;
}

SEC("tp_btf/io_uring_submit_req")
int BPF_PROG(rt_submit, struct io_kiocb *req) {
    return submit(req, NULL);
}

SEC("tp_btf/io_uring_req_failed")
int BPF_PROG(rt_rejected, const struct io_uring_sqe *sqe, struct io_kiocb *req) {
    return sqe ? submit(req, sqe) : 0;
}
