//! The options of `write`, checked, with each workload's defaults filled in.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ringtune_model::units;
use uring_engine::write::{Builder, WriteStream};
use uring_engine::{Control, FileOptions, MethodKind};

use super::{Options, content};
use crate::os::usage;
use crate::workload::write::descriptors;

const MOST_FILES: u64 = 1_000_000;
const LARGEST_RECORD: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Dirty every block in order, write them, and sync the files
    Checkpoint,
    /// The same with one block in 8, picked and dirtied at random
    CheckpointRandom,
    /// Load new files through a small ring of buffers
    Bulk,
    /// Read every block, and rewrite one in 4 through a small ring
    Vacuum,
    /// Commit records to a write-ahead log
    Wal,
    /// Remove many files
    Unlink,
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        formatter.pad(value.get_name())
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The scratch folder.
    pub folder: PathBuf,
    pub workload: Workload,
    pub jobs: u64,
    /// How many files each job has, and how many blocks each of them.
    pub files: u64,
    pub file_blocks: u64,
    /// How many files a job has open at once.
    pub batch_files: u64,
    pub block_bytes: u64,
    pub clients: usize,
    pub record_bytes: u64,
    pub passes: u64,
    pub duration: Option<Duration>,
    pub direct: bool,
    pub verify: bool,
    pub seed: u64,
    pub method: MethodKind,
    pool_bytes: u64,
}

impl Plan {
    pub fn new(args: &Options) -> Result<Self> {
        use Workload::*;
        refuse_clashes(args)?;
        let files = args.files.unwrap_or(match args.workload {
            Checkpoint | CheckpointRandom => 16,
            Unlink => 1000,
            Bulk | Vacuum | Wal => 1,
        });
        let all_files = files * args.jobs;
        ensure!(
            all_files <= MOST_FILES,
            usage::error(format!(
                "that makes over {MOST_FILES} files; lower --files or --jobs"
            ))
        );
        let least = all_files.saturating_mul(args.engine.block_size).max(1);
        let size = args.size.unwrap_or(match args.workload {
            Wal => least.max(16 << 20),
            Unlink => least,
            _ => least.max(128 << 20),
        });
        let [given, needed] = [size, least].map(|bytes| units::size(bytes as f64));
        ensure!(
            size >= least,
            usage::error(format!(
                "--size {given} is less than a block for each of {all_files} files; give at least {needed}"
            ))
        );
        // `vacuum` opens each file a second time, to read it.
        let each = 1 + u64::from(args.workload == Vacuum);
        let plan = Self {
            folder: PathBuf::new(),
            workload: args.workload,
            jobs: args.jobs,
            files,
            file_blocks: size / least,
            batch_files: descriptors::files_at_once(args.jobs, each),
            block_bytes: args.engine.block_size,
            clients: args.clients.unwrap_or(16) as usize,
            record_bytes: args.record_size.unwrap_or(512),
            passes: (args.passes).unwrap_or(args.duration.map_or(1, |_| u64::MAX)),
            duration: args.duration,
            direct: args.direct,
            verify: args.verify.is_some(),
            seed: args.seed,
            method: args.engine.method,
            pool_bytes: args.pool,
        };
        plan.refuse_excess().map(|()| plan)
    }

    fn refuse_excess(&self) -> Result<()> {
        let records = content::HEADER_BYTES as u64..=self.file_bytes().min(LARGEST_RECORD);
        if self.workload == Workload::Wal && !records.contains(&self.record_bytes) {
            let [least, most] =
                [records.start(), records.end()].map(|&end| units::size(end as f64));
            return Err(usage::error(format!(
                "give a --record-size from {least} to {most}"
            )));
        }
        let system = rustix::system::sysinfo();
        let memory = system.totalram * u64::from(system.mem_unit);
        let pools = self.pool_bytes.min(self.files * self.file_bytes()) * self.jobs;
        let [taken, all] = [pools, memory].map(|bytes| units::size(bytes as f64));
        ensure!(
            pools <= memory,
            usage::error(format!(
                "the pools would take {taken} of this machine's {all}; lower --pool or --jobs"
            ))
        );
        Ok(())
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_blocks * self.block_bytes
    }

    /// How many blocks a job writes in a pass.
    pub fn pass_blocks(&self) -> u64 {
        let all = self.files * self.file_blocks;
        match self.workload {
            Workload::CheckpointRandom => all.div_ceil(8),
            Workload::Vacuum => all.div_ceil(4),
            _ => all,
        }
    }

    pub fn path(&self, job: u64, file: u64) -> PathBuf {
        self.folder.join(format!("{job:03}-{file:05}"))
    }

    pub fn paths(&self, job: u64) -> impl Iterator<Item = PathBuf> {
        (0..self.files).map(move |file| self.path(job, file))
    }

    /// The files that a job has open together, one batch after another.
    pub fn batches(&self) -> impl Iterator<Item = Range<u64>> {
        let firsts = (0..self.files).step_by(self.batch_files as usize);
        firsts.map(|first| first..self.files.min(first + self.batch_files))
    }

    pub fn stream(&self, control: &Control) -> Builder {
        WriteStream::builder()
            .control(control)
            .method(self.method)
            .block_size(self.block_bytes as usize)
            .pool_bytes(self.pool_bytes as usize)
            .bulk(matches!(self.workload, Workload::Bulk | Workload::Vacuum))
    }

    /// A log's records lie across its blocks, so they are checked only at the end.
    pub fn file_options(&self) -> FileOptions {
        let options = FileOptions::new().direct(self.direct);
        match self.verify && self.workload != Workload::Wal {
            true => options.verify(content::check),
            false => options,
        }
    }

    /// The share that is done once `blocks` are written, by whichever end is nearer.
    pub fn progress(&self, blocks: u64, elapsed: Duration) -> Option<f64> {
        // A log is erased between passes.
        let rounds = match self.workload {
            Workload::Wal => self.passes as f64 * 2.0 - 1.0,
            _ => self.passes as f64,
        };
        let all = self.pass_blocks() as f64 * self.jobs as f64 * rounds;
        let by_time = self
            .duration
            .map_or(0.0, |limit| elapsed.div_duration_f64(limit));
        (self.workload != Workload::Unlink).then(|| by_time.max(blocks as f64 / all))
    }
}

fn refuse_clashes(args: &Options) -> Result<()> {
    let (wal, unlink) = (
        args.workload == Workload::Wal,
        args.workload == Workload::Unlink,
    );
    let clash = if !wal && (args.clients.is_some() || args.record_size.is_some()) {
        "--clients and --record-size are for --workload wal"
    } else if wal && args.files.is_some() {
        "a log is one file; drop --files, or use --jobs for several logs"
    } else if unlink && (args.passes.is_some() || args.duration.is_some()) {
        "unlink removes its files once; for a longer run, raise --files"
    } else if unlink && args.verify.is_some() {
        "unlink leaves nothing to verify; drop --verify"
    } else {
        return Ok(());
    };
    Err(usage::error(clash))
}
