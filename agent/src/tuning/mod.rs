//! The commands that judge and carry the tuner's results: `bench` and `profile`.

mod bench;
mod profile;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Compare the tuner with fixed policies and fio
    Bench(bench::Args),
    /// Show, compare or export profiles
    #[command(subcommand)]
    Profile(profile::Command),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Bench(args) => args.run(),
            Self::Profile(command) => command.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
