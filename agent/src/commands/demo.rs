//! `ringtune demo`: scratch data, read in phases that call for different policies.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringtune_model::{text, units};
use rustix::fs::{Mode, OFlags};

use crate::os::scratch::{self, CHUNK_BYTES, Scratch};
use crate::output::{self, Live};
use crate::tuning::PolicyArgs;
use crate::workload::read;
use crate::workload::read::load::Load;
use crate::workload::read::plan::{Phase, Plan, Setup};

/// Each phase's name, and its load as `run --phase` takes it.
const PHASES: [(&str, &str); 5] = [
    ("cached, sequential", "workload=seq,work=4"),
    ("cold, random", "workload=random,direct"),
    ("cached, random 32 KiB", "workload=random,read-size=32KiB"),
    ("cold, sequential", "workload=seq,evict"),
    ("cached, random 8 KiB", "workload=random"),
];
const LONGEST_PHASE: Duration = Duration::from_secs(6);
const USUAL_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// Where to put the scratch data; choose a folder on the disk that you care about
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// Stop after this long
    #[arg(long, value_name = "T", value_parser = units::parse_duration, default_value = "60s")]
    duration: Duration,
    /// How much scratch data to make [default: 512MiB, or half of the free space if that is less]
    #[arg(long, value_parser = units::parse_size)]
    size: Option<u64>,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    output: output::Output,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let policy = self.policy.plan()?;
        let live = self.output.open()?;
        let folder = text::path(&self.dir);
        let [cached, cold] = &self.scratch_files(&live).with_context(|| {
            format!("cannot make scratch data in {folder} (--dir chooses another folder)")
        })?;
        if live.interrupted() {
            return Ok(());
        }

        let setup = Setup::default();
        let duration = Some(LONGEST_PHASE.min(self.duration / PHASES.len() as u32));
        let mut phases = Vec::new();
        for (name, changes) in PHASES {
            let (mut load, _) = Load {
                work: 1,
                duration,
                ..Load::default()
            }
            .changed_by(changes)?;
            let file = if load.direct || load.evict {
                cold
            } else {
                cached
            };
            let path = file.path();
            if load.direct && rustix::fs::open(&path, OFlags::DIRECT, Mode::empty()).is_err() {
                output::note(
                    "This filesystem has no direct I/O, so every cold phase evicts instead",
                );
                (load.direct, load.evict) = (false, true);
            }
            let name = format!("{name}{}", if load.direct { ", direct" } else { "" });
            phases.push(Phase {
                name,
                ..Phase::new(&setup, &[path], load)?
            });
        }
        let plan = Plan {
            setup,
            phases,
            repeat_for: Some(self.duration),
        };
        read::show(live, format!("demo in {folder}"), &plan, policy, None)
    }

    /// One file to stay cached and one to be read cold. A signal cuts them short.
    fn scratch_files(&self, live: &Live) -> Result<[Scratch; 2]> {
        let free = scratch::free_bytes(&self.dir)?;
        let bytes = self
            .size
            .unwrap_or(USUAL_BYTES.min(free / 2))
            .max(2 * CHUNK_BYTES);
        let [size, room] = [bytes, free].map(|bytes| units::size(bytes as f64));
        ensure!(
            bytes <= free / 2,
            "{size} is over half of the {room} free; lower --size"
        );
        output::note(&format!(
            "Making {size} of scratch data in {}",
            text::path(&self.dir)
        ));
        let half = || Scratch::new(&self.dir, bytes / 2, || live.interrupted());
        Ok([half()?, half()?])
    }
}
