//! The default pool.

use std::{io, ops::Range, ptr::NonNull};

use super::{Access, Pool, Slot, free::FreeSlots, table::Table};
use crate::{BlockId, FileId, Memory};

/// How many passes of the clock hand the most popular block survives.
const MOST_CREDIT: u8 = 3;

/// A pool with clock eviction.
///
/// A block that only bulk scans have asked for is forgotten as soon as it is released. Its slot is
/// the next to be claimed, so a scan goes round a ring no larger than its look-ahead.
pub(crate) struct ClockPool {
    memory: Memory,
    block_size: usize,
    table: Table<Use>,
    free: FreeSlots,
    hand: usize,
}

#[derive(Clone, Copy, Default)]
struct Use {
    held: bool,
    /// The block stays after its release.
    keep: bool,
    credit: u8,
}

impl ClockPool {
    pub(crate) fn new(block_size: usize, slots: usize) -> io::Result<Self> {
        Ok(Self {
            memory: Memory::new(block_size * slots)?,
            block_size,
            table: Table::new(slots)?,
            free: FreeSlots::all(slots)?,
            hand: 0,
        })
    }

    /// Empties the next slot that is neither held nor in credit. No slot may be free.
    fn evict(&mut self) -> Option<Slot> {
        for _ in 0..self.table.slots() * (usize::from(MOST_CREDIT) + 1) {
            let slot = Slot(self.hand as u32);
            self.hand += 1;
            if self.hand == self.table.slots() {
                self.hand = 0;
            }
            match self.table.notes(slot) {
                Use { held: true, .. } => {}
                Use { credit: 0, .. } => {
                    self.table.remove(slot);
                    return Some(slot);
                }
                Use { credit, .. } => *credit -= 1,
            }
        }
        None
    }

    #[inline]
    fn assign(&mut self, slot: Slot, block: BlockId, access: Access) {
        self.table.insert(slot, block);
        *self.table.notes(slot) = Use {
            held: true,
            keep: access == Access::Normal,
            credit: 0,
        };
    }

    fn recycle(&mut self, slot: Slot) {
        self.table.remove(slot);
        self.free.insert(slot);
    }

    fn forget(&mut self, slot: Slot) {
        self.table.remove(slot);
        let usage = self.table.notes(slot);
        usage.keep = false;
        if !usage.held {
            self.free.insert(slot);
        }
    }
}

// SAFETY: the memory is a fixed, zeroed mapping that the pool never reads or writes. A slot is
// claimed from the free set or by `evict`, and neither has a slot that is held.
unsafe impl Pool for ClockPool {
    fn block_size(&self) -> usize {
        self.block_size
    }

    fn memory(&self) -> NonNull<[u8]> {
        self.memory.bytes()
    }

    #[inline(always)]
    fn find(&mut self, block: BlockId, access: Access) -> Option<Slot> {
        let slot = self.table.find(block)?;
        let usage = self.table.notes(slot);
        usage.held = true;
        if access == Access::Normal {
            usage.keep = true;
            usage.credit = (usage.credit + 1).min(MOST_CREDIT);
        }
        Some(slot)
    }

    fn claim(&mut self, first: BlockId, count: usize, access: Access, slots: &mut Vec<Slot>) {
        let start = slots.len();
        self.free.take(count, slots);
        for index in 0..count {
            if start + index == slots.len() {
                let Some(slot) = self.evict() else { return };
                slots.push(slot);
            }
            self.assign(slots[start + index], first.plus(index as u64), access);
        }
    }

    #[inline(always)]
    fn release(&mut self, slot: Slot) {
        let usage = self.table.notes(slot);
        usage.held = false;
        if !usage.keep {
            self.recycle(slot);
        }
    }

    fn invalidate(&mut self, file: FileId, blocks: Range<u64>) {
        if blocks.end.saturating_sub(blocks.start) < self.table.slots() as u64 {
            for number in blocks {
                if let Some(slot) = self.table.find(BlockId { file, number }) {
                    self.forget(slot);
                }
            }
            return;
        }
        for slot in (0..self.table.slots() as u32).map(Slot) {
            let block = self.table.block(slot);
            if block.is_some_and(|block| block.file == file && blocks.contains(&block.number)) {
                self.forget(slot);
            }
        }
    }
}
