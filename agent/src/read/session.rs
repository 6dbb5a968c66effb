//! Runs a plan under the pilot, shows it live, and gives the report.

use std::process::ExitCode;
use std::sync::mpsc;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ringtune_model::Direction;
use ringtune_model::frame::{Command, Frame};

use super::conductor::{Conductor, Results};
use super::coverage::Coverage;
use super::plan::Plan;
use super::report::Report;
use super::timeline;
use crate::live::{self, Live, Source};
use crate::os::thread::spawn_scoped;
use crate::pilot::{self, Pilot};

pub struct Session {
    pub title: String,
    pub plan: Plan,
    pub policy: pilot::Plan,
    pub timeline: Option<Duration>,
}

impl Session {
    pub fn run(self, mut live: Live) -> Result<ExitCode> {
        let Self {
            title,
            plan,
            policy,
            timeline,
        } = self;
        let mut pilot = Pilot::start(policy, &[Direction::Read], &plan.phases[0].input.paths)?;
        let conductor = &Conductor::new(&plan, pilot.control());

        let (results, timeline) = thread::scope(|scope| {
            let (running, end) = mpsc::channel();
            let sample = |every| {
                spawn_scoped(scope, "timeline", move || {
                    timeline::record(conductor, every, &end)
                })
            };
            let sampler = timeline.map(sample).transpose()?;
            let work = spawn_scoped(scope, "conductor", move || {
                let _running = running;
                conductor.conduct()
            })?;
            let shown = live.run(&mut View {
                title,
                conductor,
                pilot: &mut pilot,
                work: &work,
                told: 0,
            });
            conductor.stop();
            let (results, timeline) = (join(work), sampler.map(join));
            shown.and(results).map(|results| (results, timeline))
        })?;

        let report = Report::new(conductor, results, pilot.finish()?, timeline);
        live.report(&report, &report.to_string())?;
        verdict(&report)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A check that found damage, or that did not see everything, must not end with status 0.
fn verdict(report: &Report) -> Result<()> {
    if let Some(bad) = report
        .postgres
        .as_ref()
        .map(|pages| &pages.bad)
        .filter(|bad| bad.count > 0)
    {
        bad.listed.iter().for_each(|page| live::note(&page.line()));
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

struct View<'a> {
    title: String,
    conductor: &'a Conductor<'a>,
    pilot: &'a mut Pilot,
    work: &'a ScopedJoinHandle<'a, Result<Results>>,
    /// How many of the conductor's notes have been shown.
    told: usize,
}

impl Source for View<'_> {
    fn frame(&mut self) -> Result<Frame> {
        let Conductor { plan, control, .. } = self.conductor;
        let mut frame = self.pilot.frame()?;
        frame.title = self.title.clone();
        frame.phase = (plan.phases.len() > 1).then(|| self.conductor.phase_name().to_owned());
        frame.progress = plan.progress(
            self.conductor.elapsed(),
            control.counters(Direction::Read).bytes,
        );
        let notes = self.conductor.notes();
        frame.notices.extend_from_slice(&notes[self.told..]);
        self.told = notes.len();
        Ok(frame)
    }

    fn finished(&mut self) -> bool {
        self.work.is_finished()
    }

    fn command(&mut self, command: Command) -> Result<String> {
        self.pilot.command(command)
    }
}
