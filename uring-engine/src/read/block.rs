//! A block that is pinned in the pool.
#![expect(unsafe_code, reason = "a block lends out the pool's memory")]

use std::{fmt, ops::Deref, ptr::NonNull};

use crate::{BlockId, Engine, Slot};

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
