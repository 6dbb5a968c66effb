//! The `ringtune` command: parses the command line and turns the outcome into an exit status.

#[cfg(test)]
mod fuzz;
mod launch;
mod live;
mod mode;
mod observe;
mod os;
mod pilot;
mod postgres;
mod read;
mod scratch;
mod service;
mod steer;
mod tuning;
mod usage;
mod write;

use std::io::{self, Write as _};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: os::memory::Allocator = os::memory::Allocator;

/// Measures io_uring reads in the kernel and tunes their async and depth thresholds live.
#[derive(Parser)]
#[command(name = "ringtune", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "one value is made, once")]
enum Command {
    #[command(flatten)]
    Read(read::Command),
    #[command(flatten)]
    Write(write::Command),
    #[command(flatten)]
    Observe(observe::Command),
    #[command(flatten)]
    Steer(steer::Command),
    #[command(flatten)]
    Postgres(postgres::Command),
    #[command(flatten)]
    Service(service::Command),
    #[command(flatten)]
    Tuning(tuning::Command),
    #[command(flatten)]
    Live(live::Command),
}

fn main() -> ExitCode {
    // No thread of this program has a ring of its own.
    uring_engine::keep_worker_caps();
    os::memory::prepare();
    os::limits::catch_oversize_writes();
    let outcome = match Cli::parse().command {
        Command::Read(command) => command.run(),
        Command::Write(command) => command.run(),
        Command::Observe(command) => command.run(),
        Command::Steer(command) => command.run(),
        Command::Postgres(command) => command.run(),
        Command::Service(command) => command.run(),
        Command::Tuning(command) => command.run(),
        Command::Live(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        // With stderr closed there is nobody to tell, and the status still says it.
        let _ = writeln!(io::stderr(), "ringtune: {}", os::limits::explain(&error));
        ExitCode::from(if error.is::<usage::Error>() { 2 } else { 1 })
    })
}
