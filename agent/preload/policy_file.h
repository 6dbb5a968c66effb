// The policy's memory: a file that the agent writes and every steered process maps read-only.
// agent/src/steer/policy_file.rs is the writing side.

#pragma once

#include <stdbool.h>
#include <stdint.h>

// What to do with one process's buffered reads. A threshold of 0 is off.
struct rule {
    uint16_t async_blocks;
    uint16_t async_depth;
    uint16_t async_share; // out of WHOLE_SHARE
    uint16_t workers;     // 0 leaves the cap alone
    bool late_lookup;     // the kernel may leave it to the worker to look up a read's descriptor
    bool short_of_tasks;  // the agent sees the process near a limit on tasks
};

#define WHOLE_SHARE 1024u
#define BLOCK_BYTES 8192u

// Maps the file that the environment names, if there is one.
void policy_file_open(void);

// Gives the calling process's rule. False means stock behaviour.
bool policy_file_rule(struct rule *rule);
