// A kernel worker is a task. A request for which none can start is cancelled, and one that does
// start may take the place that the program needs for its next fork. So workers are asked for only
// far from every limit.

#include "tasks.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEAST_FREE_TASKS 64ul

// Reads a whole file as a string. One that does not fit is an error.
static bool read_text(const char *folder, const char *name, char *text, size_t size) {
    if ((size_t)snprintf(text, size, "%s/%s", folder, name) >= size)
        return errno = ENAMETOOLONG, false;
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size);
    close(fd);
    if (length <= 0 || (size_t)length == size)
        return errno = EIO, false;
    text[length] = 0;
    return true;
}

// The kernel writes "no limit" as a word.
static unsigned long number(const char *text) {
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    return end == text ? ULONG_MAX : value;
}

static bool is_short(unsigned long used, unsigned long limit) {
    return used > limit / 2 || limit - used < LEAST_FREE_TASKS;
}

// Every task of the host is counted against the user, as nothing cheap tells which are theirs.
static enum room room_on_host(const char *folder) {
    static const char LABEL[] = "Max processes";
    char text[2048];
    const char *found;
    if (!read_text("/proc", "loadavg", text, sizeof text) || !(found = strchr(text, '/')))
        return ROOM_UNKNOWN;
    unsigned long used = number(found + 1);
    if (!read_text(folder, "limits", text, sizeof text) || !(found = strstr(text, LABEL)))
        return ROOM_UNKNOWN;
    if (is_short(used, number(found + strlen(LABEL))))
        return ROOM_SHORT_FOR_USER;
    for (const char *const *name = (const char *[]){"pid_max", "threads-max", NULL}; *name; name++)
        if (read_text("/proc/sys/kernel", *name, text, sizeof text) && is_short(used, number(text)))
            return ROOM_SHORT_ON_HOST;
    return ROOM_ENOUGH;
}

// Goes up from the cgroup at `path` to the top of its mount. A cgroup need not have the controller,
// and a container may have only its own part of the path mounted.
static enum room room_in_cgroups(char *path, size_t top_length) {
    for (char text[640];; *strrchr(path, '/') = 0) {
        if (read_text(path, "pids.max", text, sizeof text)) {
            unsigned long limit = number(text);
            if (!read_text(path, "pids.current", text, sizeof text))
                return ROOM_UNKNOWN;
            if (is_short(number(text), limit))
                return ROOM_SHORT_IN_CGROUP;
        } else if (errno != ENOENT) {
            return ROOM_UNKNOWN;
        }
        if (strlen(path) <= top_length)
            return ROOM_ENOUGH;
    }
}

static enum room room_in_cgroup(const char *folder) {
    char text[4096], path[512];
    if (!read_text(folder, "cgroup", text, sizeof text))
        return errno == ENOENT ? ROOM_ENOUGH : ROOM_UNKNOWN;
    // The controller has a hierarchy of its own in version 1. Version 2 has one for all.
    const char *own = strstr(text, ":pids:/");
    const char *found = own ? own : strstr(text, "0::/");
    if (!found)
        return ROOM_ENOUGH;
    const char *top = own ? "/sys/fs/cgroup/pids" : "/sys/fs/cgroup";
    const char *name = strchr(found, '/');
    int length = snprintf(path, sizeof path, "%s%.*s", top, (int)strcspn(name, "\n"), name);
    return (size_t)length < sizeof path ? room_in_cgroups(path, strlen(top)) : ROOM_UNKNOWN;
}

enum room tasks_room(const char *folder) {
    int saved_errno = errno;
    enum room room = room_on_host(folder);
    if (room == ROOM_ENOUGH)
        room = room_in_cgroup(folder);
    errno = saved_errno;
    return room;
}
