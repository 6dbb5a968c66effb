//! What the process and its engines have used.

use std::time::{Duration, Instant};

use uring_engine::{Control, Direction, Stats};

/// The totals at one moment.
pub struct Mark {
    at: Instant,
    stats: Stats,
    cpu: Duration,
    sleeps: u64,
}

/// The figures of the time since a mark.
#[derive(Clone, Copy)]
pub struct Usage {
    pub bytes_per_second: f64,
    pub latency_us: f64,
    pub cpu_us_per_io: f64,
    pub wake_ups_per_io: f64,
    /// The share of I/Os that the completion pool verified.
    pub pooled: f64,
}

impl Mark {
    #[expect(unsafe_code, reason = "calls getrusage")]
    pub fn now(control: &Control) -> Self {
        // SAFETY: the structure is plain numbers, and the call fills it in.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage
        };
        let time =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        Self {
            stats: control.stats(Direction::Read),
            at: Instant::now(),
            cpu: time(usage.ru_utime) + time(usage.ru_stime),
            sleeps: usage.ru_nvcsw as u64,
        }
    }

    pub fn usage(&self, control: &Control) -> Usage {
        let now = Self::now(control);
        let stats = now.stats.since(&self.stats);
        let ios = stats.counters.ios as f64;
        Usage {
            bytes_per_second: stats.counters.bytes as f64 / (now.at - self.at).as_secs_f64(),
            latency_us: stats.latency_ns.mean().unwrap_or(f64::NAN) / 1e3,
            cpu_us_per_io: (now.cpu - self.cpu).as_secs_f64() * 1e6 / ios,
            wake_ups_per_io: (now.sleeps - self.sleeps) as f64 / ios,
            pooled: stats.counters.pooled_ios as f64 / ios,
        }
    }
}

/// The median of one figure over the rounds.
pub fn median(rounds: &[Usage], figure: fn(&Usage) -> f64) -> f64 {
    ringtune_model::Ratio::of(rounds.iter().map(figure)).map_or(f64::NAN, |ratio| ratio.median)
}

/// The cells for latency, CPU and wake-ups per I/O.
pub fn cells(rounds: &[Usage]) -> String {
    format!(
        "{:.0} | {:.1} | {:.2}",
        median(rounds, |usage| usage.latency_us),
        median(rounds, |usage| usage.cpu_us_per_io),
        median(rounds, |usage| usage.wake_ups_per_io),
    )
}
