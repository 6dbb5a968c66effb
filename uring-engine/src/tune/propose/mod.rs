//! Turns the figures into whole policies that are worth a trial.

mod workers;

use ringtune_model::{Complete, Policy, Ramp, Regime, Source, units};

use super::{costs::Costs, load::Load};

/// Inline reads gain from batching while a batch fits in a core's own cache.
const BATCH_BYTES: f64 = 256.0 * 1024.0;
/// A device is kept fed by at least this much in flight.
const QUEUE_BYTES: f64 = 1024.0 * 1024.0;
/// Where the knee is followed, a slow one starts with this, unless the start has more.
const FIRST_DEPTH: f64 = 16.0;
/// And less depth is tried only from this many times the latency of a lone I/O.
const SPARE_LATENCY: f64 = 2.6;
/// The tuner never has more I/Os, or more bytes, in flight for one stream.
const MOST_DEPTH: u32 = 512;
const MOST_BYTES: f64 = 32.0 * 1024.0 * 1024.0;
/// A shorter copy is over before feedback could place it.
const BALANCED_BYTES: f64 = 24.0 * 1024.0;
/// Reads this far ahead start the kernel's next read-ahead before its last one is used up.
const READ_AHEAD_BYTES: f64 = 1024.0 * 1024.0;
const FEWEST_COMBINED: u32 = 4;
const LONG_COMBINE: u32 = 64;
const SHARE_STEP: f64 = 0.125;

/// The idea behind a proposal. A leap changes several keys at once; a step refines a policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Move {
    Batch,
    NoWorkers,
    HandOver,
    Split,
    SplitLong,
    WaitInWorkers,
    FillDevice,
    Return,
    Rematch,
    Import,
    Retreat,
    Deeper,
    Shallower,
    Longer,
    Shorter,
    MoreShare,
    LessShare,
    MoreWorkers,
    FewerWorkers,
    OtherRamp,
    OtherPlace,
}

impl Move {
    /// Whether it gives other threads more to do.
    pub(super) fn needs_cores(self) -> bool {
        use Move::{HandOver, MoreShare, MoreWorkers, Split, SplitLong, WaitInWorkers};
        matches!(
            self,
            HandOver | SplitLong | MoreShare | MoreWorkers | Split | WaitInWorkers
        )
    }

    /// Whether it may be worth another try from a new incumbent.
    pub(super) fn is_step(self) -> bool {
        self as u8 >= Self::Retreat as u8
    }
}

#[derive(Clone, Debug)]
pub(super) struct Proposal {
    pub(super) idea: Move,
    pub(super) policy: Policy,
    pub(super) reason: String,
}

/// What is known of the load, under `incumbent`.
pub(super) struct Facts<'a> {
    pub(super) incumbent: Policy,
    pub(super) regime: Regime,
    pub(super) load: &'a Load,
    pub(super) costs: &'a Costs,
    pub(super) block_bytes: u64,
    /// Whether `combine` may move.
    pub(super) may_combine: bool,
    /// Whether `async_share` may be `auto`.
    pub(super) may_balance: bool,
}

/// The tuner's limit on depth, for I/Os of this size.
pub(super) fn most_depth(io_bytes: f64) -> u32 {
    (MOST_BYTES / io_bytes).clamp(1.0, MOST_DEPTH.into()) as u32
}

impl Facts<'_> {
    /// The policy to adopt before any trial. It is only ever a safe one, which waits for no worker.
    pub(super) fn prediction(&self) -> Option<Proposal> {
        match self.regime.source {
            Source::Cached
                if self.regime.spare_core
                    && self.can_balance(&self.incumbent)
                    && self.is_copying() =>
            {
                Some(self.split())
            }
            Source::Cached
                if self.is_waiting() || self.io_bytes(&self.incumbent) > BATCH_BYTES / 6.0 =>
            {
                None
            }
            Source::Cached => Some(self.batch()),
            Source::Cold if self.is_sequential() => Some(self.lead_read_ahead()),
            _ => Some(self.fill_device()),
        }
    }

    /// Every proposal, the most promising first. `thorough` adds the long shots.
    pub(super) fn proposals(&self, thorough: bool) -> Vec<Proposal> {
        let Self {
            incumbent, regime, ..
        } = self;
        let (cached, buffered) = (
            regime.source == Source::Cached,
            regime.source != Source::Direct,
        );
        let handing = buffered && incumbent.hands_over();
        let may_hand_over = buffered && !handing && (regime.spare_core || thorough);
        let copying = cached || self.is_sequential();
        let sequential = self.is_sequential();
        // A read that outruns the kernel's read-ahead is far slower, so its trial is dear.
        let long = cached || !buffered || thorough;
        let shares = [-1.0, 1.0].map(|way| incumbent.async_share + way * SHARE_STEP);
        let sharing = handing && !incumbent.async_balanced;
        let workers = incumbent.workers.filter(|_| handing);
        let at_knee = self
            .lone_ns()
            .is_some_and(|lone_ns| self.load.latency_ns() < SPARE_LATENCY * lone_ns);
        let wanted = [
            (handing && (!copying || incumbent.workers.is_none())).then(|| self.no_workers()),
            (self.lone_ns().is_none() && (!cached || self.is_waiting() && !handing))
                .then(|| self.fill_device()),
            (may_hand_over && sequential && long).then(|| self.split_long()),
            (may_hand_over && copying).then(|| self.split()),
            (may_hand_over && copying).then(|| self.hand_over()),
            (handing && copying && incumbent.workers.is_none()).then(|| self.split()),
            (handing && copying && (incumbent.workers.is_none() || thorough))
                .then(|| self.hand_over()),
            (sharing && shares[0] > 0.0).then(|| self.share(Move::LessShare, shares[0])),
            (sharing && incumbent.async_share < 1.0)
                .then(|| self.share(Move::MoreShare, shares[1].min(1.0))),
            (sequential && long).then(|| self.combine(Move::Longer, 4.0)),
            (!self.costs.is_capped).then(|| self.depth(Move::Deeper, 2.0)),
            (!at_knee).then(|| self.depth(Move::Shallower, 0.5)),
            sequential.then(|| self.combine(Move::Shorter, 0.5)),
            (cached && (handing || !self.is_waiting())).then(|| self.batch()),
            (handing && copying && !cached).then(|| self.no_workers()),
            // Workers outlive their trial, so more are tried only if each can have a core.
            workers
                .filter(|workers| *workers < self.spare_cores())
                .map(|workers| {
                    self.workers(Move::MoreWorkers, (workers * 2).min(self.spare_cores()))
                }),
            workers
                .filter(|workers| *workers > 1)
                .map(|workers| self.workers(Move::FewerWorkers, workers / 2)),
            (buffered && !cached && self.is_waiting() && (sequential || thorough))
                .then(|| self.wait_in_workers()),
            (thorough || !cached && !self.is_waiting()).then(|| self.other_ramp()),
            (regime.spare_core || incumbent.complete == Complete::Pool).then(|| self.other_place()),
        ];
        wanted.into_iter().flatten().collect()
    }

    /// Ways to cut latency and processor time, for when a bound is passed.
    pub(super) fn retreats(&self) -> Vec<Proposal> {
        let mut shallow = self.depth(Move::Retreat, 0.25);
        shallow.reason = format!(
            "a bound is passed with {:.1} I/Os in flight",
            self.load.in_flight()
        );
        vec![self.no_workers(), shallow, self.depth(Move::Shallower, 0.5)]
    }

    fn is_sequential(&self) -> bool {
        self.regime.run_blocks == Regime::SEQUENTIAL
    }

    /// The latency of a lone I/O on a slow device whose knee is followed.
    fn lone_ns(&self) -> Option<f64> {
        self.costs.lone_ns.filter(|_| self.regime.slow_device)
    }

    /// Whether the consumer is busy all the time, and for a good part of it with copies.
    fn is_copying(&self) -> bool {
        let share = |ns: Option<u64>| ns.unwrap_or(0) as f64 / self.load.thread_ns().max(1) as f64;
        share(self.load.submit_ns) > 0.15 && share(self.load.cpu_ns) > 0.6 && !self.is_waiting()
    }

    fn can_balance(&self, policy: &Policy) -> bool {
        self.may_balance
            && self.regime.source == Source::Cached
            && self.io_bytes(policy) >= BALANCED_BYTES
    }

    fn is_waiting(&self) -> bool {
        self.load.wait_share().is_some_and(|share| share > 0.15)
    }

    /// Whole cores for each consumer's workers.
    fn spare_cores(&self) -> u32 {
        (self.load.spare_cores.unwrap_or(1.0) / f64::from(self.load.consumers.max(1)))
            .round()
            .clamp(1.0, 16.0) as u32
    }

    /// The blocks in an I/O under `policy`.
    fn blocks(&self, policy: &Policy) -> f64 {
        match policy.combine == self.incumbent.combine || !self.is_sequential() || !self.may_combine
        {
            true => self.load.blocks_per_io(),
            false => policy.combine.into(),
        }
    }

    fn io_bytes(&self, policy: &Policy) -> f64 {
        self.blocks(policy) * self.block_bytes as f64
    }

    /// `policy` at the power of two nearest to `depth`, within the tuner's limits.
    fn at_depth(&self, mut policy: Policy, depth: f64) -> Policy {
        let depth = depth.clamp(1.0, most_depth(self.io_bytes(&policy)).into());
        policy.depth = 1 << depth.log2().round() as u32;
        policy
    }

    fn inline(&self) -> Policy {
        let mut policy = self.incumbent;
        (
            policy.async_blocks,
            policy.async_depth,
            policy.async_share,
            policy.workers,
        ) = (None, None, 1.0, None);
        policy.async_balanced = false;
        policy
    }

    /// Such as "a 32 KiB copy takes 4.1 us inline, and a worker starts after 9 us".
    fn copy_figures(&self) -> String {
        let size = units::size(self.io_bytes(&self.incumbent));
        let copy = match self.costs.copy_ns {
            Some(copy_ns) => format!(
                "copying {size} inline takes {}",
                units::time(copy_ns * self.blocks(&self.incumbent))
            ),
            None => format!("I/Os are of {size}"),
        };
        let dispatch = self
            .costs
            .dispatch_ns
            .map(|ns| format!(" and a worker starts after {}", units::time(ns)));
        copy + &dispatch.unwrap_or_default()
    }

    fn queue_figures(&self) -> String {
        let waits = self
            .load
            .wait_share()
            .map(|share| format!(" and the consumer waits {:.0}% of the time", share * 100.0));
        let size = units::size(self.io_bytes(&self.incumbent));
        format!(
            "{:.1} I/Os of {size} are in flight{}",
            self.load.in_flight(),
            waits.unwrap_or_default()
        )
    }

    fn batch(&self) -> Proposal {
        let mut policy = self.inline();
        (policy.ramp, policy.combine) = (
            Ramp::Fixed,
            Policy::INLINE.combine.max(if self.is_sequential() {
                0
            } else {
                policy.combine
            }),
        );
        let policy = self.at_depth(policy, (BATCH_BYTES / self.io_bytes(&policy)).min(16.0));
        let reason = format!(
            "{}, so short inline batches should stay in the processor's cache",
            self.copy_figures()
        );
        Proposal {
            idea: Move::Batch,
            policy,
            reason,
        }
    }

    fn lead_read_ahead(&self) -> Proposal {
        let mut policy = self.inline();
        policy.ramp = Ramp::OnIo;
        Proposal {
            idea: Move::FillDevice,
            policy: self.at_depth(policy, READ_AHEAD_BYTES / self.io_bytes(&policy)),
            reason: format!(
                "{}, and reading ahead should keep the kernel's own going",
                self.queue_figures()
            ),
        }
    }

    /// By Little's law, the depth at which the device delivers as fast as the consumer could take.
    fn fill_device(&self) -> Proposal {
        let mut policy = self.inline();
        policy.ramp = Ramp::OnWait;
        if self.is_sequential() && self.regime.slow_device {
            policy.combine = policy.combine.max(LONG_COMBINE);
        }
        let device_ns = self
            .costs
            .device_ns
            .unwrap_or_else(|| self.load.latency_ns());
        let busy_ns = self
            .load
            .busy_ns()
            .map_or(0.0, |busy| self.load.per_io(busy));
        let busy_ns = (busy_ns * self.blocks(&policy) / self.blocks(&self.incumbent)).max(1000.0);
        // Even a fast device gains from a queue, which spreads the cost of its doorbells and interrupts.
        let fewest = (QUEUE_BYTES / self.io_bytes(&policy)).clamp(16.0, 128.0);
        let (fewest, needed) = match self.lone_ns() {
            Some(_) => (FIRST_DEPTH.max(self.incumbent.depth.into()), 0.0),
            None => (fewest, 4.0 * device_ns / busy_ns),
        };
        let policy = self.at_depth(policy, needed.clamp(fewest, 256.0));
        let (device, busy) = (units::time(device_ns), units::time(busy_ns));
        let reason = if needed < fewest {
            format!(
                "the device takes {device} over an I/O, and a queue of {} should keep it busy",
                policy.depth
            )
        } else {
            format!(
                "the device takes {device} over an I/O and the consumer is ready for one every {busy}"
            )
        };
        Proposal {
            idea: Move::FillDevice,
            policy,
            reason,
        }
    }

    fn depth(&self, idea: Move, factor: f64) -> Proposal {
        let mut policy = self.at_depth(self.incumbent, f64::from(self.incumbent.depth) * factor);
        // The knee's depths lie between the powers of two.
        if !self.incumbent.depth.is_power_of_two() {
            let depth = (f64::from(self.incumbent.depth) * factor).ceil() as u32;
            policy.depth = depth.min(most_depth(self.io_bytes(&policy)));
        }
        // Under on-wait, a stream that never waits never reaches its depth.
        if factor > 1.0
            && self.load.in_flight() < f64::from(self.incumbent.depth) / 2.0
            && !self.is_waiting()
        {
            policy.ramp = Ramp::Fixed;
        }
        Proposal {
            idea,
            policy,
            reason: self.queue_figures(),
        }
    }

    /// Changes the size of an I/O, and keeps the bytes in flight while that leaves a queue.
    fn combine(&self, idea: Move, factor: f64) -> Proposal {
        let mut policy = self.incumbent;
        policy.combine = ((f64::from(policy.combine) * factor) as u32)
            .clamp(FEWEST_COMBINED, Policy::MAX_COMBINE);
        let depth = f64::from(self.incumbent.depth);
        let fewest = if self.regime.source == Source::Cached && !policy.hands_over() {
            1.0
        } else {
            depth.min(8.0)
        };
        let policy = match policy == self.incumbent {
            true => policy,
            false => self.at_depth(policy, (depth / factor).max(fewest)),
        };
        Proposal {
            idea,
            policy,
            reason: format!("{}, in runs that are longer", self.queue_figures()),
        }
    }

    fn other_ramp(&self) -> Proposal {
        let mut policy = self.incumbent;
        policy.ramp = if policy.ramp == Ramp::OnWait {
            Ramp::Fixed
        } else {
            Ramp::OnWait
        };
        Proposal {
            idea: Move::OtherRamp,
            policy,
            reason: self.queue_figures(),
        }
    }

    fn other_place(&self) -> Proposal {
        let mut policy = self.incumbent;
        policy.complete = if policy.complete == Complete::Pool {
            Complete::Caller
        } else {
            Complete::Pool
        };
        let reason = format!(
            "{} threads consume, with {:.1} cores to spare",
            self.load.consumers,
            self.load.spare_cores.unwrap_or(0.0)
        );
        Proposal {
            idea: Move::OtherPlace,
            policy,
            reason,
        }
    }
}
