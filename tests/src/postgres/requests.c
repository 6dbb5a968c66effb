// A liburing program for `steer` to work on.
//
//   requests MODE DIR NUMBER
//
//   kinds  submits every kind of request with IOSQE_ASYNC at NUMBER (0 or 1), and prints
//          "KIND touched" or "KIND alone" for each
//   batch  submits 8 reads of NUMBER blocks, and prints their flags as 0s and 1s
//   ask    for each line of input, reads once and prints "answer FLAG WORKER_CAP". A line may ask
//          for more: "thread" has a second thread do it, "cap" first sets the cap to 3, "ring"
//          first makes two splices that wait on each other in a second ring, and "open" first
//          leaves every worker waiting to open a pipe
//   close  closes each read's descriptor once it is submitted, and opens another file in its
//          place; prints how many reads were handed over, and how many went wrong
//   eager  reads as fast as it can, until a read is handed over or a minute has passed
//   paced  reads for 3 s, with ever shorter sleeps between
//   cost   prints the nanoseconds that a submit call takes outside the kernel
//
// The kernel leaves a request as it found it, so its flags after the call are those that it saw.

#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BLOCK 8192
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition);                            \
            exit(3);                                                                               \
        }                                                                                          \
    } while (0)

static struct io_uring ring;
static char buffer[16 * BLOCK] __attribute__((aligned(4096)));
static unsigned flag;

// Some kernels look a descriptor up only when a worker starts. There the library hands over only
// the reads of a program that, like PostgreSQL, has this. A build for `close` must not claim it.
#ifndef CLOSES_EARLY
void pgaio_closing_fd(void) {
}
#endif

static int open_data(int flags) {
    int fd = open("data", O_RDWR | flags);
    CHECK(fd >= 0);
    return fd;
}

static struct io_uring_sqe *prepare_read(int fd, unsigned flags) {
    struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
    io_uring_prep_read(sqe, fd, buffer, BLOCK, 0);
    sqe->flags = flag | flags;
    return sqe;
}

static void reap(int count) {
    for (struct io_uring_cqe *cqe; count > 0; count--) {
        CHECK(io_uring_wait_cqe(&ring, &cqe) == 0 && cqe->res > 0);
        io_uring_cqe_seen(&ring, cqe);
    }
}

static void show(const char *kind, const struct io_uring_sqe *sqe) {
    printf("%s %s\n", kind, (sqe->flags & IOSQE_ASYNC) == flag ? "alone" : "touched");
}

static void run(const char *kind, const struct io_uring_sqe *sqe) {
    CHECK(io_uring_submit(&ring) == 1);
    reap(1);
    show(kind, sqe);
}

static void other_submit_calls(int file) {
    struct io_uring_cqe *cqe;
    struct __kernel_timespec timeout = {.tv_sec = 60};
    struct io_uring_sqe *sqe = prepare_read(file, 0);
    CHECK(io_uring_submit_and_wait(&ring, 1) == 1);
    reap(1);
    show("file-and-wait", sqe);
    sqe = prepare_read(file, 0);
    CHECK(io_uring_submit_and_wait_timeout(&ring, &cqe, 1, &timeout, NULL) >= 0);
    reap(1);
    show("file-and-wait-timeout", sqe);
}

static void chain(int file) {
    struct io_uring_sqe *head = prepare_read(file, IOSQE_IO_LINK);
    struct io_uring_sqe *middle = prepare_read(file, IOSQE_IO_HARDLINK);
    struct io_uring_sqe *tail = prepare_read(file, 0);
    struct io_uring_sqe *after = prepare_read(file, 0);
    CHECK(io_uring_submit(&ring) == 4);
    reap(4);
    show("link-head", head);
    show("link-middle", middle);
    show("link-tail", tail);
    show("file-after-chain", after);
}

static void reused_descriptor(int socket, int peer) {
    int fd = open_data(0);
    run("file-before-reuse", prepare_read(fd, 0));
    CHECK(close(fd) == 0 && open_data(O_DIRECT) == fd);
    run("reused-for-direct", prepare_read(fd, 0));
    CHECK(fcntl(fd, F_SETFL, 0) == 0);
    run("file-no-longer-direct", prepare_read(fd, 0));
    CHECK(dup2(socket, fd) == fd && write(peer, "x", 1) == 1);
    run("reused-for-socket", prepare_read(fd, 0));
}

static void kinds(int file) {
    int sockets[2], pipes[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 && pipe(pipes) == 0);
    CHECK(write(sockets[1], "x", 1) == 1 && write(pipes[1], "x", 1) == 1);
    struct iovec whole = {buffer, BLOCK};
    CHECK(io_uring_register_buffers(&ring, &whole, 1) == 0);
    // In the slot with the file's own number, so that mistaking one for the other would show.
    int registered[64];
    for (int slot = 0; slot < 64; slot++)
        registered[slot] = file;
    CHECK(io_uring_register_files(&ring, registered, 64) == 0);

    run("file", prepare_read(file, 0));
    struct io_uring_sqe *sqe = prepare_read(file, 0);
    sqe->opcode = IORING_OP_READV, sqe->addr = (unsigned long)&whole, sqe->len = 1;
    run("file-vectored", sqe);
    (sqe = prepare_read(file, 0))->opcode = IORING_OP_READ_FIXED;
    run("file-fixed-buffer", sqe);
    (sqe = prepare_read(file, 0))->opcode = IORING_OP_WRITE;
    run("write", sqe);
    (sqe = prepare_read(file, 0))->off = -1;
    run("own-position", sqe);
    run("socket", prepare_read(sockets[0], 0));
    run("pipe", prepare_read(pipes[0], 0));
    run("device", prepare_read(open("/dev/zero", O_RDONLY), 0));
    run("direct", prepare_read(open_data(O_DIRECT), 0));
    run("registered", prepare_read(file, IOSQE_FIXED_FILE));
    other_submit_calls(file);
    chain(file);
    reused_descriptor(sockets[0], sockets[1]);
    run("drained", prepare_read(file, IOSQE_IO_DRAIN));

    io_uring_queue_exit(&ring);
    CHECK(io_uring_queue_init(8, &ring, IORING_SETUP_SQE128) == 0);
    run("wide-ring", prepare_read(file, 0));
}

static void batch(int file, int blocks) {
    struct iovec halves[2] = {{buffer, blocks * BLOCK / 2}, {buffer, blocks * BLOCK / 2}};
    struct io_uring_sqe *sqes[8];
    for (int index = 0; index < 8; index++) {
        io_uring_prep_readv(sqes[index] = io_uring_get_sqe(&ring), file, halves, 2, 0);
        // In two calls, so that depth has to count what is already in flight.
        if (index % 4 == 3)
            CHECK(io_uring_submit(&ring) == 4);
    }
    reap(8);
    for (int index = 0; index < 8; index++)
        putchar(sqes[index]->flags & IOSQE_ASYNC ? '1' : '0');
    putchar('\n');
}

static void answer(int file) {
    struct io_uring_sqe *sqe = prepare_read(file, 0);
    unsigned caps[2] = {0, 0};
    CHECK(io_uring_submit(&ring) == 1);
    reap(1);
    CHECK(io_uring_register_iowq_max_workers(&ring, caps) == 0);
    // Kernels differ in the pool that takes forced reads.
    unsigned cap = caps[0] < caps[1] ? caps[0] : caps[1];
    printf("answer %d %u\n", !!(sqe->flags & IOSQE_ASYNC), cap);
    fflush(stdout);
}

static sem_t asked, answered;

static void *second_thread(void *file) {
    while (sem_wait(&asked) == 0) {
        answer(*(int *)file);
        sem_post(&answered);
    }
    return NULL;
}

static void splice_twice(void) {
    struct io_uring other;
    int pipes[3][2];
    CHECK(io_uring_queue_init(8, &other, 0) == 0);
    CHECK(pipe(pipes[0]) == 0 && pipe(pipes[1]) == 0 && pipe(pipes[2]) == 0);
    CHECK(write(pipes[0][1], "x", 1) == 1);
    io_uring_prep_splice(io_uring_get_sqe(&other), pipes[1][0], -1, pipes[2][1], -1, 1, 0);
    io_uring_prep_splice(io_uring_get_sqe(&other), pipes[0][0], -1, pipes[1][1], -1, 1, 0);
    CHECK(io_uring_submit_and_wait(&other, 2) == 2);
}

static void hold_every_worker(void) {
    CHECK(mkfifo("pipe", 0600) == 0);
    for (int count = 0; count < 16; count++) {
        struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
        io_uring_prep_openat(sqe, AT_FDCWD, "pipe", O_RDONLY, 0);
        sqe->flags = IOSQE_ASYNC;
        CHECK(io_uring_submit(&ring) == 1);
    }
}

static void ask(int file) {
    pthread_t thread = 0;
    CHECK(sem_init(&asked, 0, 0) == 0 && sem_init(&answered, 0, 0) == 0);
    for (char line[16]; fgets(line, sizeof line, stdin); alarm(0)) {
        alarm(30);
        if (!strcmp(line, "thread\n")) {
            CHECK(thread || pthread_create(&thread, NULL, second_thread, &file) == 0);
            CHECK(sem_post(&asked) == 0 && sem_wait(&answered) == 0);
            continue;
        }
        if (!strcmp(line, "cap\n"))
            CHECK(io_uring_register_iowq_max_workers(&ring, (unsigned[]){3, 3}) == 0);
        else if (!strcmp(line, "ring\n"))
            splice_twice();
        else if (!strcmp(line, "open\n"))
            hold_every_worker();
        answer(file);
    }
}

static void close_at_once(void) {
    int other = open("other", O_WRONLY | O_CREAT, 0600), handed_over = 0, wrong = 0;
    CHECK(write(other, "other", 5) == 5);
    for (int count = 0; count < 200; count++) {
        int fd = open_data(0);
        struct io_uring_sqe *sqe = prepare_read(fd, 0);
        struct io_uring_cqe *cqe;
        CHECK(io_uring_submit(&ring) == 1);
        CHECK(close(fd) == 0 && open("other", O_RDONLY) == fd);
        CHECK(io_uring_wait_cqe(&ring, &cqe) == 0);
        handed_over += !!(sqe->flags & IOSQE_ASYNC);
        wrong += cqe->res != BLOCK;
        io_uring_cqe_seen(&ring, cqe);
        CHECK(close(fd) == 0);
    }
    printf("%d %d\n", handed_over, wrong);
}

static void eager(int file) {
    alarm(60);
    for (int handed_over = 0; !handed_over;) {
        struct io_uring_sqe *sqes[4];
        for (int index = 0; index < 4; index++)
            (sqes[index] = prepare_read(file, 0))->len = sizeof buffer;
        CHECK(io_uring_submit(&ring) == 4);
        reap(4);
        for (int index = 0; index < 4; index++)
            handed_over |= sqes[index]->flags & IOSQE_ASYNC;
    }
}

static void paced(int file) {
    for (int sleep_us = 2500; sleep_us > 500; sleep_us--) {
        prepare_read(file, 0)->len = sizeof buffer;
        CHECK(io_uring_submit(&ring) == 1);
        reap(1);
        usleep(sleep_us);
    }
}

// A system call's noise would drown the figure. So the ring's indices are swapped for our own,
// which say that each request has been consumed already: liburing then returns without entering the
// kernel.
static void cost(int file) {
    const int calls = 2000000;
    unsigned head = 0, tail = 0, reaped = 0;
    ring.sq.khead = &head, ring.sq.ktail = &tail, ring.cq.khead = &reaped;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int call = 0; call < calls; call++) {
        prepare_read(file, 0);
        head++;
        CHECK(io_uring_submit(&ring) == 0);
        reaped++;
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / calls);
}

int main(int count, char **arguments) {
    CHECK(count >= 3 && chdir(arguments[2]) == 0);
    int number = count > 3 ? atoi(arguments[3]) : 0;
    int file = open("data", O_RDWR | O_CREAT, 0600);
    CHECK(write(file, buffer, sizeof buffer) == sizeof buffer && lseek(file, 0, SEEK_SET) == 0);
    CHECK(io_uring_queue_init(16, &ring, 0) == 0);
    if (!strcmp(arguments[1], "batch")) {
        batch(file, number);
        return 0;
    }
    flag = number ? IOSQE_ASYNC : 0;
    if (!strcmp(arguments[1], "kinds"))
        kinds(file);
    else if (!strcmp(arguments[1], "ask"))
        ask(file);
    else if (!strcmp(arguments[1], "close"))
        close_at_once();
    else if (!strcmp(arguments[1], "eager"))
        eager(file);
    else if (!strcmp(arguments[1], "paced"))
        paced(file);
    else
        cost(file);
    return 0;
}
