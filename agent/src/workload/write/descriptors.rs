//! Shares the limit on open files among jobs.

use rustix::process::{Resource, getrlimit};

/// For the probes, the outputs and the dashboard, which may not be open yet.
const KEPT_BACK: u64 = 128;
/// What a job needs besides its files: two rings, and a folder.
const FOR_A_JOB: u64 = 3;

fn spare() -> u64 {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    limit.saturating_sub(open as u64 + KEPT_BACK)
}

/// How many jobs can have a file open that takes `each` descriptors. It is at least 1.
pub fn jobs_at_once(each: u64) -> u64 {
    (spare() / (FOR_A_JOB + each)).max(1)
}

/// How many such files each of `jobs` can have open. It is at least 1, and at most a million.
pub fn files_at_once(jobs: u64, each: u64) -> u64 {
    ((spare() / jobs).saturating_sub(FOR_A_JOB) / each).clamp(1, 1_000_000)
}
