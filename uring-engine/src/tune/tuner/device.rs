//! What a tuner does about its device: it times lone I/Os, and follows the knee.

use ringtune_model::{Key, Observation, Regime, Source};

use super::{Phase, RESTING_NS, Tuner};
use crate::tune::MS;
use crate::tune::knee::{Knee, Sequel, Terms};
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

    fn terms(&self) -> Terms {
        Terms {
            policy: self.incumbent,
            is_slow: self.is_on_slow_device(),
            proven_ns: self.search(|search, _| search.proven_ns).unwrap_or(0.0),
            most_depth: self.most_guessed_depth(),
        }
    }

    fn is_on_slow_device(&self) -> bool {
        self.regime.is_some_and(|regime| regime.slow_device)
    }

    fn take_depth(&mut self, (depth, reason): (u32, String)) {
        self.search(|search, config| search.follow_knee(config, depth, reason));
        self.phase = Phase::Holding;
    }

    pub(super) fn follow_knee(&mut self, seen: &Observation) {
        if let Some(change) = self.knee.see(seen, &self.watch.load, &self.terms()) {
            self.take_depth(change);
        }
    }

    /// Whether a trial would be wasted, since depth may move or a tick is near.
    pub(super) fn is_busy_with_knee(&self) -> bool {
        self.follows_knee()
            && (self.knee.is_moving()
                || self.is_on_slow_device() && self.knee.is_tick_near(self.host_ns))
    }

    /// Whether lone I/Os are best left to the next tick. On a shared queue each stream's rate jumps
    /// with the others' depths, and a gauge would time their queue and disturb them in turn.
    pub(super) fn awaits_tick(&self) -> bool {
        self.regime == self.watch.regime()
            && self.is_on_slow_device()
            && self.follows_knee()
            && self.knee.queued_ns().is_some()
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
        let slice = Slice::new(self.config.allow(&lone), GAUGE_NS, None).after(first_ios);
        self.phase = Phase::Gauging(slice, gauge);
    }

    pub(super) fn gauged(&mut self, load: &Load, gauge: Gauge) {
        self.phase = Phase::Holding;
        if gauge == Gauge::Double {
            let mut terms = self.terms();
            let change = self.knee.doubled(load, &mut terms);
            self.search(|search, _| search.proven_ns = terms.proven_ns);
            return change.map_or((), |change| self.take_depth(change));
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
        if gauge == Gauge::Tick && self.is_on_slow_device() {
            match self.knee.after_tick(lone_ns, &self.terms()) {
                Some(Sequel::Cut(depth, reason)) => self.take_depth((depth, reason)),
                Some(Sequel::Double { latency_ns }) => self.double(latency_ns, load.consumers),
                None => {}
            }
        }
    }

    fn double(&mut self, latency_ns: f64, consumers: u32) {
        let mut double = self.incumbent;
        double.depth *= 2;
        let length_ns = ((8.0 * latency_ns) as u64).min(RESTING_NS);
        let first_ios = 2 * u64::from(double.depth) * u64::from(consumers);
        let slice = Slice::new(double, length_ns, None).after(first_ios);
        self.phase = Phase::Gauging(slice, Gauge::Double);
    }

    /// Whether a slice under the start would bring back a queue that the device's other users have
    /// been spared.
    pub(super) fn start_would_queue(&self) -> bool {
        let start = self.config.start;
        self.config.allow(&start) != start
            || self.follows_knee()
                && self.is_on_slow_device()
                && start.depth > 2 * self.incumbent.depth
    }
}
