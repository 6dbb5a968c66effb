//! The one picture of a running command that feeds the dashboard, plain lines, metrics and
//! recordings, and the commands that the dashboard sends back.

mod filter;
mod mode;
mod process;
mod task;

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::curve::Curve;
use crate::finding::Finding;
use crate::kernel::Snapshot;
use crate::scan::Scans;
use crate::stream::Stats;
use crate::{Change, Direction, Gain, Histogram, Key, Policy, TunerStatus};
pub use filter::Filter;
pub use mode::Mode;
pub use process::{Process, cached_share};
pub use task::Task;

/// What happened in one interval. Counts and histograms cover that interval alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// The wall-clock time at which the interval ended.
    pub unix_ms: u64,
    /// The same moment, from the start of the command.
    pub at_ns: u64,
    /// The length of the interval.
    pub interval_ns: u64,
    /// What is running, such as `run seq /data/table`.
    pub title: String,
    /// The part of the work that is under way, such as `cold, random`.
    pub phase: Option<String>,
    /// The share of the work that is done, from 0 to 1, if its end is known.
    pub progress: Option<f64>,
    /// The bytes moved.
    pub bytes: u64,
    /// Each thing that has a policy.
    pub subjects: Vec<Subject>,
    /// What the probes saw.
    pub kernel: Option<Snapshot>,
    /// Why `kernel` is absent.
    pub unprobed: Option<String>,
    /// One sentence on what limits the target now.
    pub limit: Option<String>,
    /// The findings that hold now.
    pub findings: Vec<Finding>,
    /// Lines for the user, each given in one frame only.
    pub notices: Vec<String>,
    /// What the PostgreSQL extension has reported lately. These counts are totals.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scans: Vec<Scans>,
    /// What is known of the devices that have been busy lately.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<Curve>,
    /// What the operator has asked of the tuners, where there can be any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The busiest of the processes that it names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task>,
    /// The inode of the PID namespace that its pids belong to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid_namespace: Option<u64>,
    /// The [`Filter`] that has been applied to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Why nothing at all was measured, as while `top` has no agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
}

impl Frame {
    /// A count from this interval as a rate, unless the interval has no length.
    pub fn per_second(&self, count: u64) -> Option<f64> {
        (self.interval_ns > 0).then(|| count as f64 * 1e9 / self.interval_ns as f64)
    }

    /// The bytes moved in a second, unless nothing was there to count them.
    pub fn throughput(&self) -> Option<f64> {
        let has_streams = self.subjects.iter().any(|subject| subject.stream.is_some());
        let is_counted = self.kernel.is_some() || has_streams || self.bytes > 0;
        self.per_second(self.bytes).filter(|_| is_counted)
    }

    /// Whether it is long enough for its rates to mean anything. A command's last frame may not be.
    pub fn is_whole(&self) -> bool {
        self.interval_ns >= 40_000_000
    }

    /// The latency of its requests as the kernel saw it, or else as the streams did.
    pub fn latency_ns(&self) -> Histogram {
        let kernel = self.kernel.as_ref().map(|it| &it.uring.shapes.latency_ns);
        let mut all = kernel.cloned().unwrap_or_default();
        if all.count() == 0 {
            let streams = self.subjects.iter().flat_map(|subject| &subject.stream);
            streams.for_each(|stream| all.merge(&stream.latency_ns));
        }
        all
    }

    /// The bytes that the subjects' own streams counted.
    pub fn stream_bytes(&self) -> u64 {
        let streams = self.subjects.iter().flat_map(|subject| &subject.stream);
        streams.fold(0, |sum, stream| sum.saturating_add(stream.counters.bytes))
    }

    /// The bytes that a subject moved, or else its process through io_uring.
    pub fn bytes_of(&self, subject: &Subject) -> u64 {
        if let Some(stream) = &subject.stream {
            return stream.counters.bytes;
        }
        let rings = self.kernel.iter().flat_map(|kernel| &kernel.rings);
        let own = rings.filter(|ring| Some(ring.pid) == subject.pid);
        own.fold(0, |sum, ring| sum.saturating_add(ring.totals.reads.bytes))
    }

    /// The gain of all its subjects, each counted by its load.
    pub fn gain(&self) -> Option<Gain> {
        Gain::combine(self.subjects.iter().map(|subject| {
            let gain = subject.tuner.as_ref().and_then(|tuner| tuner.gain);
            (gain, self.bytes_of(subject) as f64)
        }))
    }

    /// What is known of a process.
    pub fn task(&self, pid: u32) -> Option<&Task> {
        self.tasks.iter().find(|task| task.pid == pid)
    }
}

/// A thing that has a policy: the streams of one direction, or a steered program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subject {
    /// What to call it. With the direction, this tells it from the others in every frame.
    pub name: String,
    /// Its process, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Which way its data moves.
    pub direction: Direction,
    /// Where the policy comes from: `auto`, a fixed policy's name or a profile's path.
    pub policy_name: String,
    /// The policy in force.
    pub policy: Policy,
    /// The size of the blocks that the policy counts in.
    pub block_bytes: u64,
    /// The statistics of its streams, if it runs on the engine.
    pub stream: Option<Stats>,
    /// Its tuner, unless the policy is fixed.
    pub tuner: Option<TunerStatus>,
}

impl Subject {
    /// A subject with 8 KiB blocks, no statistics and no tuner.
    pub fn new(name: impl Into<String>, direction: Direction, policy: Policy) -> Self {
        Self {
            name: name.into(),
            pid: None,
            direction,
            policy_name: String::new(),
            policy,
            block_bytes: 8192,
            stream: None,
            tuner: None,
        }
    }

    /// Whether it is one direction of the command's own streams, and so needs no name when alone.
    pub fn is_own(&self) -> bool {
        self.name == self.direction.name()
    }

    /// Its name, and its direction unless the name says that already.
    pub fn label(&self) -> String {
        match self.name.contains(self.direction.name()) {
            true => self.name.clone(),
            false => format!("{} {}", self.name, self.direction),
        }
    }

    /// The policy that it holds, leaving aside the challenger of a trial.
    pub fn held_policy(&self) -> &Policy {
        self.tuner
            .as_ref()
            .map_or(&self.policy, |tuner| &tuner.incumbent)
    }

    /// How many changes its tuner has made.
    pub fn change_count(&self) -> u64 {
        self.tuner.as_ref().map_or(0, |tuner| {
            tuner.change_count.max(tuner.changes.len() as u64)
        })
    }
}

/// What the user asks of a running command. `subject` is a place in [`Frame::subjects`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Hold every policy as it is.
    Freeze,
    /// Let the tuners go on.
    Thaw,
    /// Set a key by hand, and pin it.
    Set {
        /// Whose key.
        subject: usize,
        /// Which key.
        key: Key,
        /// The value, as [`Policy::set`] reads it.
        value: String,
    },
    /// Give a pinned key back to the tuner.
    Release {
        /// Whose key.
        subject: usize,
        /// Which key.
        key: Key,
    },
    /// Save what has been learned as a profile.
    SaveProfile,
    /// Stop, and give the report.
    Quit,
}

/// Picks out of each frame what the frame before it did not have.
#[derive(Clone, Debug, Default)]
pub struct Follower {
    /// When the last frame ended: its `unix_ms` and `at_ns`.
    ended: Option<(u64, u64)>,
    change_counts: HashMap<(String, Direction), u64>,
    finding_ids: HashSet<String>,
}

impl Follower {
    /// The milliseconds between the last frame given here and the start of this one, if frames are
    /// missing there or the command has started again.
    pub fn gap_ms(&mut self, frame: &Frame) -> Option<u64> {
        if frame.gap.is_some() {
            return None;
        }
        let (unix_ms, at_ns) = self.ended.replace((frame.unix_ms, frame.at_ns))?;
        let began = frame.unix_ms.saturating_sub(frame.interval_ns / 1_000_000);
        let gap_ms = began.saturating_sub(unix_ms);
        (gap_ms > 1000 || frame.at_ns < at_ns).then_some(gap_ms)
    }

    /// The changes made since the last frame given here, each with its subject and its number
    /// among that subject's changes, from 1.
    pub fn changes<'a>(&mut self, frame: &'a Frame) -> Vec<(&'a Subject, u64, &'a Change)> {
        let mut fresh = Vec::new();
        if frame.gap.is_some() {
            return fresh;
        }
        for subject in &frame.subjects {
            let Some(tuner) = &subject.tuner else {
                continue;
            };
            let count = subject.change_count();
            let known = self
                .change_counts
                .get(&(subject.name.clone(), subject.direction));
            // A count that has fallen belongs to a tuner that has started again.
            let seen = known.copied().filter(|&seen| seen <= count).unwrap_or(0);
            let numbered = (count - tuner.changes.len() as u64..count).zip(&tuner.changes);
            fresh.extend(
                numbered
                    .filter(|(before, _)| *before >= seen)
                    .map(|(before, change)| (subject, before + 1, change)),
            );
        }
        let count = |subject: &Subject| {
            (
                (subject.name.clone(), subject.direction),
                subject.change_count(),
            )
        };
        self.change_counts = frame.subjects.iter().map(count).collect();
        fresh
    }

    /// The findings that did not hold in the last frame given here.
    pub fn findings<'a>(&mut self, frame: &'a Frame) -> Vec<&'a Finding> {
        let ids = frame
            .findings
            .iter()
            .map(|finding| finding.id.clone())
            .collect();
        let known = std::mem::replace(&mut self.finding_ids, ids);
        frame
            .findings
            .iter()
            .filter(|finding| !known.contains(&finding.id))
            .collect()
    }
}
