// The maps, and the few operations that every probe needs. Definitions are weak so that the
// linker keeps one of each.
#pragma once

#include "kernel.h"
#include "layout.h"

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>

#define ARRAY(name, value_type, entries, flags)                                                    \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
        __uint(max_entries, entries);                                                              \
        __uint(map_flags, flags);                                                                  \
        __type(key, __u32);                                                                        \
        __type(value, value_type);                                                                 \
    } name __weak SEC(".maps")

#define HASH(name, key_type, value_type, entries, flags)                                           \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH);                                                           \
        __uint(max_entries, entries);                                                              \
        __uint(map_flags, flags);                                                                  \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    } name __weak SEC(".maps")

ARRAY(rt_host, struct host, 1, BPF_F_MMAPABLE);
ARRAY(rt_shards, struct shard, SHARDS, BPF_F_MMAPABLE);
// Record 0 takes the target's block I/O that belongs to no ring.
ARRAY(rt_rings, struct ring, RINGS, BPF_F_MMAPABLE);
// Most hosts have few rings. The later ones take memory only while in use, for a slower lookup.
ARRAY(rt_shapes, struct shapes, FIRST_RINGS, 0);
HASH(rt_more_shapes, __u32, struct shapes, RINGS - FIRST_RINGS, BPF_F_NO_PREALLOC);
ARRAY(rt_tracked, struct tracked, TRACKED, BPF_F_MMAPABLE);
// One bit for each process id, set for the target's processes.
ARRAY(rt_members, __u64, PIDS / 64, BPF_F_MMAPABLE);
// The same for those that have a ring and have not ended.
ARRAY(rt_running, __u64, PIDS / 64, BPF_F_MMAPABLE);
ARRAY(rt_files, struct file_record, FILES, BPF_F_MMAPABLE);
// By the index of its record, a new file's path, until the loader takes it.
HASH(rt_paths, __u32, struct file_path, FILES, BPF_F_NO_PREALLOC);
ARRAY(rt_users, struct user_record, USERS, BPF_F_MMAPABLE);
// Zeroes, for a new entry of any map. The stack is too small for them.
ARRAY(rt_blank, struct device, 1, 0);
HASH(rt_ring_index, struct ring_key, __u32, RINGS, 0);
// By name, since the paths of a multipath NVMe disk have no number.
typedef char disk_name[32];
HASH(rt_devices, disk_name, struct device, DEVICES, 0);
HASH(rt_failures, struct failure_key, struct failure, FAILURES, 0);

struct {
    __uint(type, BPF_MAP_TYPE_QUEUE);
    __uint(max_entries, RINGS);
    __type(value, __u32);
} rt_free_rings __weak SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 18);
} rt_outliers __weak SEC(".maps");

// Wakes the loader's thread.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16); // a whole page on any architecture
} rt_bell __weak SEC(".maps");

// Fixed at load time, so the verifier removes the branches that it rules out.
extern const volatile struct config config;

#define add(counter, amount) ((void)__sync_fetch_and_add(&(counter), amount))

// An atomic add costs several times a plain one, and a writer that is alone needs none.
#define raise(alone, counter, amount)                                                              \
    ((alone) ? (void)((counter) += (amount)) : add(counter, amount))

static __always_inline void *element(void *array, __u32 index) {
    return bpf_map_lookup_elem(array, &index);
}

// Adds an entry of zeroes to a hash, unless it has the key already.
static __always_inline void *new_entry(void *hash, const void *key) {
    void *blank = element(&rt_blank, 0);
    if (blank)
        bpf_map_update_elem(hash, key, blank, BPF_NOEXIST);
    return bpf_map_lookup_elem(hash, key);
}

static __always_inline struct shapes *shapes_of(__u32 ring) {
    return ring < FIRST_RINGS ? element(&rt_shapes, ring) : element(&rt_more_shapes, ring);
}

// A kernel pointer as a plain number. Verifiers up to 6.12 allow no arithmetic on a pointer but
// negation, and negating twice costs less than a probe read.
static __always_inline __u64 address_of(const void *pointer) {
    __u64 address = (__u64)pointer;
    asm volatile("%0 = -%0; %0 = -%0" : "+r"(address));
    return address;
}

// Stands for the kernel's bpf_rdonly_cast (from 6.2), which src/cast.rs puts in its place.
static void *(*const read_only_cast)(const void *address, __u32 type) = (void *)0x7ca57ca5;

// A cast lets the probe load the word itself, where a probe read would take three calls.
static __always_inline __u64 word_at(const void *address) {
    if (config.can_cast) {
        struct io_wq_work_node *node =
            read_only_cast(address, bpf_core_type_id_kernel(struct io_wq_work_node));
        return address_of(node->next);
    }
    __u64 word;
    bpf_probe_read_kernel(&word, sizeof word, address);
    return word;
}

// A field behind a pointer whose type the verifier does not know.
#define peek(field) ((typeof(field))word_at(&(field)))

static __always_inline void ring_bell(void) {
    __u8 nothing = 0;
    bpf_ringbuf_output(&rt_bell, &nothing, 1, BPF_RB_FORCE_WAKEUP);
}

static __always_inline void count_lost(void) {
    struct host *host = element(&rt_host, 0);
    if (host)
        add(host->lost, 1);
}
