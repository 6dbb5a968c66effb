//! The commands that judge and carry the tuner's results: `bench` and `profile`.

mod profile;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show, compare or export profiles
    #[command(subcommand)]
    Profile(profile::Command),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Profile(command) => command.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
