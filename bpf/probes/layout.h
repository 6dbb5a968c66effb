// The memory that the probes share with the loader. src/layout.rs mirrors every type here, and
// the loader refuses to start if a size differs.
#pragma once

#include <linux/types.h>

#define BUCKETS 160
#define OPCODES 80
#define SIZE_CLASSES 12
#define DEPTH_CLASSES 10
#define OWN_SHARDS 8
#define SHARDS (2 * OWN_SHARDS)
#define RINGS 2048
#define DEVICES 256
#define TRACKED (1 << 16) // at most: the loader sizes the table
#define PIDS (1 << 22)

enum flow_kind { FLOW_READ, FLOW_WRITE, FLOW_UPKEEP, FLOW_APART, FLOWS };
enum path_kind { PATH_INLINE, PATH_FORCED, PATH_FALLBACK, PATHS };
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
    __u64 last_timed_ns;
    __u64 timed;
    __u64 overflows;
    __u64 pool; // the submitting thread's io-wq
    __u32 workers_live;
    __u32 workers_peak;
    __u32 workers_cap;
    __u32 unbounded; // which half of the pool took the latest timed hand-over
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
    struct shapes shapes;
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
    __u32 batch; // the ring's head while the call that submitted it runs
    __u32 length;
    __u16 depth;
    __u8 opcode;
    __u8 flow;
    __u8 path;
    __u8 direct;
    __u8 chained;
    __u8 missed;
    __u8 depth_class;
    __u8 watch; // the host's, at the hand-over
    __u64 begun_ns;
    union {
        struct {
            __u64 queued_ns;  // handed over
            __u64 started_ns; // picked up by a worker
            __u64 issued_ns;  // the inline attempt returned
            __u64 served_ns;  // its latest bio ended
            __u64 offset;
            __s64 fd;
        };
        struct {
            __u64 owner;
            __u64 request;          // where the io_uring request behind it is tracked
            __u64 request_begun_ns; // which tells that request from a later one in its place
        };
    };
};

struct outlier {
    struct tracked request;
    __u64 ended_ns;
    __s64 result;
};
