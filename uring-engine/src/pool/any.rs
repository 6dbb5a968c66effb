//! The default pool or the caller's, without an indirect call for each block of the former.

use std::{ops::Range, ptr::NonNull};

use super::{Access, ClockPool, Pool, Slot};
use crate::{BlockId, FileId};

pub(crate) enum AnyPool {
    Clock(ClockPool),
    Other(Box<dyn Pool>),
}

macro_rules! either {
    ($any:expr, $pool:ident => $call:expr) => {
        match $any {
            AnyPool::Clock($pool) => $call,
            AnyPool::Other($pool) => $call,
        }
    };
}

// SAFETY: every call goes to one and the same pool.
unsafe impl Pool for AnyPool {
    fn block_size(&self) -> usize {
        either!(self, pool => pool.block_size())
    }

    fn memory(&self) -> NonNull<[u8]> {
        either!(self, pool => pool.memory())
    }

    #[inline(always)]
    fn find(&mut self, block: BlockId, access: Access) -> Option<Slot> {
        either!(self, pool => pool.find(block, access))
    }

    fn claim(&mut self, first: BlockId, count: usize, access: Access, slots: &mut Vec<Slot>) {
        either!(self, pool => pool.claim(first, count, access, slots));
    }

    #[inline(always)]
    fn release(&mut self, slot: Slot) {
        either!(self, pool => pool.release(slot));
    }

    fn invalidate(&mut self, file: FileId, blocks: Range<u64>) {
        either!(self, pool => pool.invalidate(file, blocks));
    }
}
