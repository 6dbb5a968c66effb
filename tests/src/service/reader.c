// A liburing program that steering can speed up: it hands over small reads, one at a time.
//
//   reader FILE PAUSE_US
//
// It reads FILE round and round, and sleeps after each read if it is told to. For each line of
// input it prints "answer 1" if its last read went to a worker, else "answer 0". It ends with its
// input.

#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static _Atomic int handed_over = 1;

static void *answer(void *unused) {
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout))
        printf("answer %d\n", handed_over);
    exit(0);
    return unused;
}

int main(int count, char **arguments) {
    static char buffer[8192];
    struct io_uring ring;
    pthread_t thread;
    int file = count == 3 ? open(arguments[1], O_RDONLY) : -1;
    if (file < 0 || io_uring_queue_init(4, &ring, 0) || pthread_create(&thread, NULL, answer, NULL))
        return 2;
    // So that a read which is not cached brings in only its own pages.
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
    int pause_us = atoi(arguments[2]);
    for (off_t offset = 0, size = lseek(file, 0, SEEK_END);;
         offset = (offset + sizeof buffer) % size) {
        struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
        struct io_uring_cqe *cqe;
        io_uring_prep_read(sqe, file, buffer, sizeof buffer, offset);
        sqe->flags = IOSQE_ASYNC;
        if (io_uring_submit(&ring) != 1 || io_uring_wait_cqe(&ring, &cqe) || cqe->res <= 0)
            return 3;
        io_uring_cqe_seen(&ring, cqe);
        handed_over = !!(sqe->flags & IOSQE_ASYNC);
        if (pause_us)
            usleep(pause_us);
    }
}
