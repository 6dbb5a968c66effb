//! The handle through which other threads steer engines and watch them.

use std::{
    fmt,
    panic::RefUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use ringtune_model::{
    Direction, Policy,
    stream::{Counters, Stats},
};

use super::{fork::Lock, tally::Tally};

/// The live policy of any number of engines, and the sum of their statistics.
///
/// Clones share their state, and any thread may use one.
#[derive(Clone)]
pub struct Control {
    read: Arc<Lane>,
    write: Arc<Lane>,
    /// What tunes it, for as long as a clone that has this lives.
    pub(crate) tuning: Option<Arc<dyn Send + Sync + RefUnwindSafe>>,
}

/// One direction of a [`Control`].
pub(crate) struct Lane {
    /// Moves on whenever `policy` changes, and only under its lock.
    pub(crate) version: AtomicU64,
    pub(crate) policy: Lock<Policy>,
    /// Whether somebody has named `policy`.
    chosen: AtomicBool,
    pub(crate) tallies: Lock<Tallies>,
}

#[derive(Default)]
pub(crate) struct Tallies {
    pub(crate) live: Vec<Arc<Tally>>,
    /// The sum over the engines that have ended.
    pub(crate) ended: Stats,
}

impl Control {
    /// Starts both directions at `policy`. PostgreSQL's rules hand over no write.
    pub fn new(policy: Policy) -> Self {
        Self::starting(Some(policy))
    }

    fn starting(policy: Option<Policy>) -> Self {
        let lane = |direction| {
            Arc::new(Lane {
                version: AtomicU64::new(0),
                policy: Lock::new(within_limits(
                    policy.unwrap_or_default().for_direction(direction),
                )),
                chosen: policy.is_some().into(),
                tallies: Lock::default(),
            })
        };
        Self {
            read: lane(Direction::Read),
            write: lane(Direction::Write),
            tuning: None,
        }
    }

    /// A clone that keeps no tuner running, so that dropping it never waits for one.
    pub(crate) fn plain(&self) -> Self {
        let mut plain = self.clone();
        plain.tuning = None;
        plain
    }

    pub(super) fn lane(&self, direction: Direction) -> &Arc<Lane> {
        match direction {
            Direction::Write => &self.write,
            _ => &self.read,
        }
    }

    /// The policy as it stands.
    pub fn policy(&self, direction: Direction) -> Policy {
        *self.lane(direction).policy.lock()
    }

    /// The policy, unless it is the default only because nobody has named one.
    pub(crate) fn chosen_policy(&self, direction: Direction) -> Option<Policy> {
        let chosen = self.lane(direction).chosen.load(Ordering::Relaxed);
        chosen.then(|| self.policy(direction))
    }

    /// Changes the policy. Running streams follow it from their next block.
    ///
    /// A value outside its key's limits is moved to the nearest one.
    pub fn set_policy(&self, direction: Direction, policy: Policy) {
        let (lane, policy) = (self.lane(direction), within_limits(policy));
        lane.chosen.store(true, Ordering::Relaxed);
        let mut current = lane.policy.lock();
        if *current != policy {
            *current = policy;
            lane.version.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The totals of all engines, past and present, up to the latest block.
    pub fn counters(&self, direction: Direction) -> Counters {
        let tallies = self.lane(direction).tallies.lock();
        let mut counters = tallies.ended.counters;
        for tally in &tallies.live {
            counters.merge(&tally.counters());
        }
        counters.engines = tallies.live.len() as u64;
        counters
    }

    /// [`Self::counters`] with histograms, for about a microsecond more for each engine.
    pub fn stats(&self, direction: Direction) -> Stats {
        let tallies = self.lane(direction).tallies.lock();
        let mut stats = tallies.ended.clone();
        for tally in &tallies.live {
            tally.add_to(&mut stats);
        }
        stats.counters.engines = tallies.live.len() as u64;
        stats
    }

    /// The largest block of any live engine, in bytes.
    pub(crate) fn block_size(&self, direction: Direction) -> Option<usize> {
        let tallies = self.lane(direction).tallies.lock();
        tallies.live.iter().map(|tally| tally.block_size).max()
    }

    /// The kernel's id for the thread of each live engine.
    pub(crate) fn threads(&self, direction: Direction) -> Vec<u32> {
        let tallies = self.lane(direction).tallies.lock();
        tallies.live.iter().map(|tally| tally.thread).collect()
    }
}

fn within_limits(mut policy: Policy) -> Policy {
    policy.depth = policy.depth.clamp(1, Policy::MAX_DEPTH);
    policy.combine = policy.combine.clamp(1, Policy::MAX_COMBINE);
    policy.workers = policy.workers.map(|cap| cap.clamp(1, Policy::MAX_WORKERS));
    policy.async_share = match policy.async_share {
        share if share.is_nan() => 0.0,
        share => share.clamp(0.0, 1.0),
    };
    policy
}

impl Default for Control {
    fn default() -> Self {
        Self::starting(None)
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Control")
            .field("read", &self.policy(Direction::Read))
            .field("write", &self.policy(Direction::Write))
            .finish()
    }
}
