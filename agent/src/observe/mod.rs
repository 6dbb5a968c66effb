//! The observe commands.

mod columns;
mod findings;
mod report;

use std::process::ExitCode;

pub use columns::columns;
pub use findings::findings;
pub use report::summary;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
