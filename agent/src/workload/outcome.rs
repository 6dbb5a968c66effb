//! The part of a report that tells of the policy, the stream, the tuner and the kernel.

use std::fmt;

use ringtune_model::frame::Subject;
use ringtune_model::stream::{Report, Stats};
use ringtune_model::{Activity, Direction, Gain, Policy, TunerStatus, units};
use serde::Serialize;

use crate::collect::Collected;

/// The text report lists this many of the latest changes.
const LISTED_CHANGES: usize = 12;

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    first: Option<OneDirection>,
    /// The second direction, when there are two.
    #[serde(skip_serializing_if = "Option::is_none")]
    write: Option<OneDirection>,
    #[serde(flatten)]
    collected: Collected,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct OneDirection {
    #[serde(skip)]
    direction: Direction,
    #[serde(skip)]
    stats: Stats,
    policy: Policy,
    stream: Report,
    tuner: TunerStatus,
}

impl Outcome {
    pub(super) fn new(
        subjects: impl Iterator<Item = Subject>,
        collected: Collected,
        warnings: Vec<String>,
    ) -> Self {
        let mut streams = subjects.filter_map(|subject| {
            let (stats, tuner) = subject.stream.zip(subject.tuner)?;
            Some(OneDirection {
                direction: subject.direction,
                policy: tuner.incumbent,
                stream: stats.report(),
                stats,
                tuner,
            })
        });
        Self {
            first: streams.next(),
            write: streams.next(),
            collected,
            warnings,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for each in self.first.iter().chain(&self.write) {
            if self.write.is_some() {
                writeln!(f, "{}s", each.direction)?;
            }
            each.fmt(f)?;
        }
        self.collected.fmt(f)
    }
}

impl fmt::Display for OneDirection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            policy,
            stats,
            tuner,
            ..
        } = self;
        let counters = &stats.counters;
        writeln!(f, "policy    {policy}")?;
        // As when all the work is unlinking.
        if counters.ios + counters.hits == 0 {
            return Ok(());
        }
        let hits = match self.direction {
            Direction::Read => format!("{} hits, ", counters.hits),
            _ => String::new(),
        };
        writeln!(
            f,
            "stream    {} I/Os, {} handed over, {hits}{} waits",
            counters.ios, counters.handed_over, counters.waits
        )?;
        let means = [
            ("blocks an I/O", stats.avg_io_blocks()),
            ("I/Os in flight", stats.avg_ios_in_flight()),
            ("blocks of look-ahead", stats.avg_distance()),
            ("entries ahead", stats.entries_ahead.mean()),
        ];
        let means: Vec<_> = means
            .iter()
            .filter_map(|(what, mean)| Some(format!("{:.1} {what}", (*mean)?)))
            .collect();
        if !means.is_empty() {
            writeln!(f, "          on average {}", means.join(", "))?;
        }
        let events = [
            ("stalls", counters.stalls),
            ("skipped", counters.skipped),
            ("resets", counters.resets),
            ("pauses", counters.pauses),
            ("ungets", counters.ungets),
            ("forwarded", counters.forwarded),
        ];
        let events: Vec<_> = events
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{count} {what}"))
            .collect();
        if !events.is_empty() {
            writeln!(f, "          {}", events.join(", "))?;
        }
        if tuner.activity != Activity::Frozen || tuner.trials > 0 || tuner.gain.is_some() {
            writeln!(f, "gain      {}", Gain::describe(tuner.gain))?;
        }
        if tuner.trials + tuner.change_count > 0 {
            writeln!(
                f,
                "tuner     {} changes after {} trials",
                tuner.change_count, tuner.trials
            )?;
        }
        for change in &tuner.changes[tuner.changes.len().saturating_sub(LISTED_CHANGES)..] {
            writeln!(
                f,
                "{:>9} {}",
                units::time(change.at_ns as f64),
                change.from.describe_change(&change.to)
            )?;
            writeln!(f, "          because {}", change.reason)?;
        }
        Ok(())
    }
}
