//! What the host says of this process: processor time, device reads, demand and free cores.

use std::fs::{self, File};
use std::os::unix::fs::FileExt as _;

use rustix::thread::{CpuSet, Pid, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

/// Demand is judged from this many of the consumers.
const SAMPLED_THREADS: usize = 8;

pub(super) fn cpu_ns() -> u64 {
    clock_ns(ClockId::ProcessCPUTime)
}

pub(super) fn monotonic_ns() -> u64 {
    clock_ns(ClockId::Monotonic)
}

fn clock_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The process's I/O accounting, kept open because it is read for every slice.
pub(super) struct Accounting(Option<File>);

impl Accounting {
    pub(super) fn open() -> Self {
        Self(File::open("/proc/self/io").ok())
    }

    /// The bytes that the process has caused to be read from devices.
    pub(super) fn device_bytes(&self) -> Option<u64> {
        let mut text = [0; 512];
        let length = self.0.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut lines = std::str::from_utf8(&text[..length]).ok()?.lines();
        lines
            .find_map(|line| line.strip_prefix("read_bytes: "))?
            .parse()
            .ok()
    }
}

/// The scheduler's totals at one moment. They move by ticks, so compare them over many.
pub(super) struct Schedule {
    /// The cores on which the consumers may run.
    pub(super) cores: u32,
    /// The time for which those cores have run any program.
    pub(super) busy_ns: Option<u64>,
    /// The time for which each sampled consumer has run, or been ready to.
    runnable_ns: Vec<(u32, u64)>,
}

impl Schedule {
    pub(super) fn read(threads: &[u32]) -> Self {
        let threads = &threads[..threads.len().min(SAMPLED_THREADS)];
        let affinity =
            |thread: &u32| sched_getaffinity(Pid::from_raw(i32::try_from(*thread).ok()?)).ok();
        let mut masks: Vec<_> = threads.iter().filter_map(affinity).collect();
        masks.extend(
            masks
                .is_empty()
                .then(|| sched_getaffinity(None).ok())
                .flatten(),
        );
        let allowed =
            |cpu: usize| cpu < CpuSet::MAX_CPU && masks.iter().any(|mask| mask.is_set(cpu));
        // This one also knows of a cgroup's quota.
        let quota = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
        Self {
            cores: (0..CpuSet::MAX_CPU)
                .filter(|cpu| allowed(*cpu))
                .count()
                .min(quota) as u32,
            busy_ns: fs::read_to_string("/proc/stat").ok().map(|stat| {
                busy_ticks(&stat, allowed) * 1_000_000_000
                    / rustix::param::clock_ticks_per_second().max(1)
            }),
            runnable_ns: threads
                .iter()
                .filter_map(|thread| Some((*thread, runnable_ns(*thread)?)))
                .collect(),
        }
    }

    /// The mean time for which a consumer has been runnable since `earlier`.
    pub(super) fn runnable_since(&self, earlier: &Self) -> Option<f64> {
        let before = |thread| {
            earlier
                .runnable_ns
                .iter()
                .find(|(known, _)| *known == thread)
                .map(|(_, ns)| *ns)
        };
        let times: Vec<_> = self
            .runnable_ns
            .iter()
            .filter_map(|(thread, now)| now.checked_sub(before(*thread)?))
            .collect();
        (!times.is_empty()).then(|| times.iter().sum::<u64>() as f64 / times.len() as f64)
    }
}

/// User, nice and system time on the allowed cores.
fn busy_ticks(stat: &str, allowed: impl Fn(usize) -> bool) -> u64 {
    let busy = |line: &str| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        allowed(cpu.parse().ok()?).then(|| {
            times
                .split(' ')
                .take(3)
                .filter_map(|ticks| ticks.parse::<u64>().ok())
                .sum::<u64>()
        })
    };
    stat.lines().filter_map(busy).sum()
}

fn runnable_ns(thread: u32) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/self/task/{thread}/schedstat")).ok()?;
    let total = text
        .split(' ')
        .take(2)
        .filter_map(|ns| ns.parse::<u64>().ok())
        .sum();
    // A kernel that keeps no such statistics gives zeros.
    (total > 0).then_some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_allowed_cores_count_as_busy() {
        let stat = "cpu  11 22 33 900\ncpu0 1 2 3 400\ncpu1 10 20 30 500\nintr 7 7 7\n";
        assert_eq!(busy_ticks(stat, |cpu| cpu == 1), 60);
    }
}
