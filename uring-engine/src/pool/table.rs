//! Which block each slot stands for.

use super::Slot;
use crate::BlockId;

const END: u32 = u32::MAX;
/// Blocks in one aligned group of this many get neighbouring buckets, so that a sequential scan
/// touches few cache lines.
const GROUP: u64 = 64;

/// A chained hash table whose nodes are the slots, so it never allocates.
pub(super) struct Table {
    buckets: Vec<u32>,
    nodes: Vec<Node>,
}

#[derive(Clone, Copy)]
struct Node {
    block: Option<BlockId>,
    next: u32,
}

impl Table {
    pub(super) fn new(slots: usize) -> Self {
        let vacant = Node {
            block: None,
            next: END,
        };
        Self {
            buckets: vec![END; (2 * slots).next_power_of_two()],
            nodes: vec![vacant; slots],
        }
    }

    fn bucket(&self, block: BlockId) -> usize {
        let key = (block.number / GROUP) ^ block.file.key().rotate_left(40);
        let group = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
        let mixed = (group >> 64) as u64 ^ (group as u64).rotate_right(32);
        mixed.wrapping_add(block.number % GROUP) as usize & (self.buckets.len() - 1)
    }

    pub(super) fn block(&self, slot: Slot) -> Option<BlockId> {
        self.nodes[slot.index()].block
    }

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
    pub(super) fn insert(&mut self, slot: Slot, block: BlockId) {
        let bucket = self.bucket(block);
        self.nodes[slot.index()] = Node {
            block: Some(block),
            next: std::mem::replace(&mut self.buckets[bucket], slot.0),
        };
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        let node = &mut self.nodes[slot.index()];
        let (Some(block), next) = (node.block.take(), node.next) else {
            return;
        };
        let bucket = self.bucket(block);
        let mut link = &mut self.buckets[bucket];
        while *link != slot.0 {
            let index = *link as usize;
            link = &mut self.nodes[index].next;
        }
        *link = next;
    }
}
