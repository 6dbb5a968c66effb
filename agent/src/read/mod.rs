//! The commands that read: `demo`, `run` and `sweep`.
//!
//! Each turns its options into a [`plan::Plan`], a row of phases. The [`conductor`] hands the
//! phases to [`job`]s, which are threads with an engine each, and [`session`] shows it all live.

mod conductor;
mod consumer;
mod coverage;
mod demo;
mod files;
mod input;
mod job;
mod load;
mod plan;
mod report;
mod run;
mod session;
mod sweep;
mod timeline;
mod verify;
mod workload;

use std::process::ExitCode;

pub use conductor::allow_more_files;
#[cfg(test)]
pub use {load::Load, sweep::Table as SweepTable, workload::list::read as read_block_list};
pub use {load::whole, workload::Shuffle};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make scratch data and read it in changing phases, under the tuner
    Demo(demo::Args),
    /// Stream files or block devices, read-only
    Run(Box<run::Args>),
    /// Measure inline against async reads, by size and depth
    Sweep(sweep::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => args.run(),
            Self::Run(args) => args.run(),
            Self::Sweep(args) => args.run(),
        }
    }
}
