//! What the work costs this process, its kernel workers included.
#![expect(unsafe_code, reason = "rustix does not wrap getrusage")]

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    pub cpu_ns: u64,
    /// How often a thread slept, and so had to be woken.
    pub wakeups: u64,
}

impl Cost {
    /// The totals since the process started.
    fn now() -> Self {
        // SAFETY: all zeros is a valid `rusage`, and the call only fills it in. It cannot fail for
        // the caller's own process.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage
        };
        let ns = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000;
        Self {
            cpu_ns: ns(usage.ru_utime) + ns(usage.ru_stime),
            wakeups: usage.ru_nvcsw as u64,
        }
    }

    /// Does `work`, and adds what it cost.
    pub fn of<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let before = Self::now();
        work().map(|done| (done, Self::now().since(before)))
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            cpu_ns: self.cpu_ns.saturating_sub(earlier.cpu_ns),
            wakeups: self.wakeups.saturating_sub(earlier.wakeups),
        }
    }
}
