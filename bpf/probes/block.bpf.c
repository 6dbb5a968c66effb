// Hooks: block_bio_queue, where the current task still says whose I/O this is; block_rq_issue and
// block_rq_complete for ordinary devices; block_bio_complete for those that make no requests (dm,
// md, zram). Records size, depth and latency for every device, and the target's share of it.
#include "histogram.h"
#include "target.h"
#include "worker.h"

static __always_inline bool is_data(__u32 op_and_flags) {
    return (op_and_flags & REQ_OP_MASK) <= REQ_OP_WRITE;
}

static __always_inline struct device *device_of(struct gendisk *disk) {
    __u32 number = disk->major << 20 | disk->first_minor;
    struct device *device = bpf_map_lookup_elem(&rt_devices, &number);
    if (device)
        return device;
    struct device *blank = element(&rt_blank_device, 0);
    if (blank)
        bpf_map_update_elem(&rt_devices, &number, blank, BPF_NOEXIST);
    device = bpf_map_lookup_elem(&rt_devices, &number);
    if (device) {
        BPF_CORE_READ_INTO(&device->name, disk, disk_name);
        device->bio_based = !address_of(disk->queue->mq_ops);
    }
    return device;
}

static __always_inline void begin(struct device *device, struct tracked *io, bool again) {
    if (!again)
        record(&device->shapes.depth, __sync_fetch_and_add(&device->in_flight, 1) + 1, 1);
    io->begun_ns = bpf_ktime_get_ns();
}

// Credits finished I/O to its device, to its ring, and to the request that waits for it.
__noinline int end_block_io(struct device *device, struct tracked *io, int failed) {
    if (!device || !io)
        return 0;
    __u64 now = bpf_ktime_get_ns(), latency = elapsed(io->begun_ns, now), bytes = io->length;
    add(device->in_flight, -1);
    record(&device->shapes.size, bytes, 1);
    record(&device->shapes.latency, latency, 1);
    if (failed)
        add(device->errors, 1);
    if (io->flow == FLOW_WRITE)
        add(device->written_bytes, bytes);
    if (io->owner == OWNER_KERNEL)
        add(device->kernel_bytes, bytes);
    if (io->owner < OWNER_TARGET)
        return 0;
    add(device->target_requests, 1);
    add(device->target_bytes, bytes);
    // Stacked devices show the same I/O at each layer. A ring counts only the top one.
    if (io->owner == OWNER_TARGET_BELOW)
        return 0;

    struct ring *ring = ring_of(io);
    if (!ring)
        ring = element(&rt_rings, 0);
    if (ring) {
        __builtin_memcpy(ring->disk, device->name, sizeof ring->disk);
        struct flow *flow = &ring->flows[io->flow & 1];
        add(flow->block_requests, 1);
        add(flow->block_bytes, bytes);
        add_sample(&flow->device_latency, latency, 1);
    }
    struct tracked *request = element(&rt_tracked, io->request);
    if (request && request->key & HELD && request->begun_ns == io->request_begun_ns)
        request->served_ns = now;
    return 0;
}

// Names the ring, and if it can the request, for which the current task queues a bio.
__noinline int attribute(struct tracked *io) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 index = NOWHERE;
    struct tracked *request = note_sign(task, &index);
    if (!io)
        return 0;
    if (request) {
        io->ring = request->ring;
        io->ring_id = request->ring_id;
    } else {
        struct io_ring_ctx *ctx = task->io_uring->last;
        struct ring_key key = {address_of(ctx), task->tgid};
        __u32 *known = key.ctx ? bpf_map_lookup_elem(&rt_ring_index, &key) : NULL;
        struct ring *ring = known ? element(&rt_rings, *known) : NULL;
        if (!ring)
            return 0;
        io->ring = *known;
        io->ring_id = ring->id;
        bool submitting = ctx->cached_sq_head != ctx->rings->sq.head;
        index = ring->last;
        request = submitting ? element(&rt_tracked, index) : NULL;
        if (!request || request->ring_id != ring->id || request->chained)
            return 0;
    }
    if (request->kind != TRACKED_REQUEST)
        return 0;
    if (request->flow == FLOW_READ && io->flow == FLOW_READ)
        request->missed = true;
    // A buffered write or an fsync goes on working after its bios have ended.
    if (request->weight && (request->flow == FLOW_READ || request->direct)) {
        io->request = index;
        io->request_begun_ns = request->begun_ns;
    }
    return 0;
}

static __always_inline void reset(struct tracked *io, __u32 op_and_flags, __u32 bytes) {
    io->kind = TRACKED_BLOCK;
    io->flow = op_and_flags & REQ_OP_WRITE ? FLOW_WRITE : FLOW_READ;
    io->length = bytes;
    io->ring = io->ring_id = 0;
    io->owner = OWNER_NEIGHBOUR;
    io->request = NOWHERE;
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(rt_bio_queue, struct bio *bio) {
    if (!is_data(bio->bi_opf) || !bio->bi_iter.bi_size)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 address = address_of(bio), was;
    __u32 index;
    struct tracked *io = hold(address, &index, &was);
    if (!io) {
        count_lost();
        return 0;
    }
    bool again = was == HELD && io->kind == TRACKED_BLOCK;
    reset(io, bio->bi_opf, bio->bi_iter.bi_size);
    if (task->flags & PF_KTHREAD) {
        io->owner = OWNER_KERNEL;
    } else if (is_target(task)) {
        // The list is set while a driver passes a bio on to the device below it.
        io->owner = address_of(task->bio_list) ? OWNER_TARGET_BELOW : OWNER_TARGET;
        attribute(io);
    }

    struct gendisk *disk = bio->bi_bdev->bd_disk;
    struct device *device = address_of(disk->queue->mq_ops) ? NULL : device_of(disk);
    if (device)
        begin(device, io, again);
    else
        io->key = address | LOOSE; // kept for the request that it will join
    return 0;
}

SEC("tp_btf/block_bio_complete")
int BPF_PROG(rt_bio_complete, struct request_queue *queue, struct bio *bio) {
    __u32 index;
    struct tracked *io = find_live(address_of(bio), TRACKED_BLOCK, &index);
    if (!io || !(io->key & HELD))
        return 0;
    end_block_io(device_of(queue->disk), io, bio->bi_status);
    release(io, address_of(bio));
    return 0;
}

// A request belongs to whoever queued its first bio. The front of a split bio was never queued,
// but it points to the rest, which was.
static __always_inline void inherit(struct tracked *io, struct bio *bio) {
    __u32 index;
    __u64 address = address_of(bio);
    struct tracked *first = find_live(address, TRACKED_BLOCK, &index);
    struct tracked *source = first ? first : find(address_of(bio->bi_private), &index);
    if (!source || source->kind != TRACKED_BLOCK) {
        io->owner = OWNER_KERNEL;
        return;
    }
    io->owner = source->owner;
    io->ring = source->ring;
    io->ring_id = source->ring_id;
    io->request = source->request;
    io->request_begun_ns = source->request_begun_ns;
    if (first && first->key & LOOSE)
        release(first, address);
}

SEC("tp_btf/block_rq_issue")
int BPF_PROG(rt_rq_issue, struct request *rq) {
    if (!is_data(rq->cmd_flags) || !rq->__data_len)
        return 0;
    __u64 was;
    __u32 index;
    struct device *device = device_of(rq->q->disk);
    struct tracked *io = device ? hold(address_of(rq), &index, &was) : NULL;
    if (!io) {
        count_lost();
        return 0;
    }
    // A requeue repeats the issue, and keeps its owner.
    bool again = was == HELD && io->kind == TRACKED_BLOCK;
    if (!again) {
        reset(io, rq->cmd_flags, rq->__data_len);
        inherit(io, rq->bio);
    }
    begin(device, io, again);
    return 0;
}

// Fires for each piece; the request is over when a piece covers all that is left.
SEC("tp_btf/block_rq_complete")
int BPF_PROG(rt_rq_complete, struct request *rq, __u8 status, unsigned int bytes) {
    __u32 index;
    if (bytes < rq->__data_len)
        return 0;
    struct tracked *io = find_live(address_of(rq), TRACKED_BLOCK, &index);
    if (!io || !(io->key & HELD))
        return 0;
    end_block_io(device_of(rq->q->disk), io, status);
    release(io, address_of(rq));
    return 0;
}
