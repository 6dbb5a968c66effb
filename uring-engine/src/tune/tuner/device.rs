//! What a tuner does about its device: it times lone I/Os, and follows the knee.

use ringtune_model::{Key, Observation, Regime, Source};

use super::{Phase, RESTING_NS, Tuner};
use crate::tune::MS;
use crate::tune::knee::{Knee, Terms};
use crate::tune::load::Load;
use crate::tune::pair::Slice;
use crate::tune::propose::most_depth;

const GAUGE_NS: u64 = 4 * MS;

/// Why I/Os are timed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gauge {
    /// To tell a slow device from a fast one, by short I/Os.
    Device,
    /// For the knee, since the size of the stream's I/Os is new.
    Size,
    /// For the knee, together with the host's other tuners.
    Tick,
    /// Not lone I/Os, but twice the depth, after a tick. One stream can gain by that at the others'
    /// cost, but all together only if the device has more to give.
    Double,
}

impl Tuner {
    /// Whether depth decides how many I/Os a device has. Under the kernel's read-ahead it does not.
    pub(super) fn has_knee(&self, regime: Regime) -> bool {
        self.explores()
            && self.config.movable.contains(Key::Depth)
            && regime.source != Source::Cached
            && !regime.is_read_ahead()
    }

    pub(super) fn follows_knee(&self) -> bool {
        self.regime.is_some_and(|regime| self.has_knee(regime)) && !self.watch.load.is_paced()
    }

    /// Keeps to the depth that the device's other users leave.
    pub(super) fn follow_limit(&mut self) {
        let policy = self.search(|search, config| config.allow(&search.incumbent));
        let reason = match self.config.most_depth {
            Some(most) => format!("the device's knee leaves each stream a depth of {most}"),
            None => "the device's other users no longer limit the depth".into(),
        };
        if matches!(self.phase, Phase::Trying(_)) {
            self.phase = Phase::Holding;
        }
        self.adopt(policy.unwrap_or(self.incumbent), reason);
    }

    /// The most depth that may be applied without a trial.
    fn most_guessed_depth(&self) -> u32 {
        let config = &self.config;
        let own = most_depth(self.watch.load.blocks_per_io() * config.block_bytes as f64);
        match config.predict && !config.has_bounds() {
            true => own.min(config.most_depth.unwrap_or(own)),
            false => 0,
        }
    }

    pub(super) fn follow_knee(&mut self, seen: &Observation) {
        let terms = Terms {
            policy: self.incumbent,
            is_slow: self.regime.is_some_and(|regime| regime.slow_device),
            proven_ns: self.search(|search, _| search.proven_ns).unwrap_or(0.0),
            most_depth: self.most_guessed_depth(),
        };
        if let Some((depth, reason)) = self.knee.see(seen, &self.watch.load, &terms) {
            self.search(|search, config| search.follow_knee(config, depth, reason));
            self.phase = Phase::Holding;
        }
    }

    pub(super) fn gauge(&mut self, gauge: Gauge) {
        let mut lone = self.incumbent;
        (lone.depth, lone.async_blocks, lone.async_depth) = (1, None, None);
        let is_sequential = |regime: Regime| regime.run_blocks == Regime::SEQUENTIAL;
        if gauge == Gauge::Device && self.watch.regime().is_none_or(is_sequential) {
            lone.combine = 1;
        }
        // A stream's first lone I/O may still wait behind those of others.
        let first_ios = 2 * u64::from(self.watch.load.consumers);
        let slice = Slice::after_ios(self.config.allow(&lone), GAUGE_NS, first_ios);
        self.phase = Phase::Gauging(slice, gauge);
    }

    pub(super) fn gauged(&mut self, load: &Load, gauge: Gauge) {
        self.phase = Phase::Holding;
        if gauge == Gauge::Double {
            return self.knee.doubled(load);
        }
        let wait_ns = load.wait_ns.unwrap_or(load.active_ns);
        if gauge == Gauge::Device {
            self.watch.gauged(load.per_io(wait_ns));
        }
        if self.watch.regime() != self.regime {
            self.knee = Knee::default();
        }
        // Reads that the page cache served say nothing of the device.
        let lone_ns = (wait_ns as f64 / load.waited_ios() as f64).max(load.latency_ns());
        let blocks = match gauge {
            Gauge::Device => load.blocks_per_io(),
            _ => self.watch.load.blocks_per_io(),
        };
        if self.knee.gauged(lone_ns, blocks, gauge == Gauge::Tick) {
            self.search(|search, _| search.proven_ns = 0.0);
        }
        let mut double = self.incumbent;
        double.depth *= 2;
        if let Some(latency_ns) = self.knee.queued_ns()
            && gauge == Gauge::Tick
            && self.regime.is_some_and(|regime| regime.slow_device)
            && double.depth <= self.most_guessed_depth()
        {
            let length_ns = ((8.0 * latency_ns) as u64).min(RESTING_NS);
            let first_ios = 2 * u64::from(double.depth) * u64::from(load.consumers);
            self.phase = Phase::Gauging(
                Slice::after_ios(double, length_ns, first_ios),
                Gauge::Double,
            );
        }
    }

    /// Whether a slice under the start would bring back a queue that the device's other users have
    /// been spared.
    pub(super) fn start_would_queue(&self) -> bool {
        let (start, is_slow) = (self.config.start, |regime: Regime| regime.slow_device);
        self.config.allow(&start) != start
            || self.follows_knee()
                && self.regime.is_some_and(is_slow)
                && start.depth > 2 * self.incumbent.depth
    }
}
