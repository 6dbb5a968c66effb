//! What `steer` did, as JSON and as text.

use std::fmt;

use ringtune_model::{Gain, Policy, text, units};
use serde::Serialize;

use super::{Untouched, terms};
use crate::collect::Collected;
use crate::tuning::words::counted;
use crate::tuning::{History, ProcessChange};

/// The text lists this many of the latest changes.
const LISTED_CHANGES: usize = 12;

/// What steering has come to so far.
#[derive(Serialize)]
pub struct Summary {
    /// That of the load that has run longest; absent for stock behaviour.
    pub policy: Option<Policy>,
    pub tuner: Tuning,
    /// How many processes were seen to read, and could be steered.
    pub tuned: u64,
    /// The first few that could not.
    pub untouched: Vec<Untouched>,
}

#[derive(Serialize)]
pub struct Tuning {
    #[serde(flatten)]
    pub history: History,
    pub gain: Option<Gain>,
}

#[derive(Serialize)]
pub struct Report {
    pub target: String,
    pub seconds: f64,
    /// Whether the program was left running.
    pub detached: bool,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub collected: Collected,
    pub warnings: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary {
            policy,
            tuner: Tuning {
                history: tuner,
                gain,
            },
            untouched,
            ..
        } = &self.summary;
        writeln!(
            f,
            "Ran {} for {}",
            self.target,
            units::time(self.seconds * 1e9)
        )?;
        writeln!(f, "policy     {}", terms::describe(policy.as_ref()))?;
        writeln!(f, "gain       {}", Gain::describe(*gain))?;
        if tuner.trials + tuner.change_count > 0 {
            let changes = counted(tuner.change_count, "change");
            writeln!(
                f,
                "tuner      {changes} after {}",
                counted(tuner.trials, "trial")
            )?;
        }
        let earlier = tuner.changes.len().saturating_sub(LISTED_CHANGES);
        for ProcessChange { pid, change, .. } in tuner.changes.iter().skip(earlier) {
            let (at, what) = (
                units::time(change.at_ns as f64),
                change.from.describe_change(&change.to),
            );
            writeln!(
                f,
                "{at:>10} process {pid}: {what}\n           because {}",
                change.reason
            )?;
        }
        for process in untouched {
            writeln!(
                f,
                "untouched  {} {}: {}",
                text::safe(&process.name),
                process.pid,
                process.reason
            )?;
        }
        match &self.collected.kernel {
            Some(kernel) if kernel.totals.reads.submitted == 0 => writeln!(
                f,
                "untouched  it made no file read through io_uring, so there was nothing to steer; \
                 PostgreSQL needs io_method = io_uring"
            ),
            _ => self.collected.fmt(f),
        }
    }
}
