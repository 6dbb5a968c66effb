//! Tells what kind of load is running, and when that changes.

use ringtune_model::{Observation, Regime, Source};

use super::{MS, load::Load};

/// The first window of a policy is short, so that short jobs gain too.
const FIRST_WINDOW_NS: u64 = 2 * MS;
const WINDOW_NS: u64 = 15 * MS;
const WINDOW_IOS: u64 = 8;
/// Windows in a row that make a change of source or size; and of anything else, which is noisier.
const PLAIN_WINDOWS: u32 = 2;
const SUBTLE_WINDOWS: u32 = 8;
/// Read-ahead comes in bursts, so a load is cached only once this much needed no device.
const QUIET_BYTES: u64 = 32 << 20;
const QUIET_NS: u64 = 1000 * MS;
const SLOW_DEVICE_NS: f64 = 500_000.0;
const HEAVY_NS_PER_8_KIB: f64 = 2000.0;
/// Throughput that moves by this factor under one policy has shifted.
pub(super) const SHIFT: f64 = 2.0;
const SHIFT_WINDOWS: u32 = 3;

/// What a full window showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sight {
    Same,
    /// The regime is another.
    Changed,
    /// The regime looks the same, but its throughput is not what it was.
    Shifted,
}

#[derive(Debug, Default)]
pub(super) struct Watch {
    regime: Option<Regime>,
    window: Load,
    /// The last full window.
    pub(super) load: Load,
    /// Windows in a row that looked like another regime.
    doubts: u32,
    /// What has been read since the device was last needed.
    quiet: Load,
    /// The time that a lone I/O took, if it has been gauged since the load changed.
    pub(super) lone_io_ns: Option<f64>,
    usual_rate: Option<f64>,
    unusual_windows: u32,
}

impl Watch {
    pub(super) fn regime(&self) -> Option<Regime> {
        self.regime
    }

    /// The regime, even from less than a window.
    pub(super) fn best_guess(&self) -> Option<Regime> {
        self.regime
            .or((self.window.ios > 0).then(|| self.classify(&self.window)))
    }

    /// Takes in a slice that ran under the incumbent.
    pub(super) fn see(&mut self, seen: &Observation) -> Option<Sight> {
        self.window.add(seen);
        let length_ns = if self.is_current() {
            WINDOW_NS
        } else {
            FIRST_WINDOW_NS
        };
        if self.window.active_ns < length_ns
            || self.window.ios < WINDOW_IOS
            || self.window.bytes == 0
        {
            return None;
        }
        self.load = std::mem::take(&mut self.window);
        match missed_share(&self.load) > 0.005 {
            true => self.quiet = Load::default(),
            false => self.quiet.add(&self.load),
        }
        let now = self.classify(&self.load);
        self.doubts = if self.regime == Some(now) {
            0
        } else {
            self.doubts + 1
        };
        let plain = |old: Regime| (old.source, old.run_blocks) != (now.source, now.run_blocks);
        let needed = self.regime.map_or(1, |old| {
            if plain(old) {
                PLAIN_WINDOWS
            } else {
                SUBTLE_WINDOWS
            }
        });
        if self.doubts >= needed {
            if self.regime.is_some_and(plain) {
                self.lone_io_ns = None;
            }
            self.settle(now);
            return Some(Sight::Changed);
        }
        Some(if self.has_shifted() {
            Sight::Shifted
        } else {
            Sight::Same
        })
    }

    /// Takes in the time of a lone I/O, which tells a slow device from a long queue.
    pub(super) fn gauged(&mut self, lone_io_ns: f64) {
        self.lone_io_ns = Some(lone_io_ns);
        self.settle(self.classify(&self.load));
    }

    fn settle(&mut self, regime: Regime) {
        (self.regime, self.doubts) = (Some(regime), 0);
        self.forget_rate();
    }

    /// The policy has changed, so throughput will.
    pub(super) fn forget_rate(&mut self) {
        (self.usual_rate, self.unusual_windows) = (None, 0);
        self.window = Load::default();
    }

    /// Whether `load` was seen under the present policy and regime.
    pub(super) fn is_current(&self) -> bool {
        self.usual_rate.is_some()
    }

    fn has_shifted(&mut self) -> bool {
        let rate = self.load.rate();
        let usual = self.usual_rate.get_or_insert(rate);
        if (1.0 / SHIFT..SHIFT).contains(&(rate / *usual)) {
            *usual += (rate - *usual) / 16.0;
            self.unusual_windows = 0;
            return false;
        }
        self.unusual_windows += 1;
        if self.unusual_windows < SHIFT_WINDOWS {
            return false;
        }
        self.lone_io_ns = None;
        self.forget_rate();
        true
    }

    /// Each line between regimes leans away from the present one, so that noise does not cross it.
    fn classify(&self, load: &Load) -> Regime {
        let old = self.regime;
        let above = |figure: f64, line: f64, was: fn(&Regime) -> bool| match old.as_ref().map(was) {
            Some(true) => figure >= line / 1.5,
            Some(false) => figure >= line * 1.5,
            None => figure >= line,
        };
        let lately_cold = old.is_some_and(|old| old.source == Source::Cold)
            && self.quiet.bytes < QUIET_BYTES
            && self.quiet.active_ns < QUIET_NS;
        let source = match () {
            () if load.per_io(load.direct_ios) > 0.5 => Source::Direct,
            () if lately_cold || missed_share(load) > 0.02 => Source::Cold,
            () => Source::Cached,
        };
        let mut regime = Regime::new(source, run_blocks(load, old));
        if source != Source::Cached {
            let latency_ns = self
                .lone_io_ns
                .or(load.probed.device_ns)
                .unwrap_or_else(|| load.latency_ns());
            regime.slow_device = above(latency_ns, SLOW_DEVICE_NS, |old| old.slow_device);
        }
        // Cores and the consumer's work matter only while there is copying to share out.
        if source != Source::Direct && !regime.slow_device {
            let work_ns = load.work_ns().unwrap_or(0) as f64 * 8192.0 / load.bytes.max(1) as f64;
            // In the first window, page faults look like work.
            regime.heavy_consumer = old.is_some()
                && source == Source::Cached
                && above(work_ns, HEAVY_NS_PER_8_KIB, |old| old.heavy_consumer);
            regime.spare_core = above(load.spare_cores.unwrap_or(1.0), 0.4, |old| old.spare_core);
        }
        regime
    }
}

fn missed_share(load: &Load) -> f64 {
    load.device_bytes.unwrap_or(0) as f64 / load.bytes.max(1) as f64
}

fn run_blocks(load: &Load, old: Option<Regime>) -> u32 {
    // I/Os that `combine` cuts off belong to longer runs, unless it allows only one block.
    let blocks = load.blocks_per_io();
    if load.per_io(load.full_ios) > 0.5 && blocks > 1.5 {
        return Regime::SEQUENTIAL;
    }
    let doublings = blocks.min(Regime::SEQUENTIAL.into()).log2();
    let near = |old: &u32| (doublings - f64::from(*old).log2()).abs() < 0.8;
    old.map(|old| old.run_blocks)
        .filter(near)
        .unwrap_or(1 << doublings.round() as u32)
}
