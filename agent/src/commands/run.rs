//! `ringtune run`: its options, and the plan that they make.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringtune_model::{text, units};
use uring_engine::checksum::PAGE_BYTES;

use crate::os::usage::{self, whole};
use crate::tuning::{EngineArgs, PolicyArgs};
use crate::workload::read::load::Load;
use crate::workload::read::order::{Order, Workload, list};
use crate::workload::read::plan::{Phase, Plan, Setup};
use crate::workload::read::verify::Verify;
use crate::workload::read::{self, timeline};
use crate::{os, output};

const MAX_JOBS: u64 = 256;
const MAX_PHASES: usize = 1000;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// Files or block devices, read as if laid end to end
    #[arg(value_name = "PATH", required_unless_present = "phase")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    load: Load,
    /// Read these block numbers, one a line, in this order
    #[arg(long, value_name = "FILE", conflicts_with = "phase")]
    blocks: Option<PathBuf>,
    /// Read these byte ranges, one "OFFSET LENGTH" a line, in this order
    #[arg(long, value_name = "FILE", conflicts_with_all = ["phase", "blocks"])]
    ranges: Option<PathBuf>,
    /// Add a phase that changes the options above, such as path=FILE,workload=random,direct,duration=2s
    #[arg(long, value_name = "KEY=VALUE,...")]
    phase: Vec<String>,
    /// Treat the paths as the members of a stripe, which take turns of SIZE
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    stripe: Option<u64>,
    /// Check what is read
    #[arg(long, value_name = "V", ignore_case = true)]
    verify: Option<Verify>,
    /// The same seed gives the same blocks in the same order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Add the bytes delivered so far to the JSON report, sampled every T
    #[arg(long, value_name = "T", value_parser = timeline::parse_interval)]
    timeline: Option<Duration>,

    #[command(flatten)]
    engine: EngineArgs,
    /// The size of each job's buffer pool
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size, default_value = "128MiB", help_heading = "Engine")]
    pool: u64,
    /// Share each pass among N threads, each with its own ring and pool
    #[arg(long, value_name = "N", value_parser = whole(1, MAX_JOBS), default_value_t = 1, help_heading = "Engine")]
    jobs: u64,

    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    output: output::Output,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut policy = self.policy.plan()?;
        policy.block_size = self.engine.block_size;
        let setup = self.setup()?;
        let plan = Plan {
            phases: self.phases(&setup)?,
            setup,
            repeat_for: None,
        };
        os::saving::spare(plan.phases.iter().flat_map(|phase| &phase.input.paths))?;
        os::saving::spare(self.blocks.iter().chain(&self.ranges))?;
        read::show(
            self.output.open()?,
            title(&plan),
            &plan,
            policy,
            self.timeline,
        )
    }

    fn setup(&self) -> Result<Setup> {
        let mut setup = Setup {
            method: self.engine.method,
            block_bytes: self.engine.block_size,
            pool_bytes: self.pool,
            jobs: self.jobs,
            seed: self.seed,
            verify: self.verify,
            stripe_blocks: None,
        };
        setup.stripe_blocks = self
            .stripe
            .map(|bytes| setup.whole_blocks("--stripe", bytes))
            .transpose()?;
        if self.verify == Some(Verify::Postgres) && self.engine.block_size != PAGE_BYTES as u64 {
            return Err(usage::error(
                "--verify postgres checks 8KiB pages; leave out --block-size",
            ));
        }
        let clash = match self.verify {
            _ if self.ranges.is_none() && !self.load.unordered => "",
            Some(Verify::Postgres) => "--verify postgres",
            _ if self.stripe.is_some() => "--stripe",
            _ => "",
        };
        ensure!(
            clash.is_empty(),
            usage::error(format!(
                "{clash} reads whole blocks in order; leave out --ranges and --unordered"
            ))
        );
        let system = rustix::system::sysinfo();
        let memory = system.totalram * u64::from(system.mem_unit);
        if self.pool * self.jobs > memory {
            let [pools, memory] =
                [self.pool * self.jobs, memory].map(|all| units::size(all as f64));
            return Err(usage::error(format!(
                "the pools would take {pools} of this machine's {memory}; lower --pool or --jobs"
            )));
        }
        Ok(setup)
    }

    fn phases(&self, setup: &Setup) -> Result<Vec<Phase>> {
        if self.phase.is_empty() {
            return Ok(vec![self.only_phase(setup)?]);
        }
        ensure!(
            self.phase.len() <= MAX_PHASES,
            usage::error(format!("over {MAX_PHASES} phases"))
        );
        let phases = (1..).zip(&self.phase).map(|(number, changes)| {
            let refuse = |cause: &str| usage::error(format!("--phase number {number}: {cause}"));
            let changed = self.load.changed_by(changes);
            let (load, own) = changed.map_err(|error| refuse(&format!("{error:#}")))?;
            match if own.is_empty() { &self.paths } else { &own }.as_slice() {
                [] => Err(refuse(
                    "it has nothing to read; add path=FILE, or give a PATH",
                )),
                paths => Phase::new(setup, paths, load),
            }
        });
        phases.collect()
    }

    fn only_phase(&self, setup: &Setup) -> Result<Phase> {
        let Load {
            workload,
            read_size,
            yielding,
            ..
        } = self.load;
        let clash = if read_size.is_some() && workload != Workload::Random {
            "--read-size is for --workload random; for the others use --set combine=BLOCKS"
        } else if yielding.is_some() && !workload.is_index() {
            "--yield is for the index workloads; add --workload index"
        } else if self.blocks.is_some() && ![Workload::Seq, Workload::Recovery].contains(&workload)
        {
            "--blocks and --workload both choose the blocks; give only one"
        } else if self.ranges.is_some() && workload != Workload::Seq {
            "--ranges and --workload both choose what to read; give only one"
        } else {
            ""
        };
        ensure!(clash.is_empty(), usage::error(clash));

        let mut phase = Phase::new(setup, &self.paths, self.load.clone())?;
        if let Some(path) = &self.blocks {
            phase.order = Order::Listed(list::read(path, phase.input.blocks())?.into());
            phase.name = phase.name.replacen(&workload.name(), "listed blocks", 1);
        }
        if let Some(path) = &self.ranges {
            phase.order = Order::Ranges(list::read_ranges(path, phase.input.bytes())?.into());
            phase.name = phase.name.replacen(&workload.name(), "listed ranges", 1);
        }
        Ok(phase)
    }
}

fn title(plan: &Plan) -> String {
    match plan.phases.as_slice() {
        [phase] => match phase.input.paths.as_slice() {
            [path] => format!("run {}: {}", text::path(path), phase.name),
            paths => format!("run {} files: {}", paths.len(), phase.name),
        },
        phases => format!("run {} phases", phases.len()),
    }
}
