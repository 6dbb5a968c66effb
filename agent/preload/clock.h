#pragma once

#include <stdint.h>
#include <time.h>

// The clock of the agent's heartbeat. It costs no system call.
static inline uint64_t now_ns(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000000000ull + (uint64_t)now.tv_nsec;
}
