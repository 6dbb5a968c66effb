//! Observations added up, and the figures that follow from them.

use std::ops::Deref;

use ringtune_model::Observation;

/// Demand is paced when the consumers want to run for less than this share of the time.
const FULL_DEMAND: f64 = 0.75;

/// Consecutive observations under one policy. Levels, such as means, are the latest ones.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load(Observation);

impl Deref for Load {
    type Target = Observation;

    fn deref(&self) -> &Observation {
        &self.0
    }
}

impl Load {
    pub(super) fn add(&mut self, seen: &Observation) {
        let sum = &mut self.0;
        for (sum, more) in [
            (&mut sum.elapsed_ns, seen.elapsed_ns),
            (&mut sum.active_ns, seen.active_ns),
            (&mut sum.bytes, seen.bytes),
            (&mut sum.ios, seen.ios),
            (&mut sum.io_blocks, seen.io_blocks),
            (&mut sum.direct_ios, seen.direct_ios),
            (&mut sum.async_ios, seen.async_ios),
            (&mut sum.full_ios, seen.full_ios),
            (&mut sum.in_flight_sum, seen.in_flight_sum),
            (&mut sum.waits, seen.waits),
        ] {
            *sum = sum.saturating_add(more);
        }
        for (sum, more) in [
            (&mut sum.wait_ns, seen.wait_ns),
            (&mut sum.submit_ns, seen.submit_ns),
            (&mut sum.cpu_ns, seen.cpu_ns),
            (&mut sum.device_bytes, seen.device_bytes),
        ] {
            *sum = more
                .map(|more| sum.unwrap_or(0).saturating_add(more))
                .or(*sum);
        }
        for (level, latest) in [
            (&mut sum.demand, seen.demand),
            (&mut sum.spare_cores, seen.spare_cores),
            (&mut sum.probed.dispatch_ns, seen.probed.dispatch_ns),
            (&mut sum.probed.inline_ns, seen.probed.inline_ns),
            (&mut sum.probed.device_ns, seen.probed.device_ns),
        ] {
            *level = latest
                .filter(|level| level.is_finite() && *level >= 0.0)
                .or(*level);
        }
        sum.probed.workers = seen.probed.workers.or(sum.probed.workers);
        sum.can_balance = seen.can_balance;
        sum.p99_ns = sum.p99_ns.max(seen.p99_ns);
        sum.consumers = sum.consumers.max(seen.consumers).max(1);
    }

    /// The score: bytes for each second in which there was work.
    pub(super) fn rate(&self) -> f64 {
        self.bytes as f64 * 1e9 / self.active_ns.max(1) as f64
    }

    pub(super) fn per_io(&self, total: u64) -> f64 {
        total as f64 / self.ios.max(1) as f64
    }

    pub(super) fn blocks_per_io(&self) -> f64 {
        self.per_io(self.io_blocks).max(1.0)
    }

    pub(super) fn in_flight(&self) -> f64 {
        self.per_io(self.in_flight_sum).max(1.0)
    }

    /// The consumers' time, added up.
    pub(super) fn thread_ns(&self) -> u64 {
        self.active_ns.saturating_mul(self.consumers.into())
    }

    /// How long an I/O stays in flight, by Little's law.
    pub(super) fn latency_ns(&self) -> f64 {
        self.in_flight() * self.per_io(self.thread_ns())
    }

    /// The same, unless timed I/Os were faster: short streams are not deep all the time.
    pub(super) fn queue_latency_ns(&self) -> f64 {
        self.latency_ns().min(self.p99_ns().unwrap_or(f64::MAX))
    }

    /// The I/Os that were waited for, or all if that is not known.
    pub(super) fn waited_ios(&self) -> u64 {
        if self.waits > 0 { self.waits } else { self.ios }
    }

    /// The share of their time that the consumers spent blocked on I/O.
    pub(super) fn wait_share(&self) -> Option<f64> {
        Some((self.wait_ns? as f64 / self.thread_ns().max(1) as f64).min(1.0))
    }

    /// The consumers' time outside waits.
    pub(super) fn busy_ns(&self) -> Option<u64> {
        Some(self.thread_ns().saturating_sub(self.wait_ns?))
    }

    /// The consumers' time outside waits and submissions.
    pub(super) fn work_ns(&self) -> Option<u64> {
        Some(self.busy_ns()?.saturating_sub(self.submit_ns?))
    }

    pub(super) fn p99_ns(&self) -> Option<f64> {
        self.p99_ns.map(|p99| p99 as f64)
    }

    pub(super) fn cpu_ns_per_gib(&self) -> Option<f64> {
        Some(self.cpu_ns? as f64 * f64::from(1 << 30) / self.bytes.max(1) as f64)
    }

    pub(super) fn is_paced(&self) -> bool {
        self.demand.is_some_and(|demand| demand < FULL_DEMAND)
    }
}
