// Whether a task belongs to the target.
#pragma once

#include "maps.h"

// Both look at the current task or its child, and are slow enough to keep off the common path.
int namespace_pid(__u64 pid_address);
int in_target_cgroup(void);

// The task's process id as the loader sees it, or 0 if the loader cannot see it.
static __always_inline __u32 visible_pid(struct task_struct *task) {
    if (!config.pid_namespace)
        return task->tgid;
    return namespace_pid(address_of(task->group_leader->thread_pid));
}

static __always_inline bool is_target(struct task_struct *current) {
    if (config.target == TARGET_ALL)
        return true;
    if (config.target == TARGET_CGROUP)
        return in_target_cgroup();
    __u32 pid = visible_pid(current);
    __u64 *members = element(&rt_members, pid / 64);
    return members && *members >> pid % 64 & 1;
}
