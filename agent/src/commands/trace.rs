//! `ringtune trace`: watches a process, a cgroup, a command or the host, and changes nothing.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use ringtune_bpf::{Options, Target, is_running, optional_hooks};
use ringtune_model::finding::Finding;
use ringtune_model::frame::Frame;
use ringtune_model::kernel::{Process, Snapshot};
use ringtune_model::{text, units};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use crate::collect::{Collected, Collector, Frames, Slow};
use crate::os::launch::{self, Child, HeldOutput, Launch};
use crate::os::process::in_foreground;
use crate::output::{self, Ending, Live, Source, kernel as report};

/// How long a command gets to end, once it has been asked to.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Trace {
    #[command(flatten)]
    whom: Whom,

    /// Stop after this long, such as 30s [default: when the target ends, or on Ctrl-C]
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    duration: Option<Duration>,

    /// Time every request, and list those that take, or have been outstanding, this long
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    slow: Option<Duration>,

    /// Leave out an optional probe, and the figures that need it
    #[arg(long, value_name = "HOOK", value_delimiter = ',', hide_short_help = true,
          value_parser = PossibleValuesParser::new(optional_hooks()))]
    without: Vec<String>,

    #[command(flatten)]
    output: output::Output,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Whom {
    /// A running process, with its children
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,

    /// A folder of the cgroup2 filesystem, with the cgroups below it
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,

    /// Every process on this host
    #[arg(long)]
    all: bool,

    /// A command to start; under sudo it runs as the invoking user
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Report<'a> {
    target: &'a str,
    seconds: f64,
    limit: String,
    kernel: Snapshot,
    processes: Vec<Process>,
    findings: Vec<Finding>,
    slow: Option<Slow>,
    command: Option<Fate>,
}

/// What became of a command that the trace started.
#[derive(Clone, Copy, Serialize)]
struct Fate {
    pid: u32,
    /// Whether `--duration` ran out, so that it was sent SIGTERM.
    terminated: bool,
    /// Its status as a shell gives it, unless it still runs.
    status: Option<u8>,
}

impl Fate {
    /// A command that was cut short has not succeeded, however calmly it took that.
    fn exit_code(self) -> ExitCode {
        match self.status.unwrap_or(0) {
            0 if self.terminated => 128 + SIGTERM as u8,
            status => status,
        }
        .into()
    }
}

struct Watch {
    collector: Collector,
    target: Target,
    name: String,
    child: Option<Child>,
    /// Whether the terminal sends Ctrl-C to the child by itself.
    shares_terminal: bool,
    deadline: Option<Instant>,
    frames: Frames,
    slow: Option<Slow>,
}

impl Trace {
    pub fn run(self) -> Result<ExitCode> {
        let mut live = self.output.open()?;
        // The dashboard needs the terminal to itself, so a command's output waits in a file.
        let held_output = (live.has_dashboard() && !self.whom.command.is_empty())
            .then(HeldOutput::new)
            .transpose()?;
        let mut watch = self.start(&live, held_output.as_ref())?;
        let ending = live.run(&mut watch);
        let finished = matches!(ending, Ok(Ending::Finished));
        let fate = watch.part_from_command(finished, held_output)?;
        ending?;
        if finished && fate.is_none() && watch.target_has_ended() {
            output::note(&format!("{} has ended", watch.name));
        }
        watch.report(&live, fate)?;
        Ok(fate.map_or(ExitCode::SUCCESS, Fate::exit_code))
    }

    fn start(&self, live: &Live, held_output: Option<&HeldOutput>) -> Result<Watch> {
        let Whom {
            pid,
            cgroup,
            command,
            ..
        } = &self.whom;
        let mut held = None;
        let (target, name) = match (pid, cgroup, command.first()) {
            (Some(pid), ..) => (Target::Process(*pid), format!("process {pid}")),
            (_, Some(path), _) => (
                Target::Cgroup(path.clone()),
                format!("cgroup {}", text::path(path)),
            ),
            (.., Some(program)) => {
                let launch = match held_output {
                    // It may outlive the dashboard, and the terminal that sudo made for that.
                    Some(held) => Launch::new(command).own_session().output_to(held.file())?,
                    None if live.json_on_stdout() => Launch::new(command).stdout_to_stderr(),
                    None => Launch::new(command),
                };
                let pid = held.insert(launch.hold()?).pid();
                (Target::Process(pid), text::safe(&program.to_string_lossy()))
            }
            _ => (Target::All, "the whole host".to_owned()),
        };
        let mut options = Options::default();
        options.slow = self.slow;
        options.without.clone_from(&self.without);
        let collector = Collector::attach(true, target.clone(), &options);
        if let Some(why) = collector.unprobed() {
            bail!(why);
        }
        let collector = collector.with_idle_rings(target.clone());
        if !live.has_dashboard() {
            output::note(&format!("tracing {name}"));
        }
        Ok(Watch {
            frames: Frames::steady(&collector),
            collector,
            target,
            name,
            child: held.map(launch::Held::release).transpose()?,
            shares_terminal: !live.has_dashboard() && in_foreground(),
            deadline: self
                .duration
                .and_then(|duration| Instant::now().checked_add(duration)),
            slow: self.slow.map(|_| Slow::default()),
        })
    }
}

impl Watch {
    fn target_has_ended(&mut self) -> bool {
        match (&mut self.child, &self.target) {
            (Some(child), _) => !matches!(child.try_wait(), Ok(None)),
            (None, Target::Process(pid)) => !is_running(*pid),
            (None, Target::Cgroup(path)) => !path.exists(),
            _ => false,
        }
    }

    /// Only the end of `--duration` ends a command. If the trace is left, or fails, it runs on.
    fn part_from_command(
        &mut self,
        finished: bool,
        output: Option<HeldOutput>,
    ) -> Result<Option<Fate>> {
        let Some(child) = &mut self.child else {
            return Ok(None);
        };
        let (name, pid) = (&self.name, child.pid());
        let terminated = finished && child.try_wait()?.is_none();
        if terminated {
            output::note(&format!(
                "--duration is over, so {name} is cut short with SIGTERM"
            ));
            child.signal(SIGTERM);
            let asked = Instant::now();
            while child.try_wait()?.is_none() && asked.elapsed() < GRACE {
                thread::sleep(Duration::from_millis(10));
            }
        }
        let status = child.try_wait()?.map(launch::shell_status);
        if status.is_none() {
            output::note(&format!("{name} runs on, as process {pid}"));
        }
        match output {
            Some(output) if status.is_none() => output.leave_to(pid),
            Some(output) => output.show(),
            None => {}
        }
        Ok(Some(Fate {
            pid,
            terminated,
            status,
        }))
    }

    fn report(self, live: &Live, command: Option<Fate>) -> Result<()> {
        let Self {
            collector,
            name,
            mut slow,
            frames,
            ..
        } = self;
        drop(frames);
        let Collected {
            kernel,
            unprobed,
            limit,
            findings: found,
        } = collector.collected();
        let kernel = kernel.with_context(|| unprobed.unwrap_or_default())?;
        if let Some((slow, probes)) = slow.as_mut().zip(collector.probes()) {
            slow.finish(probes);
        }
        let processes = kernel.processes();

        let elapsed_ns = kernel.elapsed_ns as f64;
        let limit = limit.unwrap_or_default();
        let heading = format!("Traced {name} for {}. {limit}\n", units::time(elapsed_ns));
        let mut parts = vec![heading + &report::summary(&kernel)];
        parts.extend(report::tables(&kernel, &processes));
        parts.extend(slow.as_ref().map(Slow::table));
        parts.extend(report::findings(&found));
        parts.extend(found.is_empty().then(|| "No findings.\n".to_owned()));
        parts.retain(|part| !part.is_empty());

        let seconds = elapsed_ns / 1e9;
        let json = Report {
            target: &name,
            seconds,
            limit,
            kernel,
            processes,
            findings: found,
            slow,
            command,
        };
        live.report(&json, &parts.join("\n"))
    }
}

impl Source for Watch {
    fn frame(&mut self) -> Result<Frame> {
        let mut frame = self.frames.frame(format!("trace {}", self.name));
        if let Some((slow, probes)) = self.slow.as_mut().zip(self.collector.probes()) {
            frame.notices = slow.news(probes);
        }
        Ok(frame)
    }

    fn finished(&mut self) -> bool {
        if let Some((slow, probes)) = self.slow.as_mut().zip(self.collector.probes()) {
            slow.collect(probes);
        }
        self.deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
            || self.target_has_ended()
    }

    /// A command that we started gets the signal, and the trace ends when the command does.
    fn stops_on(&mut self, signal: i32) -> bool {
        let Some(child) = &mut self.child else {
            return true;
        };
        if !(self.shares_terminal && matches!(signal, SIGINT | SIGQUIT)) {
            child.signal(signal);
        }
        false
    }
}
