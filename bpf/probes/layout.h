// The memory that the probes share with the loader. src/layout.rs mirrors every type here, and
// the loader refuses to start if a size differs.
#pragma once

#include <linux/types.h>

#define BUCKETS 160
#define OPCODES 80
#define SIZE_CLASSES 13
#define DEPTH_CLASSES 10
#define OWN_SHARDS 8
#define SHARDS (2 * OWN_SHARDS)
#define RINGS 2048
#define FIRST_RINGS 64
#define DEVICES 256
#define TRACKED (1 << 16) // at most: the loader sizes the table
#define FILES 4096
#define USERS 1024
#define FAILURES 512
#define POSTED 16
#define PATH_BYTES 512
#define NAME_BYTES 256
#define PIDS (1 << 22)

enum flow_kind { FLOW_READ, FLOW_WRITE, FLOW_UPKEEP, FLOW_APART, FLOWS };
enum path_kind { PATH_INLINE, PATH_FORCED, PATH_FALLBACK, PATHS };
enum part_kind {
    PART_SUBMIT,
    PART_WORKER,
    PART_CPU,
    PART_THROTTLED,
    PART_QUEUED,
    PART_DEVICE,
    PART_RUNNING,
    PART_REAP,
    PARTS
};
// How far a file's names reach. A block device has none.
enum naming { NAMING_DEVICE, NAMING_CUT, NAMING_FILESYSTEM, NAMING_WHOLE };
enum target_kind { TARGET_PROCESSES, TARGET_CGROUP, TARGET_ALL };

struct config {
    __u64 target;
    __u64 cgroup;        // its id
    __u64 pid_namespace; // its inode, or 0 for the first namespace
    __u64 slow_ns;       // 0 when outliers are not wanted
    __u64 table_bits;    // the table has 2 to this power of slots
    __u64 can_cast;      // whether the loader has linked `read_only_cast`
};

struct sum {
    __u64 count;
    __u64 total;
};

struct histogram {
    __u64 total;
    __u64 max;
    __u64 buckets[BUCKETS];
};

struct flow {
    __u64 submitted;
    __u64 depth_sum;
    __u64 direct;
    __u64 forced;
    __u64 completed;
    __u64 bytes;
    __u64 cache_hits;
    __u64 cache_misses;
    __u64 errors;
    __u64 fallback;
    __u64 serialized;
    __u64 block_requests;
    __u64 block_bytes;
    __u64 outside_requests;
    __u64 outside_bytes;
    __u64 throttled;
    __u64 turned_back;
    __u64 blocked_ns;
    __u64 queue_full_ns;
    __u64 parts[PARTS];
    struct sum latency;
    struct sum dispatch;
    struct sum inline_service;
    __u64 inline_bytes;
    struct sum reap;
    struct sum device_latency;
    struct sum at_cap; // of `count` hand-overs, `total` queued behind a full pool
};

// A ring as one process uses it. A ring that passes to another process gets a new record.
struct ring_key {
    __u64 ctx;
    __u64 tgid;
};

// A timed request whose completion is posted, and may not have been read yet.
struct posted {
    __u32 position; // the completion queue's tail just after it
    __u16 weight;
    __u16 flow;
    __u64 at_ns;
    __u64 run_delay;
};

// The thread that submitted a ring's latest timed request.
struct thread {
    __u32 tid;
    __u32 cpu;
    __u64 runtime; // the scheduler's counters at that request
    __u64 run_delay;
    __u64 span_ns; // the sums of their changes, and of the time, from one such request to the next
    __u64 running_ns;
    __u64 runnable_ns;
    __u64 step_ns; // the latest event in that request's inline attempt, and the counters at it
    __u64 step_sleeps;
    __u64 step_delay;
};

// A place in the table of files or of users, and the part of the key that shows no reuse.
struct mark {
    __u16 index;
    __u16 tag; // 0 for nowhere
};

// What the previous request of a submit call turned out to be, if it was a read or a write.
struct previous {
    __u64 asked; // its descriptor, opcode and kind of descriptor; 0 if there is none
    struct mark file;
    __u16 flow;
    __u16 direct;
};

struct pool_half {
    __u32 live;
    __u32 peak;
    __u32 cap;
};

struct ring {
    struct ring_key key;
    __u32 id;     // never reused; 0 while the record is free
    __u32 closed; // set by the loader: takes no new request
    __u32 pid;    // in the loader's namespace
    __u32 setup_flags;
    __u32 sq_entries;
    __u32 cq_entries;
    __u32 countdown; // requests until the next timed one
    __u32 period;    // requests that the next timed one stands for
    __u32 last;      // where the latest request is tracked
    __u32 issuing;   // 1 while that request is timed and its inline attempt may still be running
    __u32 run_end;   // where the latest unbroken run of awaited file completions ends in the queue
    __u32 run_length;
    struct previous previous;
    __u64 last_timed_ns;
    __u64 timed;
    __u64 overflows;
    __u64 pool;                 // the submitting thread's io-wq
    struct pool_half halves[2]; // bounded, unbounded
    __u64 calls;                // submit calls
    __u64 released_ns;          // when a throttle last let one of its bios go
    struct sum backlog;         // completions of any kind that lay unread at a timed submission
    struct thread thread;
    __u32 posted_head; // moved by submissions
    __u32 posted_tail; // moved by completions
    __u64 looked_ns;   // the latest submission that found one of `posted` unread
    __u64 looked_delay;
    struct posted posted[POSTED];
    char name[16];
    struct flow flows[FLOWS];
    char disk[32]; // the name of the device that served its latest block request
};

// The loader reads these by system call, so that they stay out of its resident memory.
struct shapes {
    struct histogram size;
    struct histogram depth;
    struct histogram latency;
};

struct cell {
    __u64 requests;
    __u64 bytes;
    __u64 cache_misses;
    struct sum latency;
};

struct operation {
    __u64 completed;
    __u64 bytes;
    __u64 errors;
    __u64 handed_over;
};

// Rings are spread over shards so that busy threads seldom write to one cache line.
struct shard {
    struct cell cells[2][2][PATHS][SIZE_CLASSES][DEPTH_CLASSES]; // by write, direct
    struct operation operations[2][OPCODES];                     // by apart
};

struct host {
    __u64 rings_used; // may run past RINGS
    __u64 ring_ids;
    __u64 lost;
    __u64 handed_over; // set by a hand-over, and cleared by the loader
    __u64 watch;       // numbers each spell in which the worker signs are attached; 0 between
    __u64 seen;        // requests, as the timed ones add up
    __u64 allowance;   // if not 0, the loader is woken when `seen` reaches it
    struct histogram dispatch;
    struct histogram handover;
    struct histogram inline_service;
    struct histogram device_service;
    struct histogram reap;
    struct shapes operations[2][OPCODES];
};

struct device {
    char name[32];
    __u64 bio_based;
    __u64 in_flight;
    __u64 errors;
    __u64 written_bytes;
    __u64 target_requests;
    __u64 target_bytes;
    __u64 kernel_bytes;
    __u64 throttled;                      // the target's requests that a cgroup's limit held back
    __u64 throttle_cgroup;                // the id of the latest one's cgroup
    struct sum unloaded[2][SIZE_CLASSES]; // by write: latencies while the device had little to do
    struct shapes shapes;
};

// A file that the target reads or writes. The loader frees a record by clearing it.
struct file_record {
    __u64 key;
    __u32 ready; // set once the rest, and its path, are written
    __u32 pid;
    __u32 device; // of its filesystem, or the block device that it is
    __u32 naming;
    __u32 deleted;
    __u32 ring; // who used it last: a ring, or if `ring_id` is 0, nobody or `user`
    __u32 ring_id;
    __u32 user;
    __u64 io_cgroup;
    __u64 requests;
    __u64 bytes;
    __u64 outside_requests;
    __u64 outside_bytes;
};

// Names from the file upwards, each ended by a zero, and then an empty one.
struct file_path {
    char names[PATH_BYTES + NAME_BYTES];
};

// A process of the target that uses a block device without io_uring.
struct user_record {
    __u64 key;
    __u32 ready;
    __u32 pid;
    char name[16];
    __u64 requests[2]; // by write
    __u64 bytes[2];
    __u64 throttled;
    __u64 in_flight; // this and the rest are of its reads
    __u64 depth_sum;
    __u64 latency_ns;
    __u64 active_ns;
    __u64 last_ns;
};

struct failure_key {
    __u16 error;
    __u8 opcode;
    __u8 apart;
};

// All but the count describe the latest such request.
struct failure {
    __u64 count;
    __u32 pid;
    __u32 direct;
    __u64 offset;
    __u64 length;
    __u64 device;
    char name[16];
};

enum tracked_kind { TRACKED_REQUEST = 1, TRACKED_BLOCK };
enum owner { OWNER_NEIGHBOUR, OWNER_KERNEL, OWNER_TARGET, OWNER_TARGET_BELOW };

// An io_uring request, a bio or a block request. Several contexts write the one-byte fields, so
// they are not packed into bits.
struct tracked {
    __u64 key; // its address, with the state in the low bits (table.h)
    __u32 ring_id;
    __u16 ring;
    __u8 kind;
    __u8 weight; // requests that this one's timings stand for; 0 if it is not timed
    __u32 batch; // the number of the call that submitted it
    __u32 length;
    __u16 depth;
    __u8 opcode;
    __u8 flow;
    __u8 path;
    __u8 direct;
    __u8 chained;
    __u8 missed;
    __u8 depth_class;
    __u8 watch;     // the host's, at the hand-over
    __u8 outside;   // block I/O that no ring asked for
    __u8 throttled; // block I/O that a cgroup's limit held back
    struct mark file;
    __u64 begun_ns;
    union {
        struct {
            __u64 queued_ns;  // handed over
            __u64 started_ns; // picked up by a worker
            __u64 issued_ns;  // the latest event inside its inline attempt
            __u64 served_ns;  // its latest bio ended
            __u64 offset;
            __s32 fd;
            __u32 tid; // its submitter, and how long that had waited for a CPU so far
            __u64 run_delay;
            __u64 bio_ns;      // its first bio was queued
            __u64 device_ns;   // the device got the bio that ended last
            __u64 returned_ns; // the ring's next event came, in the same call
        };
        struct {
            __u64 owner;
            __u64 request;          // where the io_uring request behind it is tracked
            __u64 request_begun_ns; // which tells that request from a later one in its place
            __u64 disk;
            struct mark user;
        };
    };
};

struct outlier {
    struct tracked request;
    __u64 ended_ns;
    __s64 result;
};
