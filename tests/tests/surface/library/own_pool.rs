//! Prints the CRC-32 of a file, from several threads that each bring a pool of their own.
//!
//! One [`Control`] gives them all their policy, and adds up their statistics.

use std::{
    collections::{HashMap, VecDeque},
    env, io,
    ops::Range,
    path::Path,
    ptr::NonNull,
    thread,
};

use crc32fast::Hasher;
use uring_engine::{
    Access, BlockId, Control, Direction, Engine, FileId, Memory, Pool, Slot, StreamOptions,
};

type Error = Box<dyn std::error::Error + Send + Sync>;

const THREADS: u64 = 4;
const BLOCK_BYTES: usize = 8192;
const SLOTS: usize = 512;

/// Keeps the blocks that were released last.
struct RecentPool {
    memory: Memory,
    slots: HashMap<BlockId, Slot>,
    /// The block that each slot was last claimed for.
    blocks: Vec<Option<BlockId>>,
    /// The slots that are not held, the next to be claimed first.
    idle: VecDeque<Slot>,
}

impl RecentPool {
    fn new() -> io::Result<Self> {
        Ok(Self {
            memory: Memory::new(SLOTS * BLOCK_BYTES)?,
            slots: HashMap::new(),
            blocks: vec![None; SLOTS],
            idle: (0..SLOTS as u32).map(Slot).collect(),
        })
    }
}

#[expect(unsafe_code, reason = "a pool vouches for its memory")]
// SAFETY: the memory is a fixed, zeroed mapping that the pool never touches. Slots are claimed only
// from `idle`, which has none that is held.
unsafe impl Pool for RecentPool {
    fn block_size(&self) -> usize {
        BLOCK_BYTES
    }

    fn memory(&self) -> NonNull<[u8]> {
        self.memory.bytes()
    }

    fn find(&mut self, block: BlockId, _: Access) -> Option<Slot> {
        let slot = *self.slots.get(&block)?;
        self.idle.retain(|&idle| idle != slot);
        Some(slot)
    }

    fn claim(&mut self, first: BlockId, count: usize, _: Access, slots: &mut Vec<Slot>) {
        let count = count.min(self.idle.len());
        for (index, slot) in (0..).zip(self.idle.drain(..count)) {
            let block = first.plus(index);
            // After an invalidation, the old block may have moved to another slot.
            if let Some(old) = self.blocks[slot.index()].replace(block)
                && self.slots.get(&old) == Some(&slot)
            {
                self.slots.remove(&old);
            }
            self.slots.insert(block, slot);
            slots.push(slot);
        }
    }

    fn release(&mut self, slot: Slot) {
        self.idle.push_back(slot);
    }

    fn invalidate(&mut self, file: FileId, blocks: Range<u64>) {
        (self.slots).retain(|block, _| block.file != file || !blocks.contains(&block.number));
    }
}

/// An engine cannot leave its thread, so each thread builds its own.
fn scan_part(control: &Control, path: &Path, part: u64) -> Result<Hasher, Error> {
    let builder = Engine::builder().control(control);
    let engine = builder.pool(RecentPool::new()?).build()?;
    let file = engine.open(path)?;
    let [start, end] = [part, part + 1].map(|part| file.blocks() * part / THREADS);
    let blocks = (start..end).map(|number| file.block(number));
    let mut crc = Hasher::new();
    for block in engine.stream(blocks, StreamOptions::new().full(true)) {
        crc.update(&block?);
    }
    Ok(crc)
}

fn main() -> Result<(), Error> {
    let path = env::args_os().nth(1).ok_or("usage: own_pool FILE")?;
    let control = Control::default();
    let parts = Vec::from_iter((0..THREADS).map(|part| {
        let (control, path) = (control.clone(), path.clone());
        thread::spawn(move || scan_part(&control, path.as_ref(), part))
    }));
    let mut crc = Hasher::new();
    for part in parts {
        crc.combine(&part.join().map_err(|_| "a thread panicked")??);
    }

    let counters = control.counters(Direction::Read);
    eprintln!("{} blocks in {} reads", counters.blocks, counters.ios);
    println!("{:08x}", crc.finalize());
    Ok(())
}
