// liburing 2's `struct io_uring`. Programs embed it and inline code that reads it, so it is part of
// that library's ABI; declaring it here spares the build a dependency on liburing's headers.

#pragma once

#include <linux/io_uring.h>
#include <stddef.h>

struct ring {
    struct {
        unsigned *head, *tail, *mask, *entries, *flags, *dropped, *array;
        struct io_uring_sqe *sqes;
        unsigned first_waiting, next_free; // requests prepared, and not yet shown to the kernel
        size_t mapped_bytes;
        void *mapping;
        unsigned unused[4];
    } sq;
    struct {
        unsigned *head, *tail, *mask, *entries, *flags, *overflow;
        void *cqes;
        size_t mapped_bytes;
        void *mapping;
        unsigned unused[4];
    } cq;
    unsigned setup_flags;
    int fd;
};
