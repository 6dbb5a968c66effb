//! Tunes unmodified liburing programs: a preloaded library rewrites their flags, as a board in
//! shared memory tells it to.

mod board;
mod command;
mod fleet;
pub mod library;
mod lookup;
mod meter;
mod process;
mod program;
mod report;
mod steering;
mod tasks;
mod terms;

use std::process::ExitCode;

pub use board::Board;
pub use steering::Steering;
pub use terms::{Terms, config};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start an unmodified liburing program, such as PostgreSQL 18, and tune it live
    ///
    /// The program runs in a session of its own, and is followed into the background. `q` and
    /// SIGHUP detach and leave it running with stock behaviour; SIGINT and SIGTERM are passed on.
    Steer(command::Steer),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Steer(steer) = self;
        steer.run()
    }
}
