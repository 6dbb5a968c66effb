// Moves the cap on io-wq workers, and puts it back.
//
// The kernel keeps the cap on the thread, and also on the ring, from which it passes to the ring's
// next user. PostgreSQL gives the ring of a finished backend to a new one, so a process must not
// exit with the cap still moved.

#include "workers.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static __thread struct {
    unsigned cap; // as last asked for, even if the kernel refused it
    bool moved;
    int ring_fd;
    unsigned original[2];
} state;

// Takes the bounded and the unbounded cap, and gives back the old ones. Kernels differ on which of
// the two covers files.
static bool exchange(int ring_fd, unsigned caps[2]) {
    int saved_errno = errno;
    long result =
        syscall(SYS_io_uring_register, ring_fd, IORING_REGISTER_IOWQ_MAX_WORKERS, caps, 2);
    errno = saved_errno;
    return result == 0;
}

static void forget(void) {
    state.cap = 0;
    state.moved = false;
}

static void restore(void) {
    if (state.moved)
        exchange(state.ring_fd, state.original);
    forget();
}

void workers_cap(const struct ring *ring, unsigned cap) {
    if (cap == state.cap)
        return;
    restore();
    if (cap == 0)
        return;
    // A thread has no caps to report until it has entered a ring, and they could not be put back.
    unsigned caps[2] = {0, 0};
    if (exchange(ring->fd, caps) && caps[0] == 0)
        return;
    state.cap = state.original[0] = state.original[1] = cap;
    state.ring_fd = ring->fd;
    state.moved = exchange(ring->fd, state.original);
}

void workers_release(const struct ring *ring) {
    if (state.moved && state.ring_fd == ring->fd)
        restore();
}

void workers_watch(void) {
    pthread_atfork(NULL, NULL, forget);
    atexit(restore);
}
