//! Which block each slot stands for.

use std::io;

use super::Slot;
use crate::{BlockId, io::memory::filled};

const END: u32 = u32::MAX;
/// How many buckets are used until half as many blocks are in the table. A bulk scan stays below
/// that, and so its look-ups stay in the processor's cache.
const FIRST_BUCKETS: usize = 4096;

/// A chained hash table whose nodes are the slots, so it never allocates.
///
/// A node also holds the pool's notes `T` on its slot, so that a hit touches one cache line less.
pub(super) struct Table<T> {
    buckets: Vec<u32>,
    nodes: Vec<Node<T>>,
    /// One less than the number of buckets in use.
    mask: usize,
    count: usize,
}

#[derive(Clone, Copy)]
struct Node<T> {
    block: Option<BlockId>,
    next: u32,
    notes: T,
}

impl<T: Copy + Default> Table<T> {
    pub(super) fn new(slots: usize) -> io::Result<Self> {
        let vacant = Node {
            block: None,
            next: END,
            notes: T::default(),
        };
        let buckets = (2 * slots).next_power_of_two();
        Ok(Self {
            mask: buckets.min(FIRST_BUCKETS) - 1,
            count: 0,
            buckets: filled(END, buckets)?,
            nodes: filled(vacant, slots)?,
        })
    }

    /// Each stretch of a file that is as long as the table starts at a scattered bucket. So
    /// neighbours never collide, and a sequential scan touches few cache lines.
    #[inline]
    fn bucket(&self, block: BlockId) -> usize {
        let stretch = block.number & !(self.mask as u64);
        let product =
            u128::from(stretch ^ block.file.key().rotate_left(32)) * 0x9e37_79b9_7f4a_7c15;
        let start = (product >> 64) as u64 ^ (product as u64) >> 35;
        start.wrapping_add(block.number) as usize & self.mask
    }

    pub(super) fn slots(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub(super) fn notes(&mut self, slot: Slot) -> &mut T {
        &mut self.nodes[slot.index()].notes
    }

    pub(super) fn block(&self, slot: Slot) -> Option<BlockId> {
        self.nodes[slot.index()].block
    }

    #[inline]
    pub(super) fn find(&self, block: BlockId) -> Option<Slot> {
        let mut index = self.buckets[self.bucket(block)];
        loop {
            let node = self.nodes.get(index as usize)?;
            if node.block == Some(block) {
                return Some(Slot(index));
            }
            index = node.next;
        }
    }

    /// The slot must stand for nothing, and the block must have no slot.
    #[inline]
    pub(super) fn insert(&mut self, slot: Slot, block: BlockId) {
        if self.count > self.mask / 2 {
            self.spread();
        }
        self.count += 1;
        self.link(slot, block);
    }

    /// Takes all buckets into use.
    #[cold]
    fn spread(&mut self) {
        let mut chains = [END; FIRST_BUCKETS];
        chains.swap_with_slice(&mut self.buckets[..FIRST_BUCKETS]);
        self.mask = self.buckets.len() - 1;
        for mut index in chains {
            while let Some(&Node {
                block: Some(block),
                next,
                ..
            }) = self.nodes.get(index as usize)
            {
                self.link(Slot(index), block);
                index = next;
            }
        }
    }

    #[inline]
    fn link(&mut self, slot: Slot, block: BlockId) {
        let bucket = self.bucket(block);
        let node = &mut self.nodes[slot.index()];
        node.block = Some(block);
        node.next = std::mem::replace(&mut self.buckets[bucket], slot.0);
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: Slot) {
        let node = &mut self.nodes[slot.index()];
        let (Some(block), next) = (node.block.take(), node.next) else {
            return;
        };
        self.count -= 1;
        let bucket = self.bucket(block);
        let mut link = &mut self.buckets[bucket];
        while *link != slot.0 {
            let index = *link as usize;
            link = &mut self.nodes[index].next;
        }
        *link = next;
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;
    use crate::FileId;

    #[test]
    fn every_block_is_still_found_after_the_table_spreads() {
        let block = |index: u32| BlockId {
            file: FileId(NonZeroU64::MIN.saturating_add((index % 3).into())),
            number: u64::from(index) * 5,
        };
        let mut table = Table::<()>::new(5000).unwrap();
        (0..5000).for_each(|index| table.insert(Slot(index), block(index)));
        assert!(table.mask >= FIRST_BUCKETS);
        (0..5000)
            .step_by(2)
            .for_each(|index| table.remove(Slot(index)));
        for index in 0..5000 {
            assert_eq!(
                table.find(block(index)),
                (index % 2 == 1).then_some(Slot(index))
            );
        }
    }
}
