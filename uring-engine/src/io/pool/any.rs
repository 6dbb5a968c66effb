//! The default pool or the caller's, without an indirect call for each block of the former.

use std::{ops::Range, ptr::NonNull};

use super::{Access, ClockPool, Pool, Slot};
use crate::{BlockId, FileId};

pub(crate) enum AnyPool {
    Clock(ClockPool),
    Other(Supplied),
}

/// The caller's pool. After a panic it is never called again: its state is unknown, and a second
/// panic, from the drops that the first one causes, would abort the process.
pub(crate) struct Supplied {
    pool: Box<dyn Pool>,
    panicked: bool,
}

impl Supplied {
    #[inline]
    fn call<T: Default>(&mut self, call: impl FnOnce(&mut dyn Pool) -> T) -> T {
        if std::mem::replace(&mut self.panicked, true) {
            return T::default();
        }
        let answer = call(&mut *self.pool);
        self.panicked = false;
        answer
    }
}

impl AnyPool {
    pub(crate) fn other(pool: Box<dyn Pool>) -> Self {
        Self::Other(Supplied {
            pool,
            panicked: false,
        })
    }

    #[inline]
    pub(crate) fn has_panicked(&self) -> bool {
        matches!(self, Self::Other(Supplied { panicked: true, .. }))
    }

    fn get(&self) -> &dyn Pool {
        match self {
            Self::Clock(pool) => pool,
            Self::Other(supplied) => &*supplied.pool,
        }
    }
}

macro_rules! either {
    ($any:expr, $pool:ident => $call:expr) => {
        match $any {
            AnyPool::Clock($pool) => $call,
            AnyPool::Other(supplied) => supplied.call(|$pool| $call),
        }
    };
}

// SAFETY: every call goes to one and the same pool, or else gives out no slot.
unsafe impl Pool for AnyPool {
    fn block_size(&self) -> usize {
        self.get().block_size()
    }

    fn memory(&self) -> NonNull<[u8]> {
        self.get().memory()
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
