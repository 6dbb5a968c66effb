//! The terms under which a tuner works.

use std::time::Duration;

use ringtune_model::{Key, KeySet, Policy, PolicyError};

use super::load::Load;

/// A bound counts as passed from this share of it, so that noise does not carry a policy over.
const HEADROOM: f64 = 0.9;

/// What a [`Tuner`](super::Tuner) starts from, may move, and must respect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The policy until a better one is known. Keys that may not move keep its values.
    pub start: Policy,
    /// The keys that may move.
    pub movable: KeySet,
    /// Whether to run trials. Without them, the tuner only applies what it remembers.
    pub explore: bool,
    /// Whether a predicted policy may be adopted before its trial. If so, the policy with fewer
    /// threads wins a tie; if not, `start` does.
    pub predict: bool,
    /// The shortest slice over which a score means something.
    pub slice: Duration,
    /// The size of the blocks that policies count. An autopilot takes it from its engines.
    pub block_bytes: u64,
    /// A bound on the 99th percentile of I/O latency.
    pub max_p99: Option<Duration>,
    /// A bound on the processor time spent on each GiB.
    pub max_cpu_per_gib: Option<Duration>,
    /// Seeds the order of the slices.
    pub seed: u64,
    /// The keys that were set by hand.
    pub(super) pinned: KeySet,
    /// It was made by `default`, which names no start.
    pub(super) is_default: bool,
    /// The depth that the device's other users leave to each stream, as last observed.
    pub(super) most_depth: Option<u32>,
}

impl Config {
    /// Starts from `start`, and may move `movable`.
    pub fn new(start: Policy, movable: KeySet) -> Self {
        Self {
            start,
            movable,
            explore: true,
            predict: true,
            slice: Duration::from_millis(6),
            block_bytes: 8192,
            max_p99: None,
            max_cpu_per_gib: None,
            seed: 0,
            pinned: KeySet::default(),
            is_default: false,
            most_depth: None,
        }
    }

    /// Holds `key` at `value`, and has profiles say that it was set by hand.
    pub fn pin(&mut self, key: Key, value: &str) -> Result<(), PolicyError> {
        self.start.set(key, value)?;
        (self.movable, self.pinned) = (self.movable.without(key), self.pinned.with(key));
        Ok(())
    }

    /// Lets `key` move.
    pub fn release(&mut self, key: Key) {
        (self.movable, self.pinned) = (self.movable.with(key), self.pinned.without(key));
    }

    /// `policy`, as far as the movable keys can express it and the device has room for it.
    pub(super) fn allow(&self, policy: &Policy) -> Policy {
        let mut policy = self.start.with(policy, self.movable);
        if let Some(most) = self
            .most_depth
            .filter(|_| self.movable.contains(Key::Depth))
        {
            policy.depth = policy.depth.min(most.max(1));
        }
        policy
    }

    pub(super) fn has_bounds(&self) -> bool {
        self.max_p99.or(self.max_cpu_per_gib).is_some()
    }

    /// The factor by which `load` passes its nearest bound, or 1 if it is within them all.
    pub(super) fn excess(&self, load: &Load) -> f64 {
        [
            (load.p99_ns(), self.max_p99),
            (load.cpu_ns_per_gib(), self.max_cpu_per_gib),
        ]
        .into_iter()
        .filter_map(|(figure, bound)| Some(figure? / (bound?.as_nanos().max(1) as f64 * HEADROOM)))
        .fold(1.0, f64::max)
    }
}

/// Starts inline, or from the policy that was given to an autopilot's control, and may move every key.
impl Default for Config {
    fn default() -> Self {
        Self {
            is_default: true,
            ..Self::new(Policy::INLINE, KeySet::all())
        }
    }
}
