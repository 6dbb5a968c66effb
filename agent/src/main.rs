//! The `ringtune` command: runs a command and turns the outcome into an exit status.

mod advise;
mod bench;
mod collect;
mod commands;
mod control;
#[cfg(test)]
mod fuzz;
mod os;
mod output;
mod service;
mod steer;
mod tuning;
mod workload;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: os::memory::Allocator = os::memory::Allocator;

fn main() -> ExitCode {
    // No thread of this program has a ring of its own.
    uring_engine::keep_worker_caps();
    os::memory::prepare();
    os::limits::catch_oversize_writes();
    commands::run().unwrap_or_else(|error| {
        output::note(&format!("ringtune: {}", os::limits::explain(&error)));
        ExitCode::from(if error.is::<os::usage::Error>() { 2 } else { 1 })
    })
}
