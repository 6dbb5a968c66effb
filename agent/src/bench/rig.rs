//! Runs one rival on one load, in a fresh process.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringtune_model::profile::Entry;
use ringtune_model::{Direction, Key, Policy, Regime, Source, TunerStatus, text, units};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::Deserialize;

use super::cell::{BLOCK_BYTES, Cell, Disk, Pattern};
use crate::os::scratch::{self, Scratch};
use crate::tuning::export::fio;

/// A warm-up takes one such part of the time that is measured.
const WARM_UP_PARTS: u32 = 4;
/// Makes glibc grow one heap, for every thread, in transparent huge pages.
const HUGE_HEAP: &str = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:\
                         glibc.malloc.top_pad=4194304:glibc.malloc.arena_max=1";

#[derive(Clone, Copy, Debug)]
pub enum Runner {
    Auto {
        probed: bool,
    },
    /// Fixed policies run without probes, as they would in any other engine.
    Fixed(Policy),
    /// Unless they are to repeat what a probed tuner measured.
    Probed(Policy),
}

impl Runner {
    fn policy(self) -> Option<Policy> {
        match self {
            Self::Auto { .. } => None,
            Self::Fixed(policy) | Self::Probed(policy) => Some(policy),
        }
    }
}

/// What the benchmark needs of the report of `run`.
#[derive(Deserialize)]
pub struct Run {
    pub policy: Policy,
    pub phases: Vec<Phase>,
    #[serde(default)]
    pub timeline: Vec<Point>,
    pub unprobed: Option<String>,
    pub tuner: TunerStatus,
}

#[derive(Deserialize)]
pub struct Phase {
    pub start_ns: u64,
    pub bytes: u64,
    pub seconds: f64,
}

#[derive(Deserialize)]
pub struct Point {
    pub at_ns: u64,
    pub bytes: u64,
}

impl Run {
    /// Bytes a second. Over several phases it is their geometric mean, so each counts the same.
    pub fn rate(&self) -> f64 {
        super::geometric_mean(self.phases.iter().map(Phase::rate))
    }
}

impl Phase {
    pub fn rate(&self) -> f64 {
        self.bytes as f64 / self.seconds
    }
}

pub struct Rig {
    program: PathBuf,
    cpus: CpuSet,
    cached: Scratch,
    /// Evicted, or read past the cache.
    cold: Scratch,
    disks: BTreeMap<Disk, Scratch>,
    pub has_fio: bool,
}

impl Rig {
    pub fn new(folder: &Path, disks: &[(Disk, &Path)], bytes: u64) -> Result<Self> {
        let make = |folder: &Path, bytes: u64| {
            let made = || {
                let [size, free] = [bytes, scratch::free_bytes(folder)?];
                ensure!(
                    size <= free / 2,
                    "{} is over half of the {} free; lower --size",
                    units::size(size as f64),
                    units::size(free as f64)
                );
                Ok(Scratch::new(folder, bytes, || false)?)
            };
            made().with_context(|| format!("cannot make scratch data in {}", text::path(folder)))
        };
        Ok(Self {
            program: std::env::current_exe().context("cannot find this program's own file")?,
            cpus: sched_getaffinity(None)?,
            cached: make(folder, bytes)?,
            cold: make(folder, bytes)?,
            disks: disks
                .iter()
                .map(|(disk, folder)| Ok((*disk, make(folder, bytes / 4)?)))
                .collect::<Result<_>>()?,
            has_fio: Command::new("fio").arg("--version").output().is_ok(),
        })
    }

    fn path(&self, cell: &Cell) -> Result<PathBuf> {
        let file = match (cell.disk, cell.source) {
            (Some(disk), _) => self
                .disks
                .get(&disk)
                .with_context(|| format!("no {} was given", disk.option()))?,
            (None, Source::Cached) => &self.cached,
            (None, _) => &self.cold,
        };
        Ok(file.path())
    }

    /// Says why `cell` cannot run here, if it cannot.
    pub fn check(&self, cell: &Cell) -> Result<()> {
        ensure!(
            self.cpus.count() as usize >= cell.cores,
            "it needs {} cores",
            cell.cores
        );
        let path = self.path(cell)?;
        let in_memory = rustix::fs::statfs(&path)?.f_type == libc::TMPFS_MAGIC;
        ensure!(
            cell.source == Source::Cached || !in_memory,
            "its folder is in memory; give --dir on a disk"
        );
        let is_direct = rustix::fs::open(&path, OFlags::DIRECT, Mode::empty()).is_ok();
        ensure!(
            cell.source != Source::Direct || is_direct,
            "the filesystem has no direct I/O"
        );
        Ok(())
    }

    /// Brings back any of the cached file that the kernel has reclaimed.
    pub fn warm(&self) -> Result<()> {
        let mut file = BufReader::with_capacity(1 << 20, File::open(self.cached.path())?);
        Ok(io::copy(&mut file, &mut io::sink()).map(drop)?)
    }

    /// Runs `phases` one after another.
    pub fn run<'a>(&self, runner: Runner, phases: &[(&'a Cell, Duration)]) -> Result<Run> {
        let mut command = Command::new(&self.program);
        command.args(["run", "--plain", "--json"]);
        // A fixed policy runs for less time than auto, so it is spared its first page faults.
        let warm_up = |&(cell, duration): &(&'a Cell, Duration)| match runner.policy() {
            Some(_) => vec![(cell, duration / WARM_UP_PARTS), (cell, duration)],
            None => vec![(cell, duration)],
        };
        for (cell, duration) in phases.iter().flat_map(warm_up) {
            let (path, micros) = (self.path(cell)?, duration.as_micros());
            command.arg(format!(
                "--phase=path={},duration={micros}us,{}",
                path.display(),
                cell.load()
            ));
        }
        if phases.len() > 1 {
            command.arg("--timeline=20ms");
        }
        if !matches!(runner, Runner::Auto { probed: true } | Runner::Probed(_)) {
            command.arg("--no-probes");
        }
        if let Some(policy) = runner.policy() {
            command.arg("--policy=pg19").args(
                Key::ALL
                    .iter()
                    .map(|key| format!("--set={key}={}", policy.get(*key))),
            );
        }
        let cores = phases.iter().map(|(cell, _)| cell.cores).max().unwrap_or(1);
        let mut run: Run = serde_json::from_slice(&self.output(command, cores)?)?;
        if runner.policy().is_some() {
            run.phases = run.phases.into_iter().skip(1).step_by(2).collect();
        }
        Ok(run)
    }

    /// The bytes a second of the fio job nearest to `policy`. fio does none of the consumer's work.
    pub fn fio(&self, cell: &Cell, policy: Policy, duration: Duration) -> Result<f64> {
        let run_blocks = match cell.pattern {
            Pattern::Sequential => Regime::SEQUENTIAL,
            Pattern::Random(blocks) => blocks,
            Pattern::ShortScans => 1,
        };
        let entry = Entry::new(
            Direction::Read,
            Regime::new(cell.source, run_blocks),
            policy,
        );
        let mut options = fio::options(&entry, BLOCK_BYTES).0;
        if cell.pattern == Pattern::ShortScans {
            options.push(format!("rw=read:{}", 2 * BLOCK_BYTES));
        }
        options.extend([
            format!("filename={}", self.path(cell)?.display()),
            format!("runtime={}ms", duration.as_millis()),
            format!("ramp_time={}ms", (duration / WARM_UP_PARTS).as_millis()),
        ]);
        let mut command = Command::new("fio");
        command.args([
            "--readonly",
            "--output-format=json",
            "--name=cell",
            "--time_based",
            "--thread",
        ]);
        command.args(options.iter().map(|option| format!("--{option}")));
        command.args([
            "--gtod_reduce=1",
            "--fixedbufs",
            "--registerfiles",
            "--norandommap",
        ]);
        if cell.source == Source::Direct {
            // The pool is in huge pages. Small ones split each request into many segments.
            command.args(["--iomem=malloc", "--iomem_align=4m"]);
            command.env("GLIBC_TUNABLES", HUGE_HEAP);
        }
        let output = self.output(command, cell.cores)?;
        // Its warnings come first, on the same stream.
        let start = output.iter().position(|byte| *byte == b'{').unwrap_or(0);
        let report: serde_json::Value =
            serde_json::from_slice(&output[start..]).context("cannot read fio's report")?;
        report["jobs"][0]["read"]["bw_bytes"]
            .as_f64()
            .context("fio's report gives no bandwidth")
    }

    fn output(&self, mut command: Command, cores: usize) -> Result<Vec<u8>> {
        let mut some = CpuSet::new();
        (0..CpuSet::MAX_CPU)
            .filter(|cpu| self.cpus.is_set(*cpu))
            .take(cores)
            .for_each(|cpu| some.set(cpu));
        sched_setaffinity(None, &some)?;
        let output = command.stdin(Stdio::null()).output();
        sched_setaffinity(None, &self.cpus)?;
        let name = text::path(command.get_program().as_ref());
        let output = output.with_context(|| format!("cannot start {name}"))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{name} ended with {}: {}",
            output.status,
            text::safe(errors.lines().last().unwrap_or_default())
        );
        Ok(output.stdout)
    }
}
