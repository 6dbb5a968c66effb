//! Flies the engines of this process: attaches the probes, runs the tuners and reports on both.

mod args;
pub mod feed;
mod outcome;
mod saving;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ringtune_bpf::{Probes, Target};
use ringtune_model::frame::{Command, Frame, Subject};
use ringtune_model::kernel::Snapshot;
use ringtune_model::profile::Machine;
use ringtune_model::stream::Stats;
use ringtune_model::{Direction, Policy, Profile};
use uring_engine::Control;
use uring_engine::tune::{Autopilot, Tuner};

pub use args::{Choice, EngineArgs, Plan, PolicyArgs};
pub use outcome::Outcome;

use crate::os::{limits, memory, thread};
use crate::{live, observe};

/// Loading the probes takes about this much, mostly for the kernel's BTF.
const PROBES_BYTES: usize = 48 << 20;

/// The tuning of one direction.
struct Lane {
    direction: Direction,
    autopilot: Autopilot,
    /// The statistics at the last frame.
    shown: Stats,
}

pub struct Pilot {
    plan: Plan,
    control: Control,
    lanes: Vec<Lane>,
    /// The probes, or why there are none.
    probes: Result<Arc<Probes>, String>,
    /// The kernel's figures at the last frame.
    shown: Snapshot,
    machine: Machine,
    warnings: Vec<String>,
}

impl Pilot {
    /// Starts on `directions`. The first of `paths` gives a profile its device and filesystem.
    pub fn start(plan: Plan, directions: &[Direction], paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut machine = Machine::detect(paths.first().map(AsRef::as_ref));
        machine.block_size = Some(plan.block_size);
        let warnings = plan.warnings(&machine, directions)?;
        warnings
            .iter()
            .for_each(|warning| live::note(&format!("warning: {warning}")));

        let probes = match plan.probes {
            true if !memory::has_room(PROBES_BYTES) => Err(limits::Memory.to_string()),
            true => Probes::attach(Target::ThisProcess)
                .map(Arc::new)
                .map_err(limits::explain),
            false => Err("--no-probes was given".into()),
        };
        if let (Err(why), true) = (&probes, plan.probes) {
            live::note(&format!("running unprobed: {why}"));
        }
        let control = Control::new(Policy::INLINE);
        let mut lanes = Vec::new();
        for &direction in directions {
            let tuner = plan.tuner(direction)?;
            thread::ensure_room("tuner")?;
            let autopilot = match &probes {
                Ok(probes) => {
                    Autopilot::start_probed(&control, direction, tuner, feed::of(probes, direction))
                }
                Err(_) => Autopilot::start(&control, direction, tuner),
            };
            let autopilot = autopilot.context("cannot start the tuner's thread")?;
            lanes.push(Lane {
                direction,
                autopilot,
                shown: Stats::default(),
            });
        }
        Ok(Self {
            plan,
            control,
            lanes,
            probes,
            shown: Snapshot::default(),
            machine,
            warnings,
        })
    }

    /// What engines are to be built on.
    pub fn control(&self) -> &Control {
        &self.control
    }

    fn snapshot(&self) -> Result<Snapshot, String> {
        self.probes
            .as_ref()?
            .snapshot()
            .map_err(|error| error.to_string())
    }

    /// What has happened since the last frame.
    pub fn frame(&mut self) -> Result<Frame> {
        let mut frame = Frame::default();
        match self.snapshot() {
            Ok(now) => {
                let interval = now.since(&self.shown);
                // Findings advise on settings, and under auto nobody chooses those.
                if !matches!(self.plan.choice, Choice::Auto(_)) {
                    frame.findings = observe::findings(&interval);
                }
                frame.kernel = Some(interval);
                self.shown = now;
            }
            Err(why) => frame.unprobed = Some(why),
        }
        for Lane {
            direction,
            autopilot,
            shown,
        } in &mut self.lanes
        {
            let now = self.control.stats(*direction);
            let interval = now.since(shown);
            *shown = now;
            // A copy moves each byte in both directions, and it counts once.
            frame.bytes = interval.counters.bytes;
            let mut subject = Subject::new(
                direction.name(),
                *direction,
                self.control.policy(*direction),
            );
            subject.policy_name = self.plan.name.clone();
            subject.block_bytes = self.plan.block_size;
            subject.stream = Some(interval);
            subject.tuner = Some(autopilot.with_tuner(|tuner| tuner.status()));
            frame.subjects.push(subject);
        }
        Ok(frame)
    }

    /// Does what a key of the dashboard asks, and says what was done.
    pub fn command(&mut self, command: Command) -> Result<String> {
        let lane = |subject: usize| self.lanes.get(subject).context("there is no such stream");
        Ok(match command {
            Command::Freeze => {
                self.each_tuner(|tuner, _| tuner.freeze(true));
                "frozen: the policy stays as it is".into()
            }
            Command::Thaw => {
                self.each_tuner(|tuner, _| tuner.freeze(false));
                "thawed".into()
            }
            Command::Set {
                subject,
                key,
                value,
            } => {
                lane(subject)?
                    .autopilot
                    .with_tuner(|tuner| tuner.pin(key, &value))?;
                format!("{key} is pinned at {value}")
            }
            Command::Release { subject, key } => {
                lane(subject)?
                    .autopilot
                    .with_tuner(|tuner| tuner.release(key));
                format!("{key} may move again")
            }
            Command::SaveProfile => self.plan.save_now(&self.profile())?,
            Command::Quit => String::new(),
        })
    }

    fn each_tuner<T>(&self, act: impl Fn(&mut Tuner, Direction) -> T) -> Vec<T> {
        self.lanes
            .iter()
            .map(|lane| {
                lane.autopilot
                    .with_tuner(|tuner| act(tuner, lane.direction))
            })
            .collect()
    }

    fn profile(&self) -> Profile {
        let learned = self.each_tuner(|tuner, direction| tuner.entries(direction));
        self.plan.profile_of(self.machine.clone(), learned.concat())
    }

    /// Stops tuning, saves the profile if one was asked for, and gives the report's figures.
    pub fn finish(mut self) -> Result<Outcome> {
        let stop = |lane: Lane| (lane.direction, lane.autopilot.stop());
        let tuners: Vec<_> = self.lanes.drain(..).map(stop).collect();
        let learned = tuners
            .iter()
            .flat_map(|(direction, tuner)| tuner.entries(*direction));
        self.plan.save(
            &self
                .plan
                .profile_of(self.machine.clone(), learned.collect()),
        )?;
        let lanes = tuners
            .iter()
            .map(|(direction, tuner)| (*direction, tuner.status(), self.control.stats(*direction)));
        Ok(Outcome::new(
            lanes.collect(),
            self.snapshot(),
            self.warnings,
        ))
    }
}

impl Plan {
    /// What a user should know of using this plan's profile here.
    pub fn warnings(&self, machine: &Machine, directions: &[Direction]) -> Result<Vec<String>> {
        let Some(profile) = self.profile() else {
            return Ok(Vec::new());
        };
        let missing: Vec<_> = directions
            .iter()
            .filter(|way| profile.first(**way).is_none())
            .collect();
        if let ([direction, ..], Choice::Saved(_)) = (&missing[..], &self.choice)
            && missing.len() == directions.len()
        {
            bail!(
                "profile {} has no {direction} policy; make one with --save-profile",
                self.name
            );
        }
        let mut warnings: Vec<_> = missing
            .iter()
            .map(|way| format!("the profile has no {way} policy"))
            .collect();
        let differences = profile.machine.differences(machine).join(", ");
        if !differences.is_empty() {
            warnings.push(format!("the profile is from a different machine ({differences}); its policies may not suit this one"));
        }
        Ok(warnings)
    }
}
