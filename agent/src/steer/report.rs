//! What `steer` did, as JSON and as text.

use std::fmt;

use ringtune_model::finding::Finding;
use ringtune_model::kernel::Snapshot;
use ringtune_model::{text, units};
use serde::Serialize;

use super::fleet::{ProcessChange, Summary};
use crate::observe;

/// The text lists this many of the latest changes.
const LISTED_CHANGES: usize = 12;

#[derive(Serialize)]
pub struct Report {
    pub schema: u32,
    pub target: String,
    pub seconds: f64,
    /// Whether the program was left running.
    pub detached: bool,
    #[serde(flatten)]
    pub summary: Summary,
    pub kernel: Option<Snapshot>,
    /// Why `kernel` is absent.
    pub unprobed: Option<String>,
    pub findings: Vec<Finding>,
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
        match &self.kernel {
            Some(kernel) if kernel.totals.reads.submitted == 0 => writeln!(
                f,
                "untouched  it made no file read through io_uring, so there was nothing to steer; \
                 PostgreSQL needs io_method = io_uring"
            )?,
            Some(kernel) => writeln!(f, "{}", observe::summary(kernel).trim_end())?,
            None => writeln!(
                f,
                "kernel     unprobed: {}",
                self.unprobed.as_deref().unwrap_or_default()
            )?,
        }
        self.findings.iter().try_for_each(|finding| {
            writeln!(
                f,
                "finding    {}\n           {}",
                finding.evidence, finding.advice
            )
        })
    }
}
