//! The report of `run` and `demo`, as JSON and as text.

use std::collections::VecDeque;
use std::fmt;

use serde::Serialize;
use uring_engine::checksum::Instructions;

use super::coverage::Coverage;
use super::schedule::{PhaseReport, Results, Schedule};
use super::timeline::Point;
use super::verify::{BadPages, Verify};
use crate::output::throughput;
use crate::workload::Outcome;

#[derive(Serialize)]
pub struct Report {
    method: &'static str,
    jobs: u64,
    bytes: u64,
    seconds: f64,
    passes: u64,
    scans: u64,
    /// Whether a signal or the dashboard ended the run early.
    pub stopped: bool,
    work_sum: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    crc32: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<Pages>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<Index>,
    #[serde(flatten)]
    outcome: Outcome,
    phases: VecDeque<PhaseReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeline: Option<Vec<Point>>,
    notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Pages {
    pages: u64,
    instructions: &'static str,
    #[serde(flatten)]
    pub bad: BadPages,
}

#[derive(Serialize)]
struct Index {
    rows: u64,
    batches: u64,
}

impl Report {
    pub fn new(
        schedule: &Schedule,
        results: Results,
        outcome: Outcome,
        timeline: Option<Vec<Point>>,
    ) -> Self {
        let Results {
            tally,
            seconds,
            passes,
            phases,
            reaches,
            stopped,
        } = results;
        let setup = &schedule.plan.setup;
        let verifies = |kind| setup.verify == Some(kind);
        Self {
            method: schedule
                .ready
                .get()
                .map_or(setup.method, |ready| ready.1)
                .name(),
            jobs: setup.jobs,
            bytes: tally.bytes,
            seconds,
            passes,
            scans: tally.scans,
            stopped,
            work_sum: format!("{:016x}", tally.sum),
            crc32: verifies(Verify::Crc32).then(|| format!("{:08x}", tally.crc.finalize())),
            postgres: verifies(Verify::Postgres).then(|| Pages {
                pages: tally.blocks + tally.bad_pages.count,
                instructions: Instructions::best().name(),
                bad: tally.bad_pages,
            }),
            coverage: setup
                .verify
                .map(|verify| Coverage::of(schedule.plan, verify, &reaches)),
            index: (tally.batches > 0).then_some(Index {
                rows: tally.rows,
                batches: tally.batches,
            }),
            outcome,
            phases,
            timeline,
            notes: schedule.notes().clone(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let early = if self.stopped { ", stopped early" } else { "" };
        let read = throughput(self.bytes, self.seconds);
        writeln!(out, "read      {read}, by {}{early}", self.method)?;
        if self.phases.len() > 1 {
            let width = self
                .phases
                .iter()
                .map(|phase| phase.name.len())
                .max()
                .unwrap_or(0);
            for PhaseReport {
                name,
                bytes,
                seconds,
                ..
            } in &self.phases
            {
                writeln!(
                    out,
                    "phase     {name:width$}  {}",
                    throughput(*bytes, *seconds)
                )?;
            }
        }
        let part = match self.coverage {
            Some(Coverage {
                blocks,
                input_blocks,
                ..
            }) if blocks < input_blocks => {
                format!(", over only {blocks} of {input_blocks} blocks")
            }
            _ => String::new(),
        };
        if let Some(crc) = &self.crc32 {
            writeln!(out, "crc32     {crc}{part}")?;
        }
        if let Some(Pages {
            pages,
            instructions,
            bad,
        }) = &self.postgres
        {
            writeln!(
                out,
                "postgres  {pages} pages checked with {instructions}, {} bad{part}",
                bad.count
            )?;
        }
        if let Some(Index { rows, batches }) = &self.index {
            writeln!(out, "index     {rows} rows from {batches} batches")?;
        }
        write!(out, "{}", self.outcome)?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(out, "note      {note}"))
    }
}
