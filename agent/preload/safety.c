// The library cannot reissue a request, so it hands one over only if that cannot make it fail.

#include "safety.h"

#include "clock.h"
#include "tasks.h"

#include <dlfcn.h>
#include <stdatomic.h>

#define ROOM_LIFE_NS 100000000ull

static bool waits_before_closing;
static _Atomic bool may_hold_workers;
// Workers belong to a thread, so each thread looks just before its first one starts. The kernel
// keeps a thread's last worker, which serves it even if a limit is reached later.
static __thread struct {
    uint64_t until_ns;
    bool enough;
} room;

void safety_start(void) {
    // With this function, PostgreSQL waits for a descriptor's reads before it closes it.
    waits_before_closing = dlsym(RTLD_DEFAULT, "pgaio_closing_fd");
}

// With a pipe at the other end, these keep a worker for as long as the program likes, and the
// program may be waiting for a read that is queued behind them.
static bool may_hold_a_worker(unsigned opcode) {
    return opcode == IORING_OP_SPLICE || opcode == IORING_OP_TEE || opcode == IORING_OP_OPENAT ||
           opcode == IORING_OP_OPENAT2;
}

void safety_observe(const struct ring *ring) {
    unsigned first = ring->sq.first_waiting;
    unsigned waiting = ring->sq.next_free - first;
    unsigned mask = *ring->sq.mask;
    for (unsigned index = 0; index < waiting && index <= mask && !may_hold_workers; index++)
        if (may_hold_a_worker(ring->sq.sqes[(first + index) & mask].opcode))
            may_hold_workers = true;
}

bool safety_trusts_workers(const struct rule *rule) {
    return !may_hold_workers && (!rule->late_lookup || waits_before_closing);
}

bool safety_allows_hand_over(const struct rule *rule) {
    if (rule->short_of_tasks || !safety_trusts_workers(rule))
        return false;
    uint64_t now = now_ns();
    if (now >= room.until_ns) {
        room.enough = tasks_room("/proc/self") == ROOM_ENOUGH;
        room.until_ns = now + ROOM_LIFE_NS;
    }
    return room.enough;
}
