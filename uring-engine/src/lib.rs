//! Reads byte ranges and streams of blocks on io_uring, and tunes how while it runs.
//!
//! ```
//! # async fn example(path: std::path::PathBuf) -> Result<(), uring_engine::Error> {
//! let reader = uring_engine::Reader::new()?; // Tunes itself. Clone it into any thread or task.
//! let file = reader.open(path)?;
//! let header = file.read(0..4).wait()?; // Blocks,
//! let footer = file.read(file.size() - 8..file.size()).await?; // or waits under any executor.
//! for (index, bytes) in file.read_ranges([100..200, 4096..9000]) { println!("{index}: {:?}", bytes?) }
//! # assert_eq!((&header[..], footer.len()), (&b"\x7fELF"[..], 8));
//! # Ok(()) }
//! # tokio::runtime::Builder::new_current_thread().build()?.block_on(example(std::env::current_exe()?))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Reader`] gives byte ranges of a [`SharedFile`] as `bytes::Bytes`: one as a [`Reading`], many
//! as a [`Batch`], or through `Read` and `Seek` as a [`Cursor`]. The feature `tokio` adds
//! `AsyncRead`, and `object_store` adds `LocalStore`, for Parquet readers.
//!
//! For fixed blocks in a buffer pool there are streams:
//!
//! ```
//! use uring_engine::{Control, Engine, StreamOptions};
//!
//! let engine = Engine::builder().control(&Control::tuned()?).build()?;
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

pub use io::{
    control::Control,
    error::Error,
    file::{BlockId, FileId, FileOptions, Verify, VerifyError},
    memory::Memory,
    method::{MethodKind, keep_worker_caps},
    pool::{Access, Pool, Slot},
};
#[cfg(feature = "object_store")]
pub use read::ranges::LocalStore;
pub use read::{
    block::Block,
    engine::{Builder, Engine},
    file::File,
    ranges::{Batch, Cursor, Reader, ReaderBuilder, Reading, SharedFile},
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
#[doc = include_str!("../../docs/writing.md")]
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
