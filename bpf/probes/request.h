// What submission and completion both do to a request's counters.
#pragma once

#include "histogram.h"
#include "table.h"

static __always_inline bool moves_data(const struct tracked *request) {
    return request->flow <= FLOW_WRITE;
}

static __always_inline __u32 read_write_flow(__u8 opcode) {
    switch (opcode) {
    case OP_READ:
    case OP_READV:
    case OP_READ_FIXED:
    case OP_READV_FIXED:
        return FLOW_READ;
    case OP_WRITE:
    case OP_WRITEV:
    case OP_WRITE_FIXED:
    case OP_WRITEV_FIXED:
        return FLOW_WRITE;
    default:
        return FLOW_APART;
    }
}

static __always_inline struct operation *operation_of(struct shard *shard,
                                                      const struct tracked *request) {
    return &shard->operations[request->flow == FLOW_APART][at_most(request->opcode, OPCODES - 1)];
}

// Classes are powers of two, rounded down: sizes from 512 bytes, depths from 1.
static __always_inline struct cell *cell_of(struct shard *shard, const struct tracked *request,
                                            __u64 bytes) {
    __u64 size = at_most(log2_of(bytes >> 9), SIZE_CLASSES - 1);
    __u64 depth = at_most(log2_of(request->depth), DEPTH_CLASSES - 1);
    __u64 path = at_most(request->path, PATHS - 1);
    return &shard->cells[request->flow & 1][request->direct & 1][path][size][depth];
}

// Counts a request as over. `result` is bytes for a read or write, and negative for a failure.
static __always_inline void count_completed(struct ring *ring, const struct tracked *request,
                                            __s64 result) {
    struct shard *shard = element(&rt_shards, request->ring % SHARDS);
    struct shapes *shapes = element(&rt_shapes, request->ring);
    if (!shard || !shapes)
        return;
    struct flow *flow = &ring->flows[request->flow % FLOWS];
    struct operation *operation = operation_of(shard, request);
    if (result < 0) {
        add(flow->errors, 1);
        add(operation->errors, 1);
    } else if (moves_data(request)) {
        struct cell *cell = cell_of(shard, request, result);
        add(flow->bytes, result);
        add(operation->bytes, result);
        add(cell->requests, 1);
        add(cell->bytes, result);
        record(&shapes->size, result, 1);
        if (request->missed && !request->direct)
            add(cell->cache_misses, 1);
    }
    add(operation->completed, 1);
    add(flow->completed, 1);
}

// An inline attempt has no closing event, but it is over by the ring's next event.
static __always_inline void end_inline_attempt(struct ring *ring) {
    if (!ring->issuing)
        return;
    __u64 now = bpf_ktime_get_ns();
    struct tracked *request = element(&rt_tracked, ring->last);
    if (request && request->kind == TRACKED_REQUEST && request->ring_id == ring->id)
        request->issued_ns = now;
    ring->issuing = false;
}
