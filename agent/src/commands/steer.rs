//! `ringtune steer`: starts a command with the library preloaded, and steers all that it starts.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ringtune_bpf::Target;
use ringtune_model::frame::{Command, Frame};
use ringtune_model::kernel::Snapshot;
use ringtune_model::profile::Machine;
use ringtune_model::{Direction, Profile, text};
use signal_hook::consts::SIGHUP;
use uring_engine::tune::Memory;

use crate::collect::{Collector, Frames, Probing};
use crate::control::Core;
use crate::control::status::Role;
use crate::os::launch::{self, HeldOutput, Launch};
use crate::os::memory::Unfinished;
use crate::os::thread::lock;
use crate::os::usage;
use crate::output::{self, Live, Source};
use crate::steer::program::{self, Program};
use crate::steer::{PolicyFile, Report, Summary, Terms, Tuning, Untouched, preload, terms};
use crate::tuning::{Address, Benefit, Mode, Plan, PolicyArgs, Setup, Tuners, View};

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
    output: output::Output,
}

struct Running {
    name: String,
    plan: Plan,
    machine: Machine,
    memory: Memory,
    observe: bool,
    program: Program,
    core: Arc<Core>,
    view: View,
    /// How many untouched processes the user has been told of.
    told: usize,
}

impl Steer {
    pub fn run(self) -> Result<ExitCode> {
        let plan = self.policy.plan()?;
        let terms = self.terms(&plan)?;
        let memory = terms.default.memory.clone();
        let machine = Machine::detect(None);
        let warnings = plan.warn(&machine, &[Direction::Read])?;
        let launch = Launch::new(&self.command)
            .user(self.user.as_deref())?
            .own_session();
        let mut live = self.output.open()?;

        let (mut library, policy) = (preload::install_for_one_run()?, preload::policy_file()?);
        let (unused_library, _policy) = (
            Unfinished::new(library.path()),
            Unfinished::new(policy.path()),
        );
        let file = PolicyFile::new(policy.as_file())?;
        let variables = preload::environment(library.path(), policy.path());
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

        let collector = self.attach(&plan, held.pid())?;
        let mode = if self.observe {
            Mode::Off
        } else {
            Mode::Tuning
        };
        let tuners = Tuners::new(mode, Mode::meaning, None);
        let view = View::new(Frames::steady(&collector));
        let core = Arc::new(Core::start(Role::Steer, collector, tuners, file, terms)?);
        let _socket = (!self.observe)
            .then(|| core.answer_at(&preload::socket_of(policy.path())))
            .transpose()
            .context("`ringtune off` could not reach this run")?;
        ensure!(
            !live.interrupted(),
            "a signal came first, so the command was not started"
        );
        let program = Program::start(held)?;
        drop(unused_library);
        let mut running = Running {
            name: text::safe(&self.command[0].to_string_lossy()),
            plan,
            machine,
            memory,
            observe: self.observe,
            program,
            core,
            view,
            told: 0,
        };
        let ending = live.run(&mut running);
        let detached = !running.program.has_ended();
        // What runs on names the library to every command that it starts.
        library.disable_cleanup(detached);
        let program = &running.program;
        match held_output {
            Some(output) if detached => {
                output.leave_to(*program.running().first().unwrap_or(&program.pid))
            }
            Some(output) => output.show(),
            None => {}
        }
        let status = self.finish(running, &live, detached, warnings);
        ending.and(status)
    }

    fn terms(&self, plan: &Plan) -> Result<Terms> {
        let allowed = terms::steerable(self.tune_workers);
        for key in plan.set_keys() {
            terms::check(key, allowed)
                .map_err(|error| usage::error(format!("--set {key}: {error}")))?;
        }
        let setup = Setup::planned(plan, Direction::Read, terms::config(self.tune_workers))?;
        Ok(Terms {
            default: setup.clone(),
            of: Arc::new(move |_, _| setup.clone()),
            allowed,
        })
    }

    /// A policy that was named needs no probes. The tuner has nothing else to go by.
    fn attach(&self, plan: &Plan, pid: u32) -> Result<Collector> {
        let mut options = plan.probing.unwrap_or(Probing::Light).options();
        if !self.observe {
            options.without.extend(COSTLY_HOOKS.map(String::from));
        }
        let collector = Collector::attach(plan.probes, Target::Process(pid), &options);
        if let Some(why) = collector.unprobed() {
            ensure!(!self.observe, "--observe needs the probes: {why}");
            ensure!(
                !plan.is_auto(),
                "the tuner needs the probes to steer a program: {why}. A fixed --policy works without them"
            );
            output::note(&format!(
                "going on unprobed, with one policy for every process: {why}"
            ));
        }
        Ok(collector)
    }

    fn finish(
        &self,
        running: Running,
        live: &Live,
        detached: bool,
        mut warnings: Vec<String>,
    ) -> Result<ExitCode> {
        let (profile, collected) = (running.profile(), running.core.collector.collected());
        let mut summary = running.summary();
        let Running {
            name,
            plan,
            program,
            core,
            ..
        } = running;
        let seconds = core.uptime_ns() as f64 / 1e9;
        if !self.observe {
            warnings.extend_from_slice(&lock(&core.steered).remarks.warnings);
        }
        drop(core);
        if detached {
            let pids: Vec<_> = program.running().iter().map(u32::to_string).collect();
            output::note(&format!(
                "detached: process {} runs on, with stock behaviour",
                pids.join(", ")
            ));
        }
        if let Some(kernel) = &collected.kernel {
            self.add_untouched(&mut summary, kernel, program.pid);
        }
        let saved = plan.save(&profile);
        let report = Report {
            target: name,
            seconds,
            detached,
            summary,
            collected,
            warnings,
        };
        live.report(&report, &report.to_string())?;
        saved?;
        Ok(program.status.map_or(ExitCode::SUCCESS, launch::exit_code))
    }

    /// Adds the processes that read and were not seen in time, or whose rings cannot be steered.
    fn add_untouched(&self, summary: &mut Summary, kernel: &Snapshot, first_pid: u32) {
        for ring in kernel
            .rings
            .iter()
            .filter(|ring| ring.totals.reads.submitted > 0)
        {
            let (pid, name) = (ring.pid, ring.name.clone());
            let reason = match pid == first_pid && summary.tuned == 0 {
                _ if summary.untouched.iter().any(|known| known.pid == pid) => None,
                _ if ring.setup.iter().any(|flag| flag == "sqpoll") => {
                    Some("a kernel thread submits for it (SQPOLL)")
                }
                true => program::unsteerable(&self.command[0]),
                false => None,
            };
            summary
                .untouched
                .extend(reason.map(|reason| Untouched { pid, name, reason }));
        }
    }
}

impl Running {
    fn summary(&self) -> Summary {
        let (steered, tuners) = (&self.core.steered, &self.core.tuners);
        let tuner = Tuning {
            history: tuners.journal.history(),
            gain: Benefit::combined(&tuners.benefits()),
        };
        let (steered, entries) = (lock(steered), self.memory.entries(Direction::Read));
        Summary {
            policy: steered.rule(entries.first().map(|entry| entry.policy)),
            tuner,
            tuned: steered.admitted,
            untouched: steered.remarks.untouched.clone(),
        }
    }

    fn profile(&self) -> Profile {
        self.plan
            .profile_of(self.machine.clone(), self.memory.entries(Direction::Read))
    }
}

impl Source for Running {
    fn frame(&mut self) -> Result<Frame> {
        let mut frame = self
            .view
            .frame(format!("steer {}", self.name), &self.core.tuners);
        let steered = lock(&self.core.steered);
        if self.observe {
            (frame.mode, frame.subjects, frame.notices) = Default::default();
        } else if frame.subjects.is_empty() {
            frame.subjects.push(steered.default_subject(&self.name));
        }
        for process in steered.remarks.untouched.iter().skip(self.told) {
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
        self.view.frames.refresh();
        self.program.has_ended()
    }

    fn command(&mut self, command: Command) -> Result<String> {
        ensure!(!self.observe, "--observe changes nothing");
        let save = || self.plan.save_now(&self.profile());
        // Whichever subject is chosen, a pin goes to every steered process.
        self.core
            .tuners
            .obey(command, |_| Some(Address::default()), save)
    }

    fn stops_on(&mut self, signal: i32) -> bool {
        if signal != SIGHUP {
            self.program.signal(signal);
        }
        signal == SIGHUP
    }
}
