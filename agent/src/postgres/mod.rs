//! `advise postgres`: measures a server's own queries under other settings, and recommends the best.

mod advise;
mod command_line;
mod connect;
mod host;
mod libpq;
mod report;
mod restart;
mod search;
mod server;
mod session;
mod sqlstate;
mod statements;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Measure a server's own queries and recommend settings
    #[command(subcommand)]
    Advise(Subject),
}

#[derive(clap::Subcommand)]
pub enum Subject {
    /// Try effective_io_concurrency and io_combine_limit on your queries, in one session
    ///
    /// Each query is run many times, alone, in a read-only transaction that is rolled back. One that
    /// could change something is refused. The server's configuration is never changed.
    #[command(disable_help_flag = true)]
    Postgres(advise::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Advise(Subject::Postgres(args)) = self;
        advise::run(&args)
    }
}
