//! Where blocks are kept: the trait for a pool, and the pool that an engine has by default.
#![expect(
    unsafe_code,
    reason = "declares the contract that makes I/O into a pool sound"
)]

mod any;
mod clock;
mod free;
mod table;

use std::{ops::Range, ptr::NonNull};

pub(crate) use {any::AnyPool, clock::ClockPool};

use crate::{BlockId, FileId};

/// The place for one block in a pool: slot `n` starts `n` block sizes into its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u32);

impl Slot {
    /// The slot's number, for indexing.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// Whether a block is likely to be wanted again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It may be, so it is worth keeping.
    Normal,
    /// It belongs to a bulk scan, and should not push other blocks out.
    Bulk,
}

/// A store of blocks that serves one engine.
///
/// A pool decides what is kept where. The engine counts pins, tracks reads in flight and reports
/// errors. A slot is *held* from when `find` or `claim` gives it out until `release`, which is
/// called once, however often the slot was found in between.
///
/// A panic in a call passes through to the engine's caller. The pool is then never called again,
/// and streams give [`Error::PoolPanicked`](crate::Error::PoolPanicked).
///
/// # Safety
///
/// - `memory` and `block_size` always give the same answers. The memory is initialised, writable,
///   and valid until the pool is dropped. Its pages are not replaced, as `MADV_DONTNEED` would do,
///   unless [`register_buffers`](crate::Builder::register_buffers) is off.
/// - A held slot is not given out by `claim`, and nothing but the engine writes to it.
/// - Nothing reads a slot between `claim` and the engine's delivery of its block, or its release.
pub unsafe trait Pool {
    /// The size of a slot: a power of two from 512 bytes to 1 MiB.
    fn block_size(&self) -> usize;

    /// All slots, end to end, starting on a page boundary.
    fn memory(&self) -> NonNull<[u8]>;

    /// Holds and returns the slot that was claimed for `block`, if it still stands for it.
    fn find(&mut self, block: BlockId, access: Access) -> Option<Slot>;

    /// Holds a slot for each of `count` consecutive blocks from `first`, which `find` did not have,
    /// and appends them to `slots`. It may stop early if there is no room.
    ///
    /// Ascending neighbours make the fastest reads.
    fn claim(&mut self, first: BlockId, count: usize, access: Access, slots: &mut Vec<Slot>);

    /// Ends the hold on a slot.
    fn release(&mut self, slot: Slot);

    /// Makes `find` miss these blocks. Slots that are held stay held.
    fn invalidate(&mut self, file: FileId, blocks: Range<u64>);
}
