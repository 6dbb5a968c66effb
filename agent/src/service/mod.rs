//! The service, `ringtune agent`, and the commands that talk to it.

mod agent;
mod client;
mod daemon;
mod embedders;
mod files;
mod heap;
mod log;
mod metrics;
mod process;
mod settings;
mod socket;
mod standalone;
mod status;
mod store;
mod trust;
mod view;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use uring_engine::wire::Request;

pub use standalone::answer_for;
#[cfg(test)]
pub use {embedders::checked, metrics::respond, settings::Settings, store::parse_mode};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the service: watch every io_uring user, and tune those that opted in
    Agent(daemon::Args),
    /// Show a running agent on the dashboard
    Top(client::Top),
    /// Show what the agent, and each steer, is tuning
    Status(client::Ask),
    /// Hold every policy as it is
    Freeze(client::Ask),
    /// Tune again, after freeze or off
    Thaw(client::Ask),
    /// Return every tuned program to its stock behaviour, at once
    Off(client::Ask),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Agent(args) => args.run(),
            Self::Top(top) => top.run(),
            Self::Status(ask) => ask.run(&Request::Status),
            Self::Freeze(ask) => ask.run(&Request::Freeze),
            Self::Thaw(ask) => ask.run(&Request::Thaw),
            Self::Off(ask) => ask.run(&Request::Off),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// A panic in one client's thread must not take the agent with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
