//! What a tuner shows of itself.

use serde::{Deserialize, Serialize};

use crate::policy::words;
use crate::{Gain, Key, Policy, Regime};

words! {
    /// What a tuner is doing.
    Activity {
        /// Finding out what kind of load this is.
        Watching = "watching",
        /// Running a challenger against the incumbent.
        Trying = "trying",
        /// Holding the best policy that it knows.
        Settled = "settled",
        /// Waiting, because too little I/O is asked for to compare policies.
        Idle = "idle",
        /// Waiting, because the consumer sets the pace and no policy could raise it.
        Paced = "paced",
        /// Holding the policy, because it was told to or has no key to move.
        Frozen = "frozen",
    }
}

/// A tuner's state, for the dashboard and the report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TunerStatus {
    /// What it is doing.
    pub activity: Activity,
    /// The kind of load that it sees.
    pub regime: Option<Regime>,
    /// The policy that it holds between the slices of a trial.
    pub incumbent: Policy,
    /// The keys that it may not move.
    pub pinned: Vec<Key>,
    /// The trial in progress.
    pub trial: Option<Trial>,
    /// How many trials have ended.
    pub trials: u64,
    /// How many changes it has made; `changes` may hold only the latest.
    pub change_count: u64,
    /// Its changes, oldest first.
    pub changes: Vec<Change>,
    /// What the incumbent gains on this kind of load, once that has been measured.
    #[serde(default)]
    pub gain: Option<Gain>,
}

impl TunerStatus {
    /// The state of a tuner that has seen nothing yet.
    pub fn new(incumbent: Policy) -> Self {
        let activity = Activity::Watching;
        Self {
            activity,
            regime: None,
            incumbent,
            pinned: Vec::new(),
            trial: None,
            trials: 0,
            change_count: 0,
            changes: Vec::new(),
            gain: None,
        }
    }
}

/// A challenger and the evidence for it so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// The policy on trial.
    pub challenger: Policy,
    /// Why it was proposed, with the figures.
    pub reason: String,
    /// The pairs of slices measured.
    pub pairs: u32,
    /// The challenger's throughput over the incumbent's, once there is a pair.
    pub ratio: Option<f64>,
    /// How far the evidence has come, from -1 (rejected) to 1 (promoted).
    pub evidence: f64,
}

/// One change of the incumbent policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// When, from the start of tuning.
    pub at_ns: u64,
    /// The policy before.
    pub from: Policy,
    /// The policy after.
    pub to: Policy,
    /// Why, in plain words with the figures.
    pub reason: String,
}

impl Change {
    /// A change at `at_ns`.
    pub fn new(at_ns: u64, from: Policy, to: Policy, reason: impl Into<String>) -> Self {
        Self {
            at_ns,
            from,
            to,
            reason: reason.into(),
        }
    }
}
