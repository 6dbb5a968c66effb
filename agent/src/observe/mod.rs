//! Looking without touching: `trace`, `check`, and the findings drawn from the kernel's figures.

mod check;
mod columns;
mod findings;
mod report;
mod slow;
mod trace;

use std::process::ExitCode;

pub use columns::columns;
pub use findings::findings;
pub use report::summary;
pub use trace::in_foreground;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where a program's io_uring time goes, and what to change
    Trace(trace::Trace),
    /// Show what this host, or one process, supports, and how to mend what it does not
    Check(check::Check),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Trace(trace) => trace.run(),
            Self::Check(check) => check.run(),
        }
    }
}
