//! Runs a command's work on a thread of its own, probed and tuned, and shows it live.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use ringtune_bpf::Target;
use ringtune_model::frame::{Command, Frame};
use ringtune_model::profile::Machine;
use ringtune_model::{Direction, Key, Policy, Profile};
use uring_engine::Control;

use super::{Outcome, Supervisor};
use crate::collect::{Collector, Frames, Probing};
use crate::os::thread::{join, lock, spawn_scoped};
use crate::output::{self, Live, Source};
use crate::tuning::{Group, Knees, Mode, OwnStream, Pin, Plan, Tuners, View};

pub struct Runner {
    /// What engines are to be built on.
    pub control: Control,
    pub supervisor: Supervisor,
    plan: Plan,
    collector: Collector,
    knees: Knees,
    tuners: Tuners,
    streams: Vec<Arc<Mutex<OwnStream>>>,
    machine: Machine,
    warnings: Vec<String>,
}

impl Runner {
    /// Starts on `directions`. The first of `paths` gives a profile its device and filesystem.
    pub fn start(plan: Plan, directions: &[Direction], paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut machine = Machine::detect(paths.first().map(AsRef::as_ref));
        machine.block_size = Some(plan.block_size);
        let warnings = plan.warn(&machine, directions)?;
        let options = plan.probing.unwrap_or(Probing::Full).options();
        let collector =
            Collector::attach(plan.probes, Target::ThisProcess, &options).tuned(plan.is_auto());
        if let Some(why) = collector.unprobed().filter(|_| plan.probes) {
            output::note(&format!("running unprobed: {why}"));
        }
        let meaning = |mode| match mode {
            Mode::Tuning => "thawed",
            _ => "frozen: the policy stays as it is",
        };
        let (control, mut tuners) = (
            Control::new(Policy::INLINE),
            Tuners::new(Mode::Tuning, meaning, None),
        );
        let start = |&direction| {
            tuners.add(
                "tuner",
                OwnStream::new(&plan, &control, direction, &collector)?,
            )
        };
        Ok(Self {
            streams: directions.iter().map(start).collect::<Result<_>>()?,
            control,
            supervisor: Supervisor::default(),
            plan,
            knees: Knees::new(&collector, Vec::new()),
            collector,
            tuners,
            machine,
            warnings,
        })
    }

    /// Keeps `key` where it is, in every direction.
    pub fn hold(&self, key: Key) -> Result<()> {
        for mut stream in self.streams.iter().map(|stream| lock(stream)) {
            let value = Some(stream.subject().policy.get(key));
            stream.pin(None, &Pin { key, value })?;
        }
        Ok(())
    }

    /// Runs `work`, which is asked to stop when a signal comes or the user leaves the dashboard.
    /// `describe` adds to each frame how far the work has come.
    pub fn run<T: Send>(
        &self,
        live: &mut Live,
        title: String,
        mut describe: impl FnMut(&mut Frame),
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        thread::scope(|scope| {
            let worker = spawn_scoped(scope, "supervisor", work)?;
            let shown = live.run(&mut Running {
                runner: self,
                title,
                view: View::new(Frames::new(&self.collector)),
                describe: &mut describe,
                is_finished: &|| worker.is_finished(),
            });
            self.supervisor.request_stop();
            shown.and(join(worker))
        })
    }

    fn profile(&self) -> Profile {
        let learned = self
            .streams
            .iter()
            .flat_map(|stream| lock(stream).entries());
        self.plan
            .profile_of(self.machine.clone(), learned.collect())
    }

    /// Stops tuning, saves the profile if one was asked for, and gives the report's figures.
    pub fn finish(&self) -> Result<Outcome> {
        self.tuners.end_loops();
        // The last slice counts too.
        self.streams.iter().for_each(|stream| lock(stream).look());
        self.plan.save(&self.profile())?;
        let subjects = self.streams.iter().map(|stream| lock(stream).subject());
        Ok(Outcome::new(
            subjects,
            self.collector.collected(),
            self.warnings.clone(),
        ))
    }
}

struct Running<'a> {
    runner: &'a Runner,
    title: String,
    view: View,
    describe: &'a mut dyn FnMut(&mut Frame),
    is_finished: &'a dyn Fn() -> bool,
}

impl Source for Running<'_> {
    fn frame(&mut self) -> Result<Frame> {
        let mut frame = self.view.frame(self.title.clone(), &self.runner.tuners);
        // A copy moves each byte in both directions, and it counts once.
        let last = frame.subjects.last().and_then(|last| last.stream.as_ref());
        frame.bytes = last.map_or(0, |stream| stream.counters.bytes);
        // Here the phase is the work's, and not the mode.
        frame.phase = None;
        self.runner.knees.look();
        frame.curves = self.runner.knees.recent_curves();
        (self.describe)(&mut frame);
        Ok(frame)
    }

    fn finished(&mut self) -> bool {
        (self.is_finished)()
    }

    fn command(&mut self, command: Command) -> Result<String> {
        let Runner { plan, tuners, .. } = self.runner;
        let save = || plan.save_now(&self.runner.profile());
        tuners.obey(command, |subject| self.view.address(subject), save)
    }
}
