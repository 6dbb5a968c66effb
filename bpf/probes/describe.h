// What a request asks for, where its completion will not tell.
#pragma once

#include "maps.h"

// Copies the descriptor, offset and length, which only outliers and skipped completions need.
int describe(struct tracked *request, __u64 address);
// The flow of a passthrough command. An NVMe read or write gets its length too.
int describe_command(struct tracked *request, __u64 address);

static __always_inline bool is_command(__u8 opcode) {
    return opcode == OP_URING_CMD || opcode == OP_URING_CMD128;
}
