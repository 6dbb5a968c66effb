//! What can go wrong.

use std::{io, ops::Range, path::PathBuf};

use ringtune_model::{profile::ProfileError, text, units};

use crate::VerifyError;

/// A failure, with what it happened to. Each message is complete, and includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
    #[error("{0}")]
    Invalid(String),
    /// The host refused a ring.
    #[error("cannot set up io_uring: {cause}. The worker method needs no ring")]
    #[non_exhaustive]
    Ring {
        /// Why, and what would mend it.
        cause: String,
        /// The kernel's answer.
        error: io::Error,
    },
    /// The host refused memory, a thread or a descriptor.
    #[error("cannot {action}: {error}")]
    #[non_exhaustive]
    Host {
        /// What was tried.
        action: String,
        /// The kernel's answer.
        error: io::Error,
    },
    /// A file could not be opened, or is of no use for streaming.
    #[error("cannot open {}: {error}", text::path(path))]
    #[non_exhaustive]
    Open {
        /// The file.
        path: PathBuf,
        /// Why.
        error: io::Error,
    },
    /// The kernel could not read a block.
    #[error("cannot read block {block} of {}: {error}", text::path(path))]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// The block's number.
        block: u64,
        /// The kernel's answer.
        error: io::Error,
    },
    /// A file has become shorter since it was opened.
    #[error(
        "cannot read block {block} of {}: the file was truncated after it was opened",
        text::path(path)
    )]
    #[non_exhaustive]
    Truncated {
        /// The file.
        path: PathBuf,
        /// The block's number.
        block: u64,
    },
    /// A file has no such block.
    #[error(
        "block {block} is past the end of {}, which has {blocks} blocks, numbered from 0",
        text::path(path)
    )]
    #[non_exhaustive]
    PastEnd {
        /// The file.
        path: PathBuf,
        /// The block's number.
        block: u64,
        /// How many blocks the file has.
        blocks: u64,
    },
    /// The kernel could not read a range, or there was no memory for it.
    #[error("cannot read bytes {range:?} of {}: {error}", text::path(path))]
    #[non_exhaustive]
    ReadRange {
        /// The file.
        path: PathBuf,
        /// The bytes that were asked for.
        range: Range<u64>,
        /// Why.
        error: io::Error,
    },
    /// A range reaches past the end of its file.
    #[error(
        "bytes {range:?} reach past the end of {}, which has {size} bytes",
        text::path(path)
    )]
    #[non_exhaustive]
    RangePastEnd {
        /// The file.
        path: PathBuf,
        /// The bytes that were asked for.
        range: Range<u64>,
        /// The size of the file.
        size: u64,
    },
    /// A profile could not be read, or could never be saved.
    #[error(transparent)]
    Profile(#[from] ProfileError),
    /// The file's verifier refused a block.
    #[error("block {block} of {} is damaged: {error}", text::path(path))]
    #[non_exhaustive]
    Verify {
        /// The file.
        path: PathBuf,
        /// The block's number.
        block: u64,
        /// The verifier's answer.
        error: VerifyError,
    },
    /// A block's [`File`](crate::File) was dropped, or belongs to another engine.
    #[error("cannot read block {block}: its file is not open in this engine")]
    #[non_exhaustive]
    Closed {
        /// The block's number.
        block: u64,
    },
    /// Something was used in a child of the process that made it.
    #[error(
        "cannot use an engine, reader, write stream or tuner from before a fork; make a new one in the child"
    )]
    Forked,
    /// A call to the caller's [`Pool`](crate::Pool) has panicked.
    #[error("cannot read, since the engine's pool has panicked; build a new engine")]
    PoolPanicked,
    /// Every slot of the pool is pinned.
    #[error(
        "cannot read block {block} of {}: all {slots} blocks of the pool are pinned; \
         drop some blocks or streams, or make the pool larger",
        text::path(path)
    )]
    #[non_exhaustive]
    PoolFull {
        /// The file.
        path: PathBuf,
        /// The block's number.
        block: u64,
        /// The size of the pool, in blocks.
        slots: usize,
    },
    /// A file could not be created.
    #[error("cannot create {}: {error}", text::path(path))]
    #[non_exhaustive]
    Create {
        /// The file.
        path: PathBuf,
        /// The kernel's answer.
        error: io::Error,
    },
    /// Room could not be set aside for a file.
    #[error("cannot reserve {} for {}: {error}", units::size(*bytes as f64), text::path(path))]
    #[non_exhaustive]
    Reserve {
        /// The file.
        path: PathBuf,
        /// The room that was asked for.
        bytes: u64,
        /// The kernel's answer.
        error: io::Error,
    },
    /// The kernel could not write a block.
    #[error("cannot write block {block} of {}: {error}", text::path(path))]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// The block's number.
        block: u64,
        /// The kernel's answer.
        error: io::Error,
    },
    /// A file could not be made durable.
    #[error(
        "cannot sync {}: {error}. What was written since its last sync may be lost, \
         and no later sync can vouch for it",
        text::path(path)
    )]
    #[non_exhaustive]
    Sync {
        /// The file.
        path: PathBuf,
        /// The kernel's answer.
        error: io::Error,
    },
    /// A record of a framed log is broken, though a later one shows that it had been durable.
    #[error(
        "the log {} is damaged after byte {offset}, where it had been synced; restore it from a \
         copy, or truncate it to {offset} bytes to give up the records from there on",
        text::path(path)
    )]
    #[non_exhaustive]
    DamagedLog {
        /// The file.
        path: PathBuf,
        /// Where the last good record ends.
        offset: u64,
    },
    /// A file could not be removed.
    #[error("cannot remove {}: {error}", text::path(path))]
    #[non_exhaustive]
    Remove {
        /// The file.
        path: PathBuf,
        /// The kernel's answer.
        error: io::Error,
    },
}

/// Keeps the message and the kind of its cause. [`io::Error::downcast`] gives the original back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Ring { error, .. }
            | Error::Host { error, .. }
            | Error::Open { error, .. }
            | Error::Read { error, .. }
            | Error::ReadRange { error, .. }
            | Error::Create { error, .. }
            | Error::Reserve { error, .. }
            | Error::Write { error, .. }
            | Error::Sync { error, .. }
            | Error::Remove { error, .. } => error.kind(),
            Error::Truncated { .. } | Error::PastEnd { .. } | Error::RangePastEnd { .. } => {
                io::ErrorKind::UnexpectedEof
            }
            Error::Verify { .. } | Error::DamagedLog { .. } | Error::Profile(_) => {
                io::ErrorKind::InvalidData
            }
            Error::Invalid(_) | Error::Closed { .. } => io::ErrorKind::InvalidInput,
            Error::PoolFull { .. } => io::ErrorKind::OutOfMemory,
            Error::Forked | Error::PoolPanicked => io::ErrorKind::Other,
        };
        match kind {
            // The engine has tried again already, and callers would do so for ever.
            io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock => Self::other(error),
            kind => Self::new(kind, error),
        }
    }
}
