//! A copy: its options, its steps and its report.

mod attributes;
mod staging;
mod survey;
mod transfer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use ringtune_model::frame::Frame;
use ringtune_model::{Direction, Key, text, units};
use serde::Serialize;

use super::cost::Cost;
use super::descriptors;
use super::read_back::{self, Verify};
use crate::os;
use crate::os::limits::allow_more_files;
use crate::os::usage::{self, whole};
use crate::output::{Output, throughput};
use crate::tuning::{EngineArgs, PolicyArgs};
use crate::workload::{Outcome, Runner, Stop};
use attributes::Attributes;
use staging::Staging;
use survey::Survey;
use transfer::Transfer;

/// The most files that a job opens, streams and syncs at a time.
const BATCH_FILES: u64 = 64;

#[derive(clap::Args)]
#[command(mut_arg("block_size", |size| size.default_value("64KiB")))]
pub struct Options {
    /// A regular file, or a folder of regular files and folders
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// The copy's own name, which must not exist
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// Read with O_DIRECT too; by default only the writes are direct, where they can be
    #[arg(long)]
    direct: bool,
    /// Write through the page cache
    #[arg(long, conflicts_with = "direct")]
    buffered: bool,
    /// Check the copy before it gets its name
    #[arg(long, value_name = "V", ignore_case = true)]
    verify: Option<Verify>,

    #[command(flatten)]
    pub engine: EngineArgs,
    /// The size of each job's buffer pool
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size, default_value = "128MiB", help_heading = "Engine")]
    pool: u64,
    /// Share a folder's files among up to N threads, each with its own rings and pool
    #[arg(long, value_name = "N", value_parser = whole(1, 256), default_value_t = 4, help_heading = "Engine")]
    jobs: u64,
}

/// What the work found out.
#[derive(Serialize)]
struct Copied {
    method: &'static str,
    seconds: f64,
    direct_writes: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    crc32: Option<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    bytes: u64,
    files: usize,
    folders: usize,
    #[serde(flatten)]
    copied: Copied,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    outcome: Outcome,
}

impl Options {
    pub fn run(&self, policy: &PolicyArgs, output: &Output) -> Result<()> {
        os::saving::spare([&self.source, &self.destination])?;
        let mut policy = policy.plan()?;
        policy.block_size = self.engine.block_size;
        ensure!(
            self.pool / 4 >= self.engine.block_size,
            usage::error("a copy needs a --pool of at least 4 blocks")
        );
        let mut live = output.open()?;
        allow_more_files();
        let survey = Survey::of(&self.source, &|| live.interrupted())?;
        let staging = Staging::new(&survey, &self.destination)?;

        let runner = Runner::start(
            policy,
            &[Direction::Read, Direction::Write],
            &[&self.source],
        )?;
        // A job's reads and writes share its kernel workers. A cap that won a trial for one
        // direction would starve the other, so neither tuner may move it.
        runner.hold(Key::Workers)?;
        let title = format!(
            "copy {} to {}",
            text::path(&self.source),
            text::path(&self.destination)
        );
        let total = survey.stored_bytes();
        let describe = |frame: &mut Frame| {
            let written = runner.control.counters(Direction::Write).bytes;
            frame.progress = (total > 0).then(|| (written as f64 / total as f64).min(1.0));
        };
        let work = || {
            let filled = self.fill(&survey, &staging, &runner);
            let mut copied = filled.map_err(|error| staging.rename_in(error))?;
            let start = Instant::now();
            staging.publish()?;
            copied.seconds += start.elapsed().as_secs_f64();
            Ok(copied)
        };
        let (copied, cost) = runner.run(&mut live, title, describe, || Cost::of(work))?;
        let report = Report {
            bytes: survey.bytes(),
            files: survey.files.len(),
            folders: survey.folders.len(),
            copied,
            cost,
            outcome: runner.finish()?,
        };
        live.report(&report, &report.to_string())
    }

    /// Makes the whole copy under its hidden name.
    fn fill(&self, survey: &Survey, staging: &Staging, runner: &Runner) -> Result<Copied> {
        let (control, stop) = (&runner.control, &runner.supervisor.stop);
        let (start, next) = (Instant::now(), AtomicUsize::new(0));
        let stopped = &|| stop.is_requested();
        staging.make_folders()?;
        let (files, attributes) = (Vec::from_iter(survey.originals()), Attributes::default());
        // A file, its copy and the copy's folder take a descriptor each.
        let most_jobs = descriptors::jobs_at_once(3).min(self.jobs);
        let batch_files = descriptors::files_at_once(most_jobs, 3).min(BATCH_FILES);
        let batches: Vec<_> = files.chunks(batch_files as usize).collect();
        let count = (batches.len() as u64).clamp(1, most_jobs);
        let jobs = runner.supervisor.run_once(count, None, |_, halt| {
            let mut transfer = Transfer::new(self, &attributes, control)?;
            while !halt.is_requested()
                && let Some(batch) = batches.get(next.fetch_add(1, Relaxed))
            {
                transfer.run(batch, &survey.root, &staging.root, halt)?;
            }
            Ok((
                transfer.writer.method(),
                transfer.all_direct,
                transfer.writer.notes(),
            ))
        });
        // A file that is removed or cut short shows first as a failure to read it.
        let mut jobs = jobs.or_else(|error| {
            ensure!(!stopped(), "stopped");
            survey.require_unchanged(stopped).and(Err(error))
        })?;
        ensure!(!stopped(), "stopped");
        let copying = start.elapsed();
        let direct_writes = jobs.iter().all(|job| job.1);
        let (method, _, mut notes) = jobs.swap_remove(0);
        let crc32 = self
            .verify
            .map(|_| compare(survey, &staging.root, stop))
            .transpose()?;
        let start = Instant::now();
        let finished = staging.finish(&attributes, stopped);
        survey.require_unchanged(stopped).and(finished)?;
        notes.extend(attributes.note());
        let seconds = (copying + start.elapsed()).as_secs_f64();
        Ok(Copied {
            method: method.name(),
            seconds,
            direct_writes,
            crc32,
            notes,
        })
    }
}

/// Reads each file and its copy again, and returns the CRC-32 of all, in order of their paths.
fn compare(survey: &Survey, root: &Path, stop: &Stop) -> Result<String> {
    let (mut all, stopped) = (crc32fast::Hasher::new(), &|| stop.is_requested());
    for (index, entry) in survey.files.iter().enumerate() {
        let entry = (survey.links.get(&index)).map_or(entry, |&first| &survey.files[first]);
        let (from, to) = (entry.under(&survey.root), entry.under(root));
        let source = read_back::open(&from)?;
        let expected = read_back::crc32(&source, &from, stopped)?;
        let found = read_back::crc32(&read_back::uncached(&to)?, &to, stopped)?;
        all.combine(&found);
        ensure!(
            found.finalize() == expected.finalize(),
            "{} reads back unlike {}; the source has changed, or a disk is faulty",
            text::path(&to),
            text::path(&from)
        );
    }
    Ok(format!("{:08x}", all.finalize()))
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Copied {
            method,
            seconds,
            crc32,
            notes,
            ..
        } = &self.copied;
        writeln!(
            out,
            "copied    {}, by {method}",
            throughput(self.bytes, *seconds)
        )?;
        writeln!(
            out,
            "synced    files: {}, folders: {}",
            self.files, self.folders
        )?;
        if let Some(crc) = crc32 {
            writeln!(out, "crc32     {crc}")?;
        }
        write!(out, "{}", self.outcome)?;
        notes
            .iter()
            .try_for_each(|note| writeln!(out, "note      {note}"))
    }
}
