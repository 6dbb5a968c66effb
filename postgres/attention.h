// Keeps the extension out of the way of scans that read nothing. Each hook first asks
// `attention_needed`, which costs one comparison while every block comes from shared buffers.

#pragma once

#include "executor/instrument.h"

// What `blocks_read` gave when a hook last looked, or -1 if every hook is to look.
extern int64 attention_mark;

// How many blocks this process has read from outside its buffers.
static inline int64 blocks_read(void) {
    return pgBufferUsage.shared_blks_read + pgBufferUsage.local_blks_read;
}

static inline bool attention_needed(void) {
    return unlikely(blocks_read() != attention_mark);
}

// Called by a hook that has found attention needed.
void attention_pay(void);
// Has the next few hooks look.
void attention_ask(void);
// Has every hook look, until as many calls have let go.
void attention_hold(bool hold);
