//! Read streams on io_uring, whose policy can be tuned while they run.
//!
//! ```
//! use uring_engine::{Engine, StreamOptions};
//!
//! let engine = Engine::builder().build()?;
//! let file = engine.open(std::env::current_exe()?)?;
//! let mut bytes = 0;
//! for block in engine.stream(file.all_blocks(), StreamOptions::new().bulk(true)) {
//!     bytes += block?.len() as u64;
//! }
//! assert_eq!(bytes, file.size());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! An [`Engine`] belongs to one thread, and owns one I/O method and one [`Pool`] of blocks. A
//! [`ReadStream`] takes block numbers from a [`Source`], merges neighbours, reads ahead, and
//! delivers [`Block`]s in order without copying them. A [`Control`] is shared between threads: it
//! holds the [`Policy`] that their engines follow, and gives their statistics.
//!
//! Nothing here needs privileges.

pub mod checksum;
mod forward;
mod io;
mod read;
#[cfg(test)]
mod simulator;
pub mod tune;
pub mod write;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use io::file::Verify;
pub use io::{
    control::Control,
    error::Error,
    file::{BlockId, FileId, FileOptions, VerifyError},
    memory::Memory,
    method::{MethodKind, keep_worker_caps},
    pool::{Access, Pool, Slot},
};
pub use read::{
    block::Block,
    engine::{Builder, Engine},
    file::File,
    stream::{
        Ahead, IndexScan, Next, ReadStream, Source, StreamOptions, Stripe, Yielding, from_fn,
    },
};
pub use ringtune_model::{
    Complete, Direction, Histogram, Key, Policy, PolicyError, Profile, Ramp,
    profile::{Entry, Machine, ProfileError},
    stream::{Counters, Stats},
};
pub use tune::driver::link::Link;
#[doc(hidden)]
pub use tune::driver::link::wire;

/// Runs the examples of the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Manual;

/// Locks a mutex whose data is whole at every step, so that another thread's panic does not matter.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error for a thread that could not start, with the limits that may be the cause.
fn no_thread(purpose: &str, error: std::io::Error) -> std::io::Error {
    let advice = "raise the limit on tasks (ulimit -u, pids.max) or on memory (ulimit -v)";
    let message = format!("cannot start a thread for {purpose}: {error}; {advice}");
    std::io::Error::new(error.kind(), message)
}
