//! The commands that write: `write` and `copy`.

mod copy;
mod cost;
mod descriptors;
mod load;
mod read_back;
mod session;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a write workload, in files that it creates under DIR
    Write(Box<load::Args>),
    /// Copy a file, or a folder of regular files, through a read and a write stream
    Copy(Box<copy::Args>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Write(args) => args.run(),
            Self::Copy(args) => args.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
