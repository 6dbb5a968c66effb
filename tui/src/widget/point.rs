//! One column of a chart.

use ringtune_model::Histogram;

/// Two quantiles, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Latency {
    pub p50: f32,
    pub p99: f32,
}

impl Latency {
    pub fn of(timing: &Histogram) -> Option<Self> {
        Some(Self {
            p50: timing.quantile(0.5)? as f32,
            p99: timing.quantile(0.99)? as f32,
        })
    }
}

/// The figures are sums, so that points can be added up. Latency is that of the slowest of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point<'a> {
    pub bytes: f64,
    /// What went to a disk without io_uring, beside `bytes`.
    pub outside_bytes: f64,
    pub seconds: f64,
    pub ios: f64,
    pub handed_over: f64,
    /// The sum, over the I/Os, of the depth that each met.
    pub depth_sum: f64,
    pub latency: Option<Latency>,
    /// The time in it, beside `seconds`, of which nothing is known.
    pub gap_seconds: Option<f64>,
    pub change: Option<u64>,
    pub phase: Option<&'a str>,
    pub is_cursor: bool,
}

impl Point<'_> {
    /// This point and the one after it, as one.
    pub fn then(self, later: Self) -> Self {
        let slower = |one: Latency, other: Latency| Latency {
            p50: one.p50.max(other.p50),
            p99: one.p99.max(other.p99),
        };
        let gaps = self.gap_seconds.into_iter().chain(later.gap_seconds);
        Self {
            bytes: self.bytes + later.bytes,
            outside_bytes: self.outside_bytes + later.outside_bytes,
            seconds: self.seconds + later.seconds,
            ios: self.ios + later.ios,
            handed_over: self.handed_over + later.handed_over,
            depth_sum: self.depth_sum + later.depth_sum,
            latency: self.latency.into_iter().chain(later.latency).reduce(slower),
            gap_seconds: gaps.reduce(|one, other| one + other),
            change: later.change.or(self.change),
            phase: later.phase.or(self.phase),
            is_cursor: self.is_cursor || later.is_cursor,
        }
    }

    /// Bytes a second, with those that went round io_uring.
    pub fn total_rate(&self) -> f64 {
        self.per_second(self.bytes + self.outside_bytes)
    }

    pub(super) fn per_second(&self, sum: f64) -> f64 {
        if self.seconds > 0.0 {
            sum / self.seconds
        } else {
            0.0
        }
    }

    pub(super) fn per_io(&self, sum: f64) -> Option<f64> {
        (self.ios > 0.0).then(|| sum / self.ios)
    }
}
