// Decides which waiting reads go to a worker. Whatever is in doubt is left as the program wrote it.

#include "flags.h"

#include "safety.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/uio.h>

// Set-up flags that change neither the layout of a request nor who issues it. By number, since the
// build's kernel headers may be older than the flags: CQSIZE to TASKRUN_FLAG (3-9), and CQE32 to
// NO_SQARRAY (11-16).
#define KNOWN_SETUP_FLAGS (0x7fu << 3 | 0x3fu << 11)
#define LINK_FLAGS (IOSQE_IO_LINK | IOSQE_IO_HARDLINK)

// The share of a hand-over that earlier reads have earned.
static __thread unsigned credit;

bool ring_is_known(const struct ring *ring) {
    return !(ring->setup_flags & ~KNOWN_SETUP_FLAGS);
}

// Reads at the file's own position depend on their order, which a hand-over could change.
static bool is_plain_read(const struct io_uring_sqe *sqe) {
    bool reads = sqe->opcode == IORING_OP_READ || sqe->opcode == IORING_OP_READ_FIXED ||
                 (sqe->opcode == IORING_OP_READV && sqe->addr && sqe->len <= IOV_MAX);
    return reads && !(sqe->flags & ~IOSQE_ASYNC) && !sqe->rw_flags && sqe->off != (uint64_t)-1;
}

// Files in /proc call themselves regular, but have no size.
static bool is_buffered_file(int fd) {
    int saved_errno = errno;
    int flags = fcntl(fd, F_GETFL);
    struct stat file;
    bool buffered = flags >= 0 && !(flags & (O_DIRECT | O_NONBLOCK)) && fstat(fd, &file) == 0 &&
                    S_ISREG(file.st_mode) && file.st_size > 0;
    errno = saved_errno;
    return buffered;
}

static uint64_t bytes_of(const struct io_uring_sqe *sqe) {
    if (sqe->opcode != IORING_OP_READV)
        return sqe->len;
    const struct iovec *parts = (const struct iovec *)(uintptr_t)sqe->addr;
    uint64_t bytes = 0;
    for (unsigned part = 0; part < sqe->len; part++)
        bytes += parts[part].iov_len;
    return bytes;
}

static bool is_eligible(const struct io_uring_sqe *sqe, unsigned depth, const struct rule *rule) {
    if (rule->async_depth && depth >= rule->async_depth)
        return true;
    return rule->async_blocks && bytes_of(sqe) > (uint64_t)(rule->async_blocks - 1) * BLOCK_BYTES;
}

static bool takes_turn(unsigned share) {
    credit += share;
    if (credit < WHOLE_SHARE)
        return false;
    credit -= WHOLE_SHARE;
    return true;
}

void flags_rewrite(struct ring *ring, const struct rule *rule) {
    unsigned first = ring->sq.first_waiting;
    unsigned waiting = ring->sq.next_free - first;
    unsigned mask = *ring->sq.mask;
    // Requests submitted less completions reaped. Multishot and skip-CQE requests upset this count;
    // once it is impossible, only a depth threshold that every read meets can be judged.
    unsigned in_flight = first - __atomic_load_n(ring->cq.head, __ATOMIC_RELAXED);
    if (in_flight > *ring->cq.entries) {
        if (rule->async_depth > 1)
            return;
        in_flight = 0;
    }
    if (waiting > mask + 1)
        return;

    // A descriptor can be closed in ways that no library sees, so an answer lasts for one call.
    int known_fd = -1;
    bool known_buffered = false;
    bool in_chain = false;
    for (unsigned index = 0; index < waiting; index++) {
        struct io_uring_sqe *sqe = &ring->sq.sqes[(first + index) & mask];
        bool follows_link = in_chain;
        in_chain = sqe->flags & LINK_FLAGS;
        if (follows_link || !is_plain_read(sqe))
            continue;
        bool hand_over =
            is_eligible(sqe, in_flight + index + 1, rule) && takes_turn(rule->async_share);
        if (hand_over == (bool)(sqe->flags & IOSQE_ASYNC))
            continue;
        if (sqe->fd != known_fd) {
            known_fd = sqe->fd;
            known_buffered = is_buffered_file(known_fd);
        }
        if (known_buffered && (!hand_over || safety_allows_hand_over(rule)))
            sqe->flags ^= IOSQE_ASYNC;
    }
}
