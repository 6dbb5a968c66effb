// The limits on tasks. The agent links this too, as it can see the cgroups above a container.

#pragma once

#include <stdbool.h>

// agent/src/steer/tasks.rs knows these numbers.
enum room {
    ROOM_ENOUGH,
    ROOM_UNKNOWN,
    ROOM_SHORT_IN_CGROUP,
    ROOM_SHORT_FOR_USER,
    ROOM_SHORT_ON_HOST
};

// Whether the process at `folder`, such as "/proc/self", can spare tasks for kernel workers.
enum room tasks_room(const char *folder);
