//! The report of `write`, as JSON and as text.

use std::fmt;

use ringtune_model::{Histogram, units};
use serde::Serialize;
use uring_engine::MethodKind;

use super::job::Done;
use super::plan::{Plan, Workload};
use crate::output::throughput;
use crate::workload::Outcome;
use crate::workload::write::cost::Cost;

#[derive(Serialize)]
pub struct Report {
    workload: String,
    method: &'static str,
    jobs: u64,
    files: u64,
    bytes: u64,
    seconds: f64,
    passes: u64,
    /// Whether a signal or the dashboard ended the run early.
    pub stopped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crc32: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wal: Option<Commits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unlinked: Option<u64>,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    outcome: Outcome,
    /// The folder that `--keep` has left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
struct Commits {
    commits: u64,
    latency_ns: Histogram,
}

impl Report {
    pub fn new(
        plan: &Plan,
        method: MethodKind,
        jobs: &[Done],
        bytes: u64,
        cost: Cost,
        outcome: Outcome,
    ) -> Self {
        let start = jobs.iter().map(|job| job.running.start).min();
        let end = jobs.iter().map(|job| job.running.end).max();
        let mut latency_ns = Histogram::default();
        jobs.iter().for_each(|job| latency_ns.merge(&job.commit_ns));
        Self {
            workload: plan.workload.to_string(),
            method: method.name(),
            jobs: plan.jobs,
            files: plan.files * plan.jobs,
            bytes,
            seconds: (start.zip(end)).map_or(0.0, |(start, end)| (end - start).as_secs_f64()),
            passes: jobs.iter().map(|job| job.passes).min().unwrap_or(0),
            stopped: false,
            crc32: None,
            wal: (plan.workload == Workload::Wal).then(|| Commits {
                commits: latency_ns.count(),
                latency_ns,
            }),
            unlinked: (plan.workload == Workload::Unlink)
                .then(|| jobs.iter().map(|job| job.unlinked).sum()),
            cost,
            outcome,
            kept: None,
            notes: Vec::new(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            workload,
            method,
            seconds,
            ..
        } = self;
        let rate = |count: u64| units::count(count as f64 / seconds);
        match self.unlinked {
            Some(files) => {
                let time = units::time(seconds * 1e9);
                write!(
                    out,
                    "unlinked  {files} files in {time}, {} a second",
                    rate(files)
                )?;
            }
            None => write!(
                out,
                "wrote     {}, {workload}",
                throughput(self.bytes, *seconds)
            )?,
        }
        let early = if self.stopped { ", stopped early" } else { "" };
        writeln!(out, ", by {method}{early}")?;
        if let Some(latency) = self
            .wal
            .as_ref()
            .and_then(|wal| wal.latency_ns.distribution())
        {
            let [p50, p99] = [latency.p50, latency.p99].map(|ns| units::time(ns as f64));
            let commits = latency.count;
            writeln!(
                out,
                "commits   {commits}, {} a second; p50 {p50}, p99 {p99}",
                rate(commits)
            )?;
        }
        if let Some(crc) = &self.crc32 {
            writeln!(out, "crc32     {crc}")?;
        }
        let (cpu, wakeups) = (units::time(self.cost.cpu_ns as f64), self.cost.wakeups);
        writeln!(out, "cost      {cpu} of processor time, {wakeups} wake-ups")?;
        write!(out, "{}", self.outcome)?;
        if let Some(folder) = &self.kept {
            writeln!(out, "kept      {folder}")?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(out, "note      {note}"))
    }
}
