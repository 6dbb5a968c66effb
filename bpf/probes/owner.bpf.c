// The functions of owner.h.
#include "owner.h"

#include "account.h"
#include "files.h"
#include "target.h"
#include "worker.h"

#define KTHROTLD 0x646c746f7268746b // the name of the throttle's work queue, as a word

static __always_inline __u32 device_of_bio(struct bio *bio) {
    return peek(peek(bio->bi_bdev)->bd_dev);
}

// What belongs to no file, such as a filesystem's own blocks, goes to the device.
static __always_inline __u64 key_of_bio(struct bio *bio, __u64 inode) {
    return inode ? inode_key((void *)inode, S_IFREG) : device_key(device_of_bio(bio));
}

static __always_inline void name_user(struct tracked *io, int index) {
    struct user_record *user = element(&rt_users, index);
    io->outside = true;
    io->user = mark_of(index, user ? user->key : 0);
}

__noinline int attribute_outside(struct tracked *io, __u64 bio_address) {
    if (!io)
        return 0;
    struct bio *bio = (void *)bio_address;
    __u64 inode = inode_of_bio(bio_address), key = key_of_bio(bio, inode);
    io->file = mark_of(enter_file(key, inode, inode ? 0 : device_of_bio(bio)), key);
    name_user(io, enter_user());
    struct file_record *file = file_at(io->file);
    if (file) {
        file->deleted = inode && !peek(((struct inode *)inode)->i_nlink);
        file->ring_id = 0;
        file->user = io->user.index;
        file->io_cgroup = (__u64)io_cgroup_of_bio(bio);
    }
    return 0;
}

__noinline int attribute(struct tracked *io, __u64 bio_address) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 index = NOWHERE;
    struct tracked *request = note_sign(task, &index);
    if (!io)
        return 0;
    if (request) {
        io->ring = request->ring;
        io->ring_id = request->ring_id;
    } else {
        struct ring_key key = {address_of(task->io_uring->last), task->tgid};
        __u32 *known = key.ctx ? bpf_map_lookup_elem(&rt_ring_index, &key) : NULL;
        struct ring *ring = known ? element(&rt_rings, *known) : NULL;
        bool submitting = key.ctx && taken_in_call((void *)key.ctx);
        if (ring) {
            io->ring = *known;
            io->ring_id = ring->id;
        }
        // A ring's requests also queue bios when they are retried, or follow a link.
        bool for_ring =
            submitting || task->flags & PF_IO_WORKER || (ring && file_requests_in_flight(ring));
        if (!for_ring && io->owner == OWNER_TARGET)
            return attribute_outside(io, bio_address);
        if (!ring || !submitting)
            return 0;
        note_step(ring, false);
        index = ring->last;
        request = element(&rt_tracked, index);
        if (!request || request->ring_id != ring->id || request->chained)
            return 0;
    }
    if (request->kind != TRACKED_REQUEST || !(request->key & STATE))
        return 0;
    // A buffered write or an fsync goes on working after its bios have ended.
    if (request->flow != io->flow || (request->flow != FLOW_READ && !request->direct))
        return 0;
    request->missed = true;
    if (request->weight) {
        request->bio_ns = request->bio_ns ?: bpf_ktime_get_ns();
        io->request = index;
        io->request_begun_ns = request->begun_ns;
    }
    return 0;
}

static __always_inline bool is_throttle(struct task_struct *task) {
    if (!(task->flags & PF_WQ_WORKER) || address_of(task->bio_list))
        return false;
    struct kthread *thread = task->worker_private;
    struct worker *worker = peek(thread->data);
    return word_at(&peek(peek(worker->current_pwq)->wq)->name) == KTHROTLD;
}

// No event marks a bio that is held back. So it goes to whoever in its cgroup last used its file.
__noinline int attribute_released(struct tracked *io, __u64 bio_address) {
    if (!io || !is_throttle(bpf_get_current_task_btf()))
        return 0;
    struct bio *bio = (void *)bio_address;
    __u64 key = key_of_bio(bio, inode_of_bio(bio_address));
    io->file = mark_of(search_file(key), key);
    struct file_record *file = file_at(io->file);
    if (!file || file->io_cgroup != (__u64)io_cgroup_of_bio(bio))
        return 0;
    io->owner = OWNER_TARGET;
    io->throttled = true;
    io->ring = file->ring_id ? file->ring : 0;
    io->ring_id = file->ring_id;
    struct ring *ring = ring_of(io);
    if (!io->ring_id)
        name_user(io, file->user);
    else if (ring)
        ring->released_ns = bpf_ktime_get_ns();
    return 0;
}
