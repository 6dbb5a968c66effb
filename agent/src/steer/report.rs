//! What `steer` did, as JSON and as text.

use std::collections::VecDeque;
use std::fmt;

use ringtune_model::{Change, Policy, TunerStatus, text, units};
use serde::Serialize;

use crate::collect::Collected;

/// The text lists this many of the latest changes.
const LISTED_CHANGES: usize = 12;
const MOST_CHANGES: usize = 256;

/// What steering has come to so far.
#[derive(Serialize)]
pub struct Summary {
    /// That of the process that read last; absent for stock behaviour.
    pub policy: Option<Policy>,
    pub tuner: History,
    /// How many processes were seen to read, and could be steered.
    pub tuned: u64,
    /// The first few that could not.
    pub untouched: Vec<Untouched>,
}

/// What the tuners have done, those of processes that have ended included.
#[derive(Clone, Default, Serialize)]
pub struct History {
    pub trials: u64,
    pub change_count: u64,
    /// The latest, oldest first, timed from the start of steering.
    pub changes: VecDeque<ProcessChange>,
}

#[derive(Clone, Serialize)]
pub struct ProcessChange {
    pub pid: u32,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Serialize)]
pub struct Untouched {
    pub pid: u32,
    pub name: String,
    pub reason: &'static str,
}

impl History {
    /// Takes in what the tuner of `pid` has done since it had `counted` so many trials and changes.
    pub(super) fn take_in(
        &mut self,
        pid: u32,
        now_ns: u64,
        counted: &mut (u64, u64),
        status: TunerStatus,
    ) {
        let (trials, changes) = std::mem::replace(counted, (status.trials, status.change_count));
        let fresh = status.change_count - changes;
        self.trials += status.trials.saturating_sub(trials);
        self.change_count += fresh;
        let known = status.changes.len().saturating_sub(fresh as usize);
        for mut change in status.changes.into_iter().skip(known) {
            change.at_ns = now_ns;
            self.changes.push_back(ProcessChange { pid, change });
        }
        self.changes
            .drain(..self.changes.len().saturating_sub(MOST_CHANGES));
    }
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
            tuner,
            untouched,
            ..
        } = &self.summary;
        writeln!(
            f,
            "Ran {} for {}",
            self.target,
            units::time(self.seconds * 1e9)
        )?;
        match policy {
            Some(policy) => {
                let keys = super::terms::steerable(true)
                    .iter()
                    .map(|key| format!("{key}={}", policy.get(key)));
                writeln!(f, "policy     {}", keys.collect::<Vec<_>>().join(" "))?;
            }
            None => writeln!(f, "policy     stock: the program's own flags")?,
        }
        if tuner.trials + tuner.change_count > 0 {
            writeln!(
                f,
                "tuner      {} changes after {} trials",
                tuner.change_count, tuner.trials
            )?;
        }
        let earlier = tuner.changes.len().saturating_sub(LISTED_CHANGES);
        for ProcessChange { pid, change } in tuner.changes.iter().skip(earlier) {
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
