//! The policy for one kind of load, and how it was come by.

use serde::Serialize;

use crate::{Direction, Key, KeySet, Policy, Ratio, Regime, units};

/// The policy for one direction and regime.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// Reads or writes.
    pub direction: Direction,
    /// The kind of load.
    pub regime: Regime,
    /// The policy for it.
    pub policy: Policy,
    /// What that policy gained, if that was measured.
    pub evidence: Option<Evidence>,
    /// The keys of which another value was measured. `None` if that is not known.
    pub tried: Option<KeySet>,
    /// The keys that were set by hand.
    pub pinned: KeySet,
    /// The bytes moved under this load; 0 if that is not known.
    pub bytes: u64,
    /// The time that the device took over a lone I/O, if that was measured.
    pub latency_ns: Option<u64>,
}

/// The result of comparing two policies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The policy that it was measured against.
    pub against: Policy,
    /// Its throughput over that policy's.
    pub gain: Ratio,
    /// Its throughput in the last pair.
    pub bytes_per_second: u64,
}

impl Entry {
    /// An entry of which nothing is known but its policy.
    pub fn new(direction: Direction, regime: Regime, policy: Policy) -> Self {
        Self {
            direction,
            regime,
            policy,
            evidence: None,
            tried: None,
            pinned: KeySet::default(),
            bytes: 0,
            latency_ns: None,
        }
    }

    /// Its name, which is also that of its table in the file, such as `read.cached-seq`.
    pub fn name(&self) -> String {
        format!("{}.{}", self.direction, self.regime)
    }

    /// Its load in plain words.
    pub fn describe(&self) -> String {
        let latency = self.latency_ns.map(|ns| units::time(ns as f64));
        let latency = latency.map(|latency| format!("; a lone I/O took {latency}"));
        self.regime.describe() + &latency.unwrap_or_default()
    }

    /// Gives it the values that `policy` has for `keys`, as set by hand.
    #[doc(hidden)]
    pub fn pin(&mut self, policy: &Policy, keys: KeySet) {
        let policy = self.policy.with(policy, keys);
        // Evidence holds for the policy that was measured, not for one with other pins.
        self.evidence.take_if(|_| policy != self.policy);
        self.pinned = self.pinned.iter().chain(keys.iter()).collect();
        let is_free = |key: &Key| !keys.contains(*key);
        self.tried = (self.tried).map(|tried| tried.iter().filter(is_free).collect());
        self.policy = policy;
    }

    /// Whether it differs from `other` only in figures, which move for as long as its load runs.
    #[doc(hidden)]
    pub fn is_like(&self, other: &Self) -> bool {
        let lasting = |entry: &Self| {
            let against = entry.evidence.map(|evidence| evidence.against);
            (
                entry.name(),
                entry.policy,
                entry.tried,
                entry.pinned,
                against,
            )
        };
        lasting(self) == lasting(other)
    }
}

impl Evidence {
    /// A `gain` over `against`, at this throughput.
    pub fn new(against: Policy, gain: Ratio, bytes_per_second: f64) -> Self {
        Self {
            against,
            gain,
            bytes_per_second: bytes_per_second as u64,
        }
    }

    /// The same, if it proves a gain.
    #[doc(hidden)]
    pub fn proven(against: Policy, gain: Ratio, bytes_per_second: f64) -> Option<Self> {
        Some(Self::new(against, gain, bytes_per_second)).filter(Self::is_proven)
    }

    /// Whether it has a 95% interval, all of which is a gain.
    pub fn is_proven(&self) -> bool {
        self.gain.has_interval() && self.gain.low > 1.0
    }
}
