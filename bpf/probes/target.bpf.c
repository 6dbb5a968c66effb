// Hooks: sched_process_fork and sched_process_exit. They keep the sets of target processes, and of
// those with rings that are running, up to date.
#include "target.h"

#define NAMESPACE_LEVELS 32
#define CGROUP_LEVELS 32

// The kernel lends its tracing helpers only to programs that declare a compatible licence.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile struct config config = {};

__noinline int namespace_pid(__u64 pid_address) {
    struct pid *pid = (void *)pid_address;
    __u32 deepest = peek(pid->level);
    void *numbers = (void *)pid + bpf_core_field_offset(struct pid, numbers);
    for (__u32 level = 1; level <= NAMESPACE_LEVELS && level <= deepest; level++) {
        struct upid *number = numbers + level * bpf_core_type_size(struct upid);
        if (peek(peek(number->ns)->ns.inum) == config.pid_namespace)
            return peek(number->nr);
    }
    return 0;
}

__noinline int in_target_cgroup(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct cgroup *cgroup = task->cgroups->dfl_cgrp;
    for (int level = 0; level < CGROUP_LEVELS && address_of(cgroup); level++) {
        if (cgroup->kn->id == config.cgroup)
            return true;
        cgroup = cgroup->self.parent->cgroup; // a load through null gives null
    }
    return false;
}

// A stranger's child clears its bit, which is what makes a reused process id safe.
SEC("tp_btf/sched_process_fork")
int BPF_PROG(rt_fork, struct task_struct *parent, struct task_struct *child) {
    if (child->pid != child->tgid)
        return 0;
    __u32 pid = visible_pid(child);
    __u64 *members = element(&rt_members, pid / 64);
    if (!pid || !members)
        return 0;
    __u64 bit = 1ULL << pid % 64;
    if (is_target(parent))
        __sync_fetch_and_or(members, bit);
    else
        __sync_fetch_and_and(members, ~bit);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(rt_exit, struct task_struct *task) {
    __u32 pid = task->signal->live.counter ? 0 : visible_pid(task);
    __u64 *running = element(&rt_running, pid / 64), bit = 1ULL << pid % 64;
    if (pid && running && *running & bit)
        __sync_fetch_and_and(running, ~bit);
    return 0;
}
