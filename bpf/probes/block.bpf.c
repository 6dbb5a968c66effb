// Hooks: block_bio_queue, where the current task still says whose I/O this is; block_rq_issue and
// block_rq_complete for ordinary devices; block_getrq, which ends a wait for room;
// block_bio_complete for those that make no requests (dm, md, zram). Records size, depth and
// latency for every device, and the target's share of it.
#include "account.h"
#include "describe.h"
#include "files.h"
#include "histogram.h"
#include "owner.h"
#include "target.h"

// With no more than this in flight, a request waits for no other.
#define UNLOADED_DEPTH 4
// A longer gap between a process's reads is a pause in its work.
#define PAUSE_NS 100000000
#define MAX_MERGED 256
#define BLK_STS_AGAIN 12

static __always_inline bool is_data(__u32 op_and_flags) {
    return (op_and_flags & REQ_OP_MASK) <= REQ_OP_WRITE;
}

static __always_inline struct device *device_of(__u64 disk_address) {
    struct gendisk *disk = (void *)disk_address;
    disk_name name = {};
    BPF_CORE_READ_STR_INTO(&name, disk, disk_name);
    struct device *device = bpf_map_lookup_elem(&rt_devices, name);
    if (device)
        return device;
    device = new_entry(&rt_devices, name);
    if (device) {
        device->bio_based = !peek(peek(disk->queue)->mq_ops);
        BPF_CORE_READ_INTO(&device->name, disk, disk_name);
    }
    return device;
}

static __always_inline struct user_record *user_of(const struct tracked *io) {
    return io->outside && io->owner == OWNER_TARGET ? user_at(io->user) : NULL;
}

__noinline int begin_block_io(struct device *device, struct tracked *io, int again) {
    if (!device || !io)
        return 0;
    __u64 now = io->begun_ns = bpf_ktime_get_ns();
    if (again)
        return 0;
    __u64 depth = __sync_fetch_and_add(&device->in_flight, 1) + 1;
    record(&device->shapes.depth, depth, 1);
    io->depth = at_most(depth, 0xffff);
    struct user_record *user = io->flow == FLOW_READ ? user_of(io) : NULL;
    if (user)
        add(user->depth_sum, __sync_fetch_and_add(&user->in_flight, 1) + 1);
    if (user && user->in_flight == 1 && !io->throttled && elapsed(user->last_ns, now) > PAUSE_NS)
        user->last_ns = now;
    return 0;
}

__noinline int credit_outside(struct tracked *io, __u64 now) {
    if (!io)
        return 0;
    struct file_record *file = file_at(io->file);
    if (file) {
        add(file->outside_requests, 1);
        add(file->outside_bytes, io->length);
    }
    struct user_record *user = user_of(io);
    if (!user)
        return 0;
    add(user->requests[io->flow & 1], 1);
    add(user->bytes[io->flow & 1], io->length);
    add(user->throttled, io->throttled);
    if (io->flow == FLOW_READ) {
        add(user->in_flight, -1);
        add(user->latency_ns, elapsed(io->begun_ns, now));
        add(user->active_ns, elapsed(__sync_lock_test_and_set(&user->last_ns, now), now));
    }
    return 0;
}

// Tells the timed request that waits for this I/O, if there is one, when the device had it.
static __always_inline void serve(const struct tracked *io, __u64 begun_ns, __u64 now) {
    struct tracked *request = element(&rt_tracked, io->request);
    if (request && request->key & HELD && request->begun_ns == io->request_begun_ns &&
        io->owner == OWNER_TARGET) {
        request->device_ns = begun_ns;
        request->served_ns = now;
    }
}

// Credits finished I/O to its device, to its ring, and to the request that waits for it.
__noinline int end_block_io(struct tracked *io, int failed) {
    struct device *device = io ? device_of(io->disk) : NULL;
    if (!device)
        return 0;
    __u64 now = bpf_ktime_get_ns(), latency = elapsed(io->begun_ns, now), bytes = io->length;
    __u32 size_log = log2_of(bytes, sizeof io->length);
    add(device->in_flight, -1);
    // A bio that may not wait was turned away, as when it must be split. It will come again.
    if (failed == BLK_STS_AGAIN) {
        struct user_record *user = io->flow == FLOW_READ ? user_of(io) : NULL;
        if (user)
            add(user->in_flight, -1);
        return 0;
    }
    record_at(false, &device->shapes.size, bytes, size_log, 1);
    record(&device->shapes.latency, latency, 1);
    if (failed)
        add(device->errors, 1);
    else if (io->depth <= UNLOADED_DEPTH)
        add_sample(&device->unloaded[io->flow & 1][size_class(size_log)], latency, 1);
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

    add(device->throttled, io->throttled);
    struct ring *ring = ring_of(io);
    if (!ring)
        ring = element(&rt_rings, 0);
    if (ring) {
        __builtin_memcpy(ring->disk, device->name, sizeof ring->disk);
        struct flow *flow = &ring->flows[io->flow & 1];
        add(flow->block_requests, 1);
        add(flow->block_bytes, bytes);
        add(flow->throttled, io->throttled);
        add(flow->outside_requests, io->outside);
        add(flow->outside_bytes, io->outside * bytes);
        add_sample(&flow->device_latency, latency, 1);
    }
    if (io->outside)
        credit_outside(io, now);
    serve(io, io->begun_ns, now);
    return 0;
}

// If the current thread is inside a submit call, this shows that it has come so far.
__noinline int note_block_step(int got_room) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct ring_key key = {address_of(task->io_uring->last), task->tgid};
    __u32 *known = key.ctx ? bpf_map_lookup_elem(&rt_ring_index, &key) : NULL;
    if (known && taken_in_call((void *)key.ctx))
        note_step(element(&rt_rings, *known), got_room);
    return 0;
}

static __always_inline void reset(struct tracked *io, __u32 op_and_flags, __u32 bytes,
                                  struct gendisk *disk) {
    io->disk = address_of(disk);
    io->outside = io->throttled = false;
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
    struct gendisk *disk = bio->bi_bdev->bd_disk;
    reset(io, bio->bi_opf, bio->bi_iter.bi_size, disk);
    if (task->flags & PF_KTHREAD) {
        io->owner = OWNER_KERNEL;
        attribute_released(io, address);
    } else if (is_target(task)) {
        // The list is set while a driver passes a bio on to the device below it.
        io->owner = address_of(task->bio_list) ? OWNER_TARGET_BELOW : OWNER_TARGET;
        attribute(io, address);
    }

    bool takes_bios = !address_of(disk->queue->mq_ops);
    struct device *device = takes_bios || io->throttled ? device_of(io->disk) : NULL;
    if (device && io->throttled)
        device->throttle_cgroup =
            peek(peek(peek(io_cgroup_of_bio((void *)address)->css.cgroup)->kn)->id);
    if (device && takes_bios)
        begin_block_io(device, io, again);
    else
        io->key = address | LOOSE; // kept for the request that it will join
    return 0;
}

SEC("tp_btf/block_getrq")
int rt_get_request(void *ctx) {
    return note_block_step(true);
}

SEC("tp_btf/block_bio_complete")
int BPF_PROG(rt_bio_complete, struct request_queue *queue, struct bio *bio) {
    __u32 index;
    struct tracked *io = find_live(address_of(bio), TRACKED_BLOCK, &index);
    if (!io || !(io->key & HELD))
        return 0;
    end_block_io(io, bio->bi_status);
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
    // A multipath disk passes on the very bio that it has counted, or a part of it.
    bool counted_above = source->key & HELD && source->owner == OWNER_TARGET;
    io->owner = counted_above ? OWNER_TARGET_BELOW : source->owner;
    io->outside = source->outside;
    io->throttled = source->throttled;
    io->file = source->file;
    io->user = source->user;
    io->ring = source->ring;
    io->ring_id = source->ring_id;
    io->request = source->request;
    io->request_begun_ns = source->request_begun_ns;
    if (first && first->key & LOOSE)
        release(first, address);
}

// A passthrough request has no queued bio, and points to the ring's request instead.
__noinline int inherit_from_command(struct tracked *io, __u32 index) {
    struct tracked *command = element(&rt_tracked, index);
    if (!io || !command)
        return 0;
    io->owner = OWNER_TARGET;
    io->ring = command->ring;
    io->ring_id = command->ring_id;
    if (command->weight) {
        command->bio_ns = bpf_ktime_get_ns();
        io->request = index;
        io->request_begun_ns = command->begun_ns;
    }
    return 0;
}

// Where the NVMe read or write behind a block request is tracked, or NOWHERE.
__noinline int find_command(__u64 address) {
    __u32 index;
    struct tracked *command = address ? find_live(address, TRACKED_REQUEST, &index) : NULL;
    return command && command->direct && is_command(command->opcode) ? index : NOWHERE;
}

SEC("tp_btf/block_rq_issue")
int BPF_PROG(rt_rq_issue, struct request *rq) {
    if (!rq->__data_len)
        return 0;
    __u64 was;
    __u32 index, command = NOWHERE;
    if (!is_data(rq->cmd_flags)) {
        command = find_command(address_of(rq->end_io_data));
        if (command == NOWHERE)
            return 0;
    }
    struct device *device = device_of(address_of(rq->q->disk));
    struct tracked *io = device ? hold(address_of(rq), &index, &was) : NULL;
    if (!io) {
        count_lost();
        return 0;
    }
    // A requeue repeats the issue, and keeps its owner.
    bool again = was == HELD && io->kind == TRACKED_BLOCK;
    if (!again) {
        reset(io, rq->cmd_flags, rq->__data_len, rq->q->disk);
        if (command == NOWHERE)
            inherit(io, rq->bio);
        else
            inherit_from_command(io, command);
    }
    begin_block_io(device, io, again);
    return note_block_step(false);
}

struct bio_walk {
    struct bio *bio;
    __u64 begun_ns;
    __u64 now;
};

__noinline int end_merged(__u64 address, __u64 begun_ns, __u64 now) {
    __u32 index;
    struct tracked *io = find_live(address, TRACKED_BLOCK, &index);
    if (!io)
        return 0;
    // A multipath disk reports the end of at most the first bio of each request below it.
    if (io->key & HELD)
        end_block_io(io, false);
    else
        serve(io, begun_ns, now);
    release(io, address);
    return 0;
}

static long end_next_merged(__u32 step, struct bio_walk *walk) {
    struct bio *bio = walk->bio;
    if (!bio)
        return 1;
    end_merged((__u64)bio, walk->begun_ns, walk->now);
    walk->bio = peek(bio->bi_next);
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
    end_block_io(io, status);
    struct bio_walk walk = {(void *)address_of(rq->bio), io->begun_ns, bpf_ktime_get_ns()};
    bpf_loop(MAX_MERGED, end_next_merged, &walk, 0);
    release(io, address_of(rq));
    return 0;
}
