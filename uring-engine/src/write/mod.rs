//! Write streams: dirty blocks go in, in any order, and are sorted, merged and written ahead.
//!
//! ```
//! use uring_engine::{FileOptions, write::WriteStream};
//!
//! let folder = tempfile::tempdir()?;
//! let mut stream = WriteStream::builder().build()?;
//! let file = stream.create(folder.path().join("table"), FileOptions::new())?;
//! for number in [2, 0, 1] {
//!     stream.buffer(&file, number)?.fill(number as u8);
//! }
//! stream.checkpoint()?; // One write of three blocks; then the file and its folder are synced.
//! assert_eq!(std::fs::read(file.path())?[2 * 8192], 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`WriteStream`] belongs to one thread, and has an I/O method and buffers of its own. It follows
//! the write policy of its [`Control`](crate::Control). A [`Log`] turns one into a write-ahead log.
//! A [`SharedLog`] takes commits from many threads, and a [`LogReader`] gives them back.

mod buffer;
mod builder;
mod dirty;
mod file;
mod folders;
mod job;
mod log;
mod stream;
#[cfg(test)]
mod tests;

pub use builder::Builder;
pub use file::WriteFile;
pub use log::{Commit, Log, LogReader, Record, SharedLog};
pub use stream::WriteStream;
