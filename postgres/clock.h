// The clock that the agent's heartbeat is on too.

#pragma once

#include <time.h>

static inline uint64 clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64)now.tv_sec * 1000000000 + now.tv_nsec;
}
