// The account of a timed request's life, and of the thread that submits it.
#pragma once

#include "table.h"

// The current thread is inside a submit call of this ring. The time since the last such event
// belongs to the timed request whose inline attempt is running, if there is one. `got_room` says
// that the event ends a wait for room in a device's queue.
int note_step(struct ring *ring, int got_room);
// The same, and that attempt is over.
int end_inline_attempt(struct ring *ring);
// Begins the account of a timed request.
int open_account(struct ring *ring, struct tracked *request, __u64 now);
// Splits its life into parts, and begins to watch for the program to read its completion.
int close_account(struct ring *ring, struct tracked *request, __u64 now, int at_once);
// At a submission: adds the time for which watched completions lay unread.
int note_reading(struct ring *ring, __u32 head);

// The kernel's own count of the entries that it has taken runs ahead only inside a submit call.
static __always_inline __u32 taken_in_call(struct io_ring_ctx *ctx) {
    return peek(ctx->cached_sq_head) - peek(peek(ctx->rings)->sq.head);
}

static __always_inline __u64 file_requests_in_flight(const struct ring *ring) {
    __u64 count = 0;
#pragma unroll
    for (int flow = 0; flow < FLOW_APART; flow++)
        count += ring->flows[flow].submitted - ring->flows[flow].completed;
    return count;
}
