// The library that `ringtune steer` preloads. It stands in front of liburing's submit calls,
// applies the process's rule to the requests that wait, and then calls liburing.

#include "flags.h"
#include "safety.h"
#include "workers.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>

#define EXPORT __attribute__((visibility("default")))

// The function that the program would have called without us.
struct original {
    const char *name;
    void *_Atomic function;
    _Atomic bool in_liburing_2; // else the layout of its rings is unknown
};

static const char *const LIBRARIES[] = {"liburing.so.2", "liburing-ffi.so.2", "liburing.so.1"};
#define KNOWN_LIBRARIES 2u

static void *look_up(struct original *original) {
    void *function = dlsym(RTLD_NEXT, original->name);
    // RTLD_NEXT does not see a liburing that came in privately, with a plug-in. The handle is kept,
    // so that the function cannot be unloaded.
    for (unsigned index = 0; index < sizeof LIBRARIES / sizeof *LIBRARIES; index++) {
        void *library = dlopen(LIBRARIES[index], RTLD_LAZY | RTLD_NOLOAD);
        void *found = library ? dlsym(library, original->name) : NULL;
        if (found && (!function || found == function)) {
            function = found;
            original->in_liburing_2 = index < KNOWN_LIBRARIES;
            break;
        }
    }
    dlerror();
    return original->function = function;
}

static void *function_of(struct original *original) {
    void *function = original->function;
    return function ? function : look_up(original);
}

static void steer(struct ring *ring) {
    bool known = ring_is_known(ring);
    if (known)
        safety_observe(ring);
    struct rule rule;
    bool steered = known && policy_file_rule(&rule);
    workers_cap(ring, steered ? &rule : NULL);
    if (steered)
        flags_rewrite(ring, &rule);
}

#define WRAP(call, parameters, arguments)                                                          \
    static struct original original_##call = {.name = #call};                                      \
    EXPORT int call parameters {                                                                   \
        __typeof__(&call) function = function_of(&original_##call);                                \
        if (!function)                                                                             \
            return -ENOSYS;                                                                        \
        if (original_##call.in_liburing_2)                                                         \
            steer(ring);                                                                           \
        return function arguments;                                                                 \
    }

// clang-format off
WRAP(io_uring_submit, (struct ring *ring), (ring))
WRAP(io_uring_submit_and_get_events, (struct ring *ring), (ring))
WRAP(io_uring_submit_and_wait, (struct ring *ring, unsigned count), (ring, count))
WRAP(io_uring_submit_and_wait_timeout,
     (struct ring *ring, void *cqe, unsigned count, void *timeout, void *signals),
     (ring, cqe, count, timeout, signals))
WRAP(io_uring_submit_and_wait_min_timeout,
     (struct ring *ring, void *cqe, unsigned count, void *timeout, unsigned least, void *signals),
     (ring, cqe, count, timeout, least, signals))
WRAP(io_uring_submit_and_wait_reg,
     (struct ring *ring, void *cqe, unsigned count, int index),
     (ring, cqe, count, index))
// clang-format on

EXPORT void io_uring_queue_exit(struct ring *ring) {
    static struct original original = {.name = "io_uring_queue_exit"};
    void (*function)(struct ring *) = function_of(&original);
    if (original.in_liburing_2)
        workers_release(ring);
    if (function)
        function(ring);
}

__attribute__((constructor)) static void start(void) {
    int saved_errno = errno;
    policy_file_open();
    safety_start();
    workers_watch();
    // The loader may allocate, so it is asked now rather than on the submit path. Only a liburing
    // that is loaded later has to be looked up there, once.
    if (dlsym(RTLD_NEXT, original_io_uring_submit.name)) {
        look_up(&original_io_uring_submit);
        look_up(&original_io_uring_submit_and_get_events);
        look_up(&original_io_uring_submit_and_wait);
        look_up(&original_io_uring_submit_and_wait_timeout);
        look_up(&original_io_uring_submit_and_wait_min_timeout);
        look_up(&original_io_uring_submit_and_wait_reg);
    }
    dlerror();
    errno = saved_errno;
}
