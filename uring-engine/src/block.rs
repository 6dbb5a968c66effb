//! Blocks, and their names.
#![expect(unsafe_code, reason = "a block lends out the pool's memory")]

use std::{fmt, ops::Deref, ptr::NonNull};

use crate::{Engine, FileId, Slot};

/// The name of a block. [`File::block`](crate::File::block) makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    /// The file that it is in.
    pub file: FileId,
    /// Its position there, counted in blocks from 0.
    pub number: u64,
}

impl BlockId {
    /// The block that is `count` further on in the same file.
    #[inline]
    #[must_use]
    pub const fn plus(self, count: u64) -> Self {
        Self {
            file: self.file,
            number: self.number.wrapping_add(count),
        }
    }
}

/// The bytes of a block, pinned in the pool until this is dropped. A file's last may be short.
pub struct Block {
    engine: Engine,
    id: BlockId,
    slot: Slot,
    bytes: NonNull<[u8]>,
}

impl Block {
    /// Takes over one pin on `slot`, whose read is over and whose memory includes `bytes`.
    #[inline]
    pub(crate) fn new(engine: Engine, id: BlockId, slot: Slot, bytes: NonNull<[u8]>) -> Self {
        Self {
            engine,
            id,
            slot,
            bytes,
        }
    }

    /// Which block this is.
    pub fn id(&self) -> BlockId {
        self.id
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `engine` keeps the pool alive. The slot's read is over, and the pin keeps it from
        // being claimed for another.
        unsafe { self.bytes.as_ref() }
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Clone for Block {
    /// Pins the block again. No bytes are copied.
    fn clone(&self) -> Self {
        self.engine.core().pins.pin_again(self.slot);
        Self::new(self.engine.clone(), self.id, self.slot, self.bytes)
    }
}

impl Drop for Block {
    #[inline(always)]
    fn drop(&mut self) {
        self.engine.core().pins.unpin(self.slot);
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut block = formatter.debug_struct("Block");
        block
            .field("id", &self.id)
            .field("len", &self.len())
            .finish()
    }
}
