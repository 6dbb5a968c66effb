//! Whether a process can spare tasks for kernel workers. agent/preload/tasks.c decides.

#![expect(unsafe_code, reason = "calls the steering library's own code")]

use std::ffi::{c_char, c_uint};

unsafe extern "C" {
    fn tasks_room(folder: *const c_char) -> c_uint;
}

/// The limit that a process is near, if there is one.
pub fn near_limit(pid: u32) -> Option<&'static str> {
    let folder = format!("/proc/{pid}\0");
    // SAFETY: it is a C string, which the function only reads.
    match unsafe { tasks_room(folder.as_ptr().cast()) } {
        2 => Some("its cgroup's pids.max (TasksMax under systemd)"),
        3 => Some("its RLIMIT_NPROC (ulimit -u), against which every task of the host is counted"),
        4 => Some("kernel.pid_max or kernel.threads-max"),
        _ => None,
    }
}
