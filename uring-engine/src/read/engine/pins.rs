//! Who is using each slot of the pool, and whether its bytes have arrived.

use std::{collections::HashMap, io, ops::Range, ptr::NonNull};

use rustix::io::Errno;

use crate::{
    Access, BlockId, FileId, Pool, Slot, VerifyError,
    io::{memory::filled, pool::AnyPool},
};

/// How far a pinned slot's read has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Ready,
    /// Ready, but only after a reissue, which counts as a wait.
    Late,
    Reading,
    Failed,
}

/// Why a slot's bytes are of no use.
#[derive(Debug)]
pub(crate) enum Failure {
    Io(Errno),
    Truncated,
    Verify(VerifyError),
}

#[derive(Clone, Copy)]
struct State {
    pins: u32,
    status: Status,
}

/// The pool, with pin counts. A slot is held while it has a pin or is being read.
pub(crate) struct Pins {
    pool: AnyPool,
    memory: NonNull<[u8]>,
    block_size: usize,
    states: Vec<State>,
    held: usize,
    failures: HashMap<Slot, Failure>,
}

impl Pins {
    pub(super) fn new(pool: AnyPool) -> io::Result<Self> {
        let (memory, block_size) = (pool.memory(), pool.block_size());
        let unused = State {
            pins: 0,
            status: Status::Ready,
        };
        Ok(Self {
            pool,
            memory,
            block_size,
            states: filled(unused, memory.len() / block_size)?,
            held: 0,
            failures: HashMap::new(),
        })
    }

    pub(super) fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    #[inline]
    pub(crate) fn pool_has_panicked(&self) -> bool {
        self.pool.has_panicked()
    }

    #[inline]
    pub(crate) fn block_size(&self) -> usize {
        self.block_size
    }

    pub(crate) fn capacity(&self) -> usize {
        self.states.len()
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    /// The first `length` bytes of a slot.
    #[inline]
    pub(crate) fn bytes(&self, slot: Slot, length: usize) -> NonNull<[u8]> {
        let offset = slot.index() * self.block_size;
        let start = self.memory.cast::<u8>();
        NonNull::slice_from_raw_parts(start.map_addr(|at| at.saturating_add(offset)), length)
    }

    #[inline]
    pub(crate) fn status(&self, slot: Slot) -> Status {
        self.states[slot.index()].status
    }

    #[inline]
    pub(crate) fn set_status(&mut self, slot: Slot, status: Status) {
        self.states[slot.index()].status = status;
    }

    /// Pins a block if the pool has it, even if it is still being read.
    #[inline(always)]
    pub(crate) fn find(&mut self, block: BlockId, access: Access) -> Option<Slot> {
        let slot = self.pool.find(block, access)?;
        let state = &mut self.states[slot.index()];
        self.held += usize::from(state.pins == 0 && state.status != Status::Reading);
        state.pins += 1;
        Some(slot)
    }

    /// Replaces `slots` with up to `count` pinned slots that are to be read into.
    pub(super) fn claim(
        &mut self,
        first: BlockId,
        count: usize,
        access: Access,
        slots: &mut Vec<Slot>,
    ) {
        slots.clear();
        self.pool.claim(first, count, access, slots);
        assert!(slots.len() <= count, "the pool gave more slots than asked");
        for slot in slots {
            let state = &mut self.states[slot.index()];
            assert!(
                state.pins == 0 && state.status == Status::Ready,
                "the pool gave out {slot:?}, which is held"
            );
            *state = State {
                pins: 1,
                status: Status::Reading,
            };
            self.held += 1;
        }
    }

    pub(crate) fn pin_again(&mut self, slot: Slot) {
        let pins = &mut self.states[slot.index()].pins;
        *pins = pins.checked_add(1).expect("too many pins on one block");
    }

    #[inline(always)]
    pub(crate) fn unpin(&mut self, slot: Slot) {
        let state = &mut self.states[slot.index()];
        debug_assert!(state.pins > 0, "{slot:?} has no pin to give up");
        state.pins -= 1;
        if state.pins == 0 && state.status != Status::Reading {
            self.release(slot);
        }
    }

    #[inline(always)]
    fn release(&mut self, slot: Slot) {
        if self.status(slot) != Status::Ready {
            self.clear_status(slot);
        }
        self.held -= 1;
        self.pool.release(slot);
    }

    #[cold]
    fn clear_status(&mut self, slot: Slot) {
        self.set_status(slot, Status::Ready);
        self.failures.remove(&slot);
    }

    /// Ends a slot's read.
    #[inline]
    pub(super) fn settle(&mut self, slot: Slot, status: Status) {
        let state = &mut self.states[slot.index()];
        debug_assert_eq!(state.status, Status::Reading, "{slot:?} is not being read");
        state.status = status;
        if state.pins == 0 {
            self.release(slot);
        }
    }

    /// Ends a slot's read, so that only those who have it pinned already ever see it.
    pub(super) fn fail(&mut self, slot: Slot, block: BlockId, failure: Failure) {
        self.invalidate(block.file, block.number..block.number + 1);
        self.failures.insert(slot, failure);
        self.settle(slot, Status::Failed);
    }

    /// Why a slot failed. The first to ask gets the verifier's own error, and the rest its text.
    pub(crate) fn failure(&mut self, slot: Slot) -> Option<Failure> {
        Some(match self.failures.get_mut(&slot)? {
            Failure::Io(errno) => Failure::Io(*errno),
            Failure::Truncated => Failure::Truncated,
            Failure::Verify(error) => {
                let text = error.to_string();
                Failure::Verify(std::mem::replace(error, text.into()))
            }
        })
    }

    pub(crate) fn invalidate(&mut self, file: FileId, blocks: Range<u64>) {
        self.pool.invalidate(file, blocks);
    }

    /// Asserts that the counts agree with the slots, of which `reading` belong to reads in flight.
    #[cfg(test)]
    pub(super) fn audit(&self, reading: usize) {
        let count = |test: fn(&&State) -> bool| self.states.iter().filter(test).count();
        assert_eq!(count(|state| state.status == Status::Reading), reading);
        assert_eq!(
            count(|state| state.status == Status::Failed),
            self.failures.len()
        );
        assert_eq!(
            count(|state| state.pins > 0 || state.status != Status::Ready),
            self.held
        );
    }
}
