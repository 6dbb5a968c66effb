//! Runs a plan under the tuner, shows it live, and gives the report.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ringtune_model::Direction;
use ringtune_model::frame::Frame;

use super::coverage::Coverage;
use super::plan::Plan;
use super::report::Report;
use super::schedule::Schedule;
use super::timeline;
use crate::os::thread::{join, spawn_scoped};
use crate::output::{self, Live};
use crate::tuning;
use crate::workload::Runner;

/// With `timeline`, the report has the bytes delivered so far, sampled that often.
pub fn show(
    mut live: Live,
    title: String,
    plan: &Plan,
    policy: tuning::Plan,
    timeline: Option<Duration>,
) -> Result<()> {
    let runner = Runner::start(policy, &[Direction::Read], &plan.phases[0].input.paths)?;
    let schedule = &Schedule::new(plan, &runner.control, &runner.supervisor);
    let mut told = 0;
    let describe = |frame: &mut Frame| {
        let (bytes, notes) = (
            schedule.control.counters(Direction::Read).bytes,
            schedule.notes(),
        );
        frame.phase = (plan.phases.len() > 1).then(|| schedule.phase_name().to_owned());
        frame.progress = plan.progress(schedule.elapsed(), bytes);
        frame.notices.extend_from_slice(&notes[told..]);
        told = notes.len();
    };
    let work = || {
        thread::scope(|scope| {
            let (running, end) = mpsc::channel();
            let sample = |every| {
                spawn_scoped(scope, "timeline", move || {
                    timeline::record(schedule, every, &end)
                })
            };
            let sampler = timeline.map(sample).transpose()?;
            let results = schedule.run();
            drop(running);
            Ok((results?, sampler.map(join)))
        })
    };
    let (results, timeline) = runner.run(&mut live, title, describe, work)?;
    let report = Report::new(schedule, results, runner.finish()?, timeline);
    live.report(&report, &report.to_string())?;
    verdict(&report)
}

/// A check that found damage, or that did not see everything, must not end with status 0.
fn verdict(report: &Report) -> Result<()> {
    if let Some(bad) = report
        .postgres
        .as_ref()
        .map(|pages| &pages.bad)
        .filter(|bad| bad.count > 0)
    {
        bad.listed
            .iter()
            .for_each(|page| output::note(&page.line()));
        bail!(
            "bad pages: {}, of which {} are named above. A running server may be rewriting a page \
             as it is read, so check again with the server stopped",
            bad.count,
            bad.listed.len()
        );
    }
    if let Some(Coverage {
        blocks,
        input_blocks,
        complete,
    }) = report.coverage
    {
        ensure!(
            complete,
            "--verify covered only {blocks} of {input_blocks} blocks, so it does not pass; \
             let one pass read all of the input, while nothing adds to it"
        );
        ensure!(!report.stopped, "stopped early, so --verify does not pass");
    }
    Ok(())
}
