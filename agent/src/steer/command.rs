//! `ringtune steer`: starts a command with the library preloaded, and steers all that it starts.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtune_bpf::{Options, Probes, Target};
use ringtune_model::finding::Finding;
use ringtune_model::frame::{Command, Frame};
use ringtune_model::kernel::Snapshot;
use ringtune_model::profile::Machine;
use ringtune_model::{Direction, Profile, text};
use signal_hook::consts::SIGHUP;
use uring_engine::tune::Memory;

use super::fleet::Untouched;
use super::program::{self, Program};
use super::report::Report;
use super::{Board, Steering, Terms, library, terms};
use crate::launch::{self, HeldOutput, Launch};
use crate::live::{self, Live, Source};
use crate::mode::Mode;
use crate::os::memory::Unfinished;
use crate::pilot::{Choice, Plan, PolicyArgs};
use crate::{observe, service, usage};

/// Live findings are drawn from this much time, so that they do not flicker.
const FINDINGS_WINDOW: Duration = Duration::from_secs(2);

/// These fire at every context switch and buffered read on the host. They time a worker's start,
/// which no trial needs.
const COSTLY_HOOKS: [&str; 2] = ["sched_switch", "mm_filemap_get_pages"];

#[derive(clap::Args)]
pub struct Steer {
    /// Run the command as this user [default: the one who ran sudo]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Watch, and change nothing
    #[arg(long, conflicts_with_all = ["policy", "set", "start_from", "save_profile", "tune_workers", "no_probes"])]
    observe: bool,
    /// Let the cap on kernel workers move too; it is put back when steering ends
    #[arg(long)]
    tune_workers: bool,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    output: live::Output,
}

struct Session {
    name: String,
    plan: Plan,
    machine: Machine,
    memory: Memory,
    observe: bool,
    program: Program,
    steering: Arc<Steering>,
    /// The mode that the user was last told of.
    shown_mode: Mode,
    /// The probes, or why there are none.
    probes: Result<Arc<Probes>, String>,
    started: Instant,
    last_frame: Snapshot,
    window: (Instant, Snapshot),
    findings: Vec<Finding>,
    /// How many untouched processes the user has been told of.
    told: usize,
    /// The same for the warnings of steering.
    warned: usize,
}

impl Steer {
    pub fn run(self) -> Result<ExitCode> {
        let plan = self.policy.plan()?;
        let memory = plan.memory(Direction::Read);
        let terms = self.terms(&plan, memory.clone())?;
        let machine = Machine::detect(None);
        let warnings = plan.warnings(&machine, &[Direction::Read])?;
        let launch = Launch::new(&self.command)
            .user(self.user.as_deref())?
            .own_session();
        let mut live = self.output.open()?;
        warnings
            .iter()
            .for_each(|warning| live::note(&format!("warning: {warning}")));

        let (mut preload, policy) = (library::install()?, library::policy_file()?);
        let (unused_library, _policy) = (
            Unfinished::new(preload.path()),
            Unfinished::new(policy.path()),
        );
        let board = Board::new(policy.as_file())?;
        let variables = library::environment(preload.path(), policy.path());
        let launch = variables
            .iter()
            .fold(launch, |launch, (name, value)| launch.env(name, value));
        // The dashboard needs the terminal to itself.
        let held_output = live.has_dashboard().then(HeldOutput::new).transpose()?;
        let held = match &held_output {
            Some(output) => launch.output_to(output.file())?,
            None if live.json_on_stdout() => launch.stdout_to_stderr(),
            None => launch,
        }
        .hold()?;

        let probes = self.attach(&plan, held.pid())?;
        let mode = if self.observe {
            Mode::Off
        } else {
            Mode::Tuning
        };
        let steering = Arc::new(Steering::start(board, terms, mode, probes.clone().ok())?);
        let socket = library::socket_of(policy.path());
        let _socket = (!self.observe)
            .then(|| service::answer_for(&steering, probes.clone().err(), &socket))
            .transpose()
            .context("`ringtune off` could not reach this run")?;
        ensure!(
            !live.interrupted(),
            "a signal came first, so the command was not started"
        );
        let program = Program::start(held)?;
        drop(unused_library);
        let mut session = Session {
            name: text::safe(&self.command[0].to_string_lossy()),
            plan,
            machine,
            memory,
            observe: self.observe,
            program,
            shown_mode: steering.mode(),
            steering,
            probes,
            started: Instant::now(),
            last_frame: Snapshot::default(),
            window: (Instant::now(), Snapshot::default()),
            findings: Vec::new(),
            told: 0,
            warned: 0,
        };
        let ending = live.run(&mut session);
        let detached = !session.program.has_ended();
        // What runs on names the library to every command that it starts.
        preload.disable_cleanup(detached);
        let program = &session.program;
        match held_output {
            Some(output) if detached => {
                output.leave_to(*program.running().first().unwrap_or(&program.pid))
            }
            Some(output) => output.show(),
            None => {}
        }
        let status = self.finish(session, &live, detached, warnings);
        ending.and(status)
    }

    fn terms(&self, plan: &Plan, memory: Memory) -> Result<Terms> {
        let allowed = terms::steerable(self.tune_workers);
        for key in plan.set_keys() {
            terms::check(key, allowed)
                .map_err(|error| usage::error(format!("--set {key}: {error}")))?;
        }
        let config = plan.config(Direction::Read, super::config(self.tune_workers))?;
        if config.max_p99.is_some() {
            return Err(usage::error(
                "steer does not measure each process's p99; drop --max-p99",
            ));
        }
        Ok(Terms {
            allowed,
            ..Terms::new(&plan.name, config, move |_| memory.clone())
        })
    }

    /// A policy that was named needs no probes. The tuner has nothing else to go by.
    fn attach(&self, plan: &Plan, pid: u32) -> Result<Result<Arc<Probes>, String>> {
        let mut options = Options::default();
        if !self.observe {
            options.without.extend(COSTLY_HOOKS.map(String::from));
        }
        let probes = match plan.probes {
            true => Probes::attach_with(Target::Process(pid), &options)
                .map(Arc::new)
                .map_err(|error| error.to_string()),
            false => Err("--no-probes was given".to_owned()),
        };
        if let Err(why) = &probes {
            ensure!(!self.observe, "--observe needs the probes: {why}");
            ensure!(
                !matches!(plan.choice, Choice::Auto(_)),
                "the tuner needs the probes to steer a program: {why}. A fixed --policy works without them"
            );
            live::note(&format!(
                "going on unprobed, with one policy for every process: {why}"
            ));
        }
        Ok(probes)
    }

    fn finish(
        &self,
        session: Session,
        live: &Live,
        detached: bool,
        mut warnings: Vec<String>,
    ) -> Result<ExitCode> {
        if !self.observe {
            warnings.extend(session.steering.warnings());
        }
        let mut summary = session.steering.summary();
        let profile = session.profile();
        let kernel = session.snapshot();
        let Session {
            name,
            plan,
            program,
            steering,
            started,
            ..
        } = session;
        drop(steering);
        if detached {
            let pids: Vec<_> = program.running().iter().map(u32::to_string).collect();
            live::note(&format!(
                "detached: process {} runs on, with stock behaviour",
                pids.join(", ")
            ));
        }
        for ring in kernel
            .iter()
            .flat_map(|kernel| &kernel.rings)
            .filter(|ring| ring.totals.reads.submitted > 0)
        {
            let reason = match ring.pid == program.pid && summary.tuned == 0 {
                _ if summary
                    .untouched
                    .iter()
                    .any(|process| process.pid == ring.pid) =>
                {
                    None
                }
                _ if ring.setup.iter().any(|flag| flag == "sqpoll") => {
                    Some("a kernel thread submits for it (SQPOLL)")
                }
                true => program::unsteerable(&self.command[0]),
                false => None,
            };
            summary.untouched.extend(reason.map(|reason| Untouched {
                pid: ring.pid,
                name: ring.name.clone(),
                reason,
            }));
        }
        let saved = plan.save(&profile);
        let report = Report {
            schema: 1,
            target: name,
            seconds: started.elapsed().as_secs_f64(),
            detached,
            summary,
            findings: kernel.as_ref().map(observe::findings).unwrap_or_default(),
            unprobed: kernel.as_ref().err().cloned(),
            kernel: kernel.ok(),
            warnings,
        };
        live.report(&report, &report.to_string())?;
        saved?;
        Ok(program.status.map_or(ExitCode::SUCCESS, launch::exit_code))
    }
}

impl Session {
    fn snapshot(&self) -> Result<Snapshot, String> {
        self.probes
            .as_ref()?
            .snapshot()
            .map_err(|error| error.to_string())
    }

    fn profile(&self) -> Profile {
        self.plan
            .profile_of(self.machine.clone(), self.memory.entries(Direction::Read))
    }
}

impl Source for Session {
    fn frame(&mut self) -> Result<Frame> {
        let mut frame = Frame {
            title: format!("steer {}", self.name),
            findings: self.findings.clone(),
            ..Frame::default()
        };
        match self.snapshot() {
            Ok(now) => {
                let interval = now.since(&std::mem::replace(&mut self.last_frame, now.clone()));
                frame.bytes = interval.uring.bytes;
                frame.kernel = Some(interval);
            }
            Err(why) => frame.unprobed = Some(why),
        }
        let mode = self.steering.mode();
        if std::mem::replace(&mut self.shown_mode, mode) != mode {
            frame.notices.push(mode.meaning().into());
        }
        if !self.observe {
            for warning in self.steering.warnings().into_iter().skip(self.warned) {
                frame.notices.push(warning);
                self.warned += 1;
            }
            frame.phase = (mode != Mode::Tuning).then(|| mode.name().into());
            frame.subjects.extend(
                self.steering
                    .members()
                    .into_iter()
                    .map(|(_, subject)| subject),
            );
            if frame.subjects.is_empty() {
                frame
                    .subjects
                    .push(self.steering.default_subject(&self.name));
            }
        }
        for process in self.steering.summary().untouched.iter().skip(self.told) {
            frame.notices.push(format!(
                "{} {} is untouched: {}",
                text::safe(&process.name),
                process.pid,
                process.reason
            ));
            self.told += 1;
        }
        Ok(frame)
    }

    fn finished(&mut self) -> bool {
        // Here, because frames may be far apart, and it takes snapshots to notice that a process has ended.
        if self.window.0.elapsed() >= FINDINGS_WINDOW {
            let now = self.snapshot().unwrap_or_default();
            self.findings = observe::findings(&now.since(&self.window.1));
            self.window = (Instant::now(), now);
        }
        self.program.has_ended()
    }

    fn command(&mut self, command: Command) -> Result<String> {
        ensure!(!self.observe, "--observe changes nothing");
        let set_mode = |wanted| self.steering.set_mode(wanted).meaning().into();
        Ok(match command {
            Command::Freeze => set_mode(Mode::Frozen),
            Command::Thaw => set_mode(Mode::Tuning),
            Command::Set { key, value, .. } => {
                self.steering.pin(key, &value)?;
                format!("{key} is pinned at {value} in every process")
            }
            Command::Release { key, .. } => {
                self.steering.release(key)?;
                format!("{key} may move again")
            }
            Command::SaveProfile => self.plan.save_now(&self.profile())?,
            Command::Quit => String::new(),
        })
    }

    fn stops_on(&mut self, signal: i32) -> bool {
        if signal != SIGHUP {
            self.program.signal(signal);
        }
        signal == SIGHUP
    }
}
