//! The command line. Each command has a file, with its flags and what it calls.

mod advise;
mod agent;
mod bench;
mod check;
mod copy;
mod demo;
mod dismiss;
mod packaging;
mod profile;
mod replay;
mod run;
mod status;
mod steer;
mod sweep;
mod top;
mod trace;
mod write;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use uring_engine::wire::Request;

#[cfg(test)]
pub use sweep::Table as SweepTable;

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
    /// Make scratch data and read it in changing phases, under the tuner
    Demo(demo::Args),
    /// Stream files or block devices, read-only
    Run(run::Args),
    /// Measure inline against async reads, by size and depth
    Sweep(sweep::Args),
    /// Run a write workload, in files that it creates under DIR
    Write(write::Args),
    /// Copy a file, or a folder of regular files, through a read and a write stream
    Copy(copy::Args),
    /// Show where a program's io_uring time goes, and what to change
    Trace(trace::Trace),
    /// Show what this host, or one process, supports, and how to mend what it does not
    Check(check::Check),
    /// Start an unmodified liburing program, such as PostgreSQL 18, and tune it live
    ///
    /// The program runs in a session of its own, and is followed into the background. `q` and
    /// SIGHUP detach and leave it running with stock behaviour; SIGINT and SIGTERM are passed on.
    Steer(steer::Steer),
    /// Measure a server's own queries and recommend settings
    #[command(subcommand)]
    Advise(advise::Subject),
    /// Run the service: watch every io_uring user, and tune those that opted in
    Agent(agent::Args),
    /// Show a running agent on the dashboard
    Top(top::Top),
    /// Show what the agent, and each steer, is tuning, and what that has gained
    Status(status::Show),
    /// Hold every policy as it is
    Freeze(status::Ask),
    /// Tune again, after freeze or off
    Thaw(status::Ask),
    /// Return every tuned program to its stock behaviour, at once
    Off(status::Ask),
    /// Stop warning that a program is no longer steered
    Dismiss(dismiss::Dismiss),
    /// Compare the tuner with fixed policies and fio
    Bench(bench::Args),
    /// Show, compare or export profiles
    #[command(subcommand)]
    Profile(profile::Command),
    /// Play a recording on the dashboard: pause, step, or go to a time
    Replay(replay::Replay),
    /// Print a shell's completion script
    #[command(hide = true)]
    Completions(packaging::Completions),
    /// Write the manual pages
    #[command(hide = true)]
    Manual(packaging::Manual),
}

/// Parses the command line, and runs the command.
pub fn run() -> anyhow::Result<ExitCode> {
    match Cli::parse().command {
        Command::Trace(args) => return args.run(),
        Command::Check(args) => return args.run(),
        Command::Steer(args) => return args.run(),
        Command::Advise(advise::Subject::Postgres(args)) => return advise::run(&args),
        Command::Demo(args) => args.run(),
        Command::Run(args) => args.run(),
        Command::Sweep(args) => args.run(),
        Command::Write(args) => args.run(),
        Command::Copy(args) => args.run(),
        Command::Agent(args) => args.run(),
        Command::Top(args) => args.run(),
        Command::Dismiss(args) => args.run(),
        Command::Bench(args) => args.run(),
        Command::Profile(args) => args.run(),
        Command::Replay(args) => args.run(),
        Command::Completions(args) => args.run(),
        Command::Manual(args) => args.run(),
        Command::Status(args) => args.run(),
        Command::Freeze(args) => args.run(&Request::Freeze),
        Command::Thaw(args) => args.run(&Request::Thaw),
        Command::Off(args) => args.run(&Request::Off),
    }
    .map(|()| ExitCode::SUCCESS)
}
