// Moves the cap on the io-wq workers that read files, and puts it back.
//
// The kernel keeps the cap on the ring, from which it passes to every thread that uses the ring,
// now or later. PostgreSQL gives the ring of a finished backend to a new one, so a process must not
// exit with the cap still moved. A thread has one set of workers for all its rings, so once any
// thread has used two rings, no cap is moved: it would hold for a ring that it was not meant for.

#include "workers.h"

#include "safety.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// A ring with a higher descriptor keeps its cap.
#define MOST_RINGS 16384u
#define NO_RING (-1)

enum pool { BOUNDED, UNBOUNDED };

// By descriptor. liburing lets one thread at a time submit to a ring.
static struct moved {
    _Atomic unsigned original; // 0 while the cap is the ring's own
    _Atomic unsigned applied;  // the cap as the kernel took it
    _Atomic uint16_t cap;      // as last asked for, even if the kernel refused it
    _Atomic uint8_t pool;
} rings[MOST_RINGS];
static _Atomic bool any_moved, workers_are_shared;
static __thread int thread_ring = NO_RING;

// Sets one pool's cap, unless `cap` is 0, and gives the one that the calling thread had. That is 0
// if the thread has not entered a ring yet, or the kernel refuses.
static unsigned exchange(int fd, enum pool pool, unsigned cap) {
    int saved_errno = errno;
    unsigned caps[2] = {0, 0};
    caps[pool] = cap;
    long result = syscall(SYS_io_uring_register, fd, IORING_REGISTER_IOWQ_MAX_WORKERS, caps, 2);
    errno = saved_errno;
    return result == 0 ? caps[pool] : 0;
}

static void restore(int fd) {
    if ((unsigned)fd >= MOST_RINGS || !rings[fd].cap)
        return;
    struct moved *moved = &rings[fd];
    moved->cap = 0;
    unsigned original = atomic_exchange(&moved->original, 0);
    if (!original)
        return;
    // A cap that the program has set since is its own.
    unsigned found = fd == thread_ring ? exchange(fd, moved->pool, 0) : 0;
    if (!found || found == moved->applied)
        exchange(fd, moved->pool, original);
}

static void move(int fd, enum pool pool, unsigned cap) {
    // A cap that cannot be read could not be put back.
    if (!exchange(fd, pool, 0))
        return;
    any_moved = true;
    rings[fd].pool = pool;
    rings[fd].cap = cap;
    rings[fd].original = exchange(fd, pool, cap);
    rings[fd].applied = exchange(fd, pool, 0);
}

void workers_cap(const struct ring *ring, const struct rule *rule) {
    int fd = ring->fd;
    if (fd != thread_ring && thread_ring != NO_RING) {
        workers_are_shared = true;
        restore(thread_ring);
    }
    bool wanted = rule && !workers_are_shared && safety_trusts_workers(rule);
    unsigned cap = wanted ? rule->workers : 0;
    if ((unsigned)fd < MOST_RINGS && cap != rings[fd].cap) {
        restore(fd);
        // Until a thread has entered a ring, its cap says nothing of the ring's. A kernel that has
        // not looked a file up yet cannot know that its reads are bounded.
        if (cap && fd == thread_ring)
            move(fd, rule->late_lookup ? UNBOUNDED : BOUNDED, cap);
    }
    thread_ring = fd;
}

void workers_release(const struct ring *ring) {
    restore(ring->fd);
    if (thread_ring == ring->fd)
        thread_ring = NO_RING;
}

static void restore_all(void) {
    for (unsigned fd = 0; any_moved && fd < MOST_RINGS; fd++)
        restore(fd);
}

static void forget(void) {
    if (any_moved)
        memset(rings, 0, sizeof rings);
    any_moved = workers_are_shared = false;
    thread_ring = NO_RING;
}

void workers_watch(void) {
    pthread_atfork(NULL, NULL, forget);
    atexit(restore_all);
}
