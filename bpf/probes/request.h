// What submission and completion both do to a request's counters.
#pragma once

#include "account.h"
#include "files.h"
#include "histogram.h"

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

// Classes are powers of two, rounded down: depths from 1, and sizes as in `size_class`.
static __always_inline struct cell *cell_of(struct shard *shard, const struct tracked *request,
                                            __u32 size_log) {
    __u64 size = size_class(size_log);
    __u64 depth = at_most(request->depth_class, DEPTH_CLASSES - 1);
    __u64 path = at_most(request->path, PATHS - 1);
    return &shard->cells[request->flow & 1][request->direct & 1][path][size][depth];
}

// The first rings have a shard each, and the rest share as many again.
static __always_inline struct shard *shard_of(const struct tracked *request) {
    __u32 ring = request->ring;
    return element(&rt_shards, ring < OWN_SHARDS ? ring : OWN_SHARDS + ring % OWN_SHARDS);
}

// Counts a request as over. `result` is bytes for a read or write, and negative for a failure.
// `alone` says that nothing else can be writing to the ring's counters or to its shard.
static __always_inline void count_completed(struct ring *ring, const struct tracked *request,
                                            __s64 result, bool alone) {
    struct shard *shard = shard_of(request);
    struct shapes *shapes = shapes_of(request->ring);
    if (!shard || !shapes)
        return;
    struct flow *flow = &ring->flows[request->flow % FLOWS];
    struct operation *operation = operation_of(shard, request);
    struct file_record *file = moves_data(request) ? file_at(request->file) : NULL;
    if (file) {
        add(file->requests, 1);
        add(file->bytes, result > 0 ? result : 0);
    }
    if (result < 0) {
        add(flow->errors, 1);
        add(operation->errors, 1);
    } else if (moves_data(request)) {
        __u32 size_log = log2_of(result, sizeof(__u32));
        struct cell *cell = cell_of(shard, request, size_log);
        raise(alone, flow->bytes, result);
        raise(alone, operation->bytes, result);
        raise(alone, cell->requests, 1);
        raise(alone, cell->bytes, result);
        record_at(alone, &shapes->size, result, size_log, 1);
        if (request->missed && !request->direct)
            add(cell->cache_misses, 1);
    } else if (request->opcode == OP_SPLICE || request->opcode == OP_TEE) {
        add(flow->bytes, result);
        add(operation->bytes, result);
    }
    raise(alone, operation->completed, 1);
    raise(alone, flow->completed, 1);
}
