//! The write workloads: their options, and the run that they make.

mod content;
mod job;
mod plan;
mod report;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtune_model::frame::Frame;
use ringtune_model::{Direction, text, units};
use tempfile::TempDir;
use uring_engine::Control;

use super::cost::Cost;
use super::read_back::Verify;
use crate::os::limits::allow_more_files;
use crate::os::memory::Unfinished;
use crate::os::usage::whole;
use crate::output::Output;
use crate::tuning::{EngineArgs, PolicyArgs};
use crate::workload::Runner;
use plan::{Plan, Workload};
use report::Report;

#[derive(clap::Args)]
pub struct Options {
    /// The folder in which to make a scratch folder; nothing else in it is touched
    #[arg(value_name = "DIR")]
    dir: PathBuf,
    /// What to write
    #[arg(
        long,
        value_name = "W",
        ignore_case = true,
        default_value = "checkpoint"
    )]
    workload: Workload,
    /// The size of all files together [default: 128MiB; for wal 16MiB; for unlink a block a file]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    size: Option<u64>,
    /// How many files each job has [default: 16 for checkpoints, 1000 for unlink, else 1]
    #[arg(long, value_name = "N", value_parser = whole(1, 100_000))]
    files: Option<u64>,
    /// For wal: how many commit at once, each waiting for its acknowledgement [default: 16]
    #[arg(long, value_name = "N", value_parser = whole(1, 100_000))]
    clients: Option<u64>,
    /// For wal: the size of a commit's record [default: 512B]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    record_size: Option<u64>,
    /// Do the work N times [default: 1, or as often as --duration allows]
    #[arg(long, value_name = "N", value_parser = whole(1, 1_000_000_000))]
    passes: Option<u64>,
    /// Stop dirtying blocks after this long, such as 500ms, 5s or 2m
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    /// Write with O_DIRECT, past the page cache
    #[arg(long)]
    direct: bool,
    /// Check each block as its write completes, and again from the disk at the end
    #[arg(long, value_name = "V", ignore_case = true)]
    verify: Option<Verify>,
    /// The same seed gives the same blocks, with the same bytes
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Leave the files after a run that succeeds
    #[arg(long)]
    keep: bool,

    #[command(flatten)]
    pub engine: EngineArgs,
    /// The most that each job keeps dirty
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size, default_value = "128MiB", help_heading = "Engine")]
    pool: u64,
    /// Share the size among N threads, each with its own files, ring and pool
    #[arg(long, value_name = "N", value_parser = whole(1, 256), default_value_t = 1, help_heading = "Engine")]
    jobs: u64,
}

impl Options {
    pub fn run(&self, policy: &PolicyArgs, output: &Output) -> Result<()> {
        let mut policy = policy.plan()?;
        policy.block_size = self.engine.block_size;
        allow_more_files();
        let mut plan = Plan::new(self)?;
        let mut live = output.open()?;
        // Refuse what the host cannot do before making any file.
        let trial = plan.stream(&Control::default()).build()?;
        let (method, notes) = (trial.method(), trial.notes());
        drop(trial);

        let scratch = scratch_folder(&self.dir)?;
        let unfinished = Unfinished::new(scratch.path());
        plan.folder = scratch.path().to_owned();
        job::prepare(&plan, &|| live.interrupted())?;

        let runner = Runner::start(policy, &[Direction::Write], &[&self.dir])?;
        let title = format!("write {}: {}", text::path(&self.dir), plan.workload);
        let (started, control, supervisor) = (Instant::now(), &runner.control, &runner.supervisor);
        let describe = |frame: &mut Frame| {
            let progress =
                plan.progress(control.counters(Direction::Write).blocks, started.elapsed());
            frame.progress = progress.map(|share| share.min(1.0));
        };
        let work = || {
            let jobs = supervisor.run_once(plan.jobs, plan.duration, |number, halt| {
                job::run(&plan, number, control, halt)
            })?;
            let is_short = jobs.iter().any(|job| job.passes < plan.passes);
            Ok((jobs, is_short && supervisor.stop.is_requested()))
        };
        let ((jobs, stopped), cost) = runner.run(&mut live, title, describe, || Cost::of(work))?;
        let bytes = control.counters(Direction::Write).bytes;
        let mut report = Report::new(&plan, method, &jobs, bytes, cost, runner.finish()?);
        (report.stopped, report.notes) = (stopped, notes);
        if plan.verify {
            report.crc32 = Some(content::read_back(&plan, &jobs, &|| live.interrupted())?);
        }
        match self.keep {
            true => report.kept = Some(text::path(&scratch.keep())),
            false => (scratch.close()).context("cannot remove the scratch folder")?,
        }
        drop(unfinished);
        live.report(&report, &report.to_string())?;
        ensure!(
            !stopped,
            "stopped early; the report covers only what was written until then"
        );
        Ok(())
    }
}

fn scratch_folder(dir: &Path) -> Result<TempDir> {
    let made = std::fs::read_dir(dir).and_then(|_| {
        let mut folder = tempfile::Builder::new();
        folder
            .prefix("ringtune-write-")
            .permissions(Permissions::from_mode(0o700));
        folder.tempdir_in(dir)
    });
    made.with_context(|| {
        format!(
            "cannot write in {}; give a folder that you may write in",
            text::path(dir)
        )
    })
}
