//! The blocks between a stream's source and its consumer: first pending, then pinned.

mod arrival;
mod balance;

use std::{collections::VecDeque, path::PathBuf, ptr::NonNull};

use ringtune_model::{Complete, Policy};

use super::{Ahead, StreamOptions, distance::Distance};
use crate::{
    BlockId, Error, Slot,
    read::engine::{Core, Status, Wanted},
    tune::handover::Place,
};

/// A block that is ready, with the pin that the consumer takes over.
pub(super) type Pinned = (BlockId, Slot, NonNull<[u8]>);

#[derive(Clone, Copy)]
struct Entry {
    id: BlockId,
    slot: Slot,
    length: u32,
    kind: Kind,
    /// It has no slot yet, and is read when the consumer reaches it.
    deferred: bool,
    /// The blocks of the read that it leads, if `async_share=auto` gave that to a worker.
    with_worker: u8,
}

impl Entry {
    fn new(id: BlockId, slot: Slot, length: u64, kind: Kind) -> Self {
        Self {
            id,
            slot,
            length: length as u32,
            kind,
            deferred: false,
            with_worker: 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A hit, a later block of a read, or a block that another read is fetching.
    Follows,
    /// The first block of a read that this stream started.
    Leads,
    /// No read was possible, and there is no slot. The error is in `refusals`.
    Refused,
}

/// Consecutive blocks that are not pinned yet.
#[derive(Clone, Copy)]
struct Pending {
    first: BlockId,
    count: u32,
}

pub(super) struct Lookahead {
    options: StreamOptions,
    distance: Distance,
    epoch: u64,
    queue: VecDeque<Entry>,
    refusals: VecDeque<Error>,
    pending: Option<Pending>,
    /// A block that came from the source, but could not become pending yet.
    unget: Option<BlockId>,
    ios: u32,
    /// The first slots of the reads that count towards `async_depth`. As in PostgreSQL, a read counts
    /// until it is reaped, and all that are over are reaped when the consumer reaches one that counts.
    unreaped: VecDeque<Slot>,
    /// Stands in for `queue` while a deferred read is made.
    spare_queue: VecDeque<Entry>,
    /// The consumer has found the first block of the queue unfinished.
    waited: bool,
    /// The latest poll was pending, and the time since counts as waiting.
    polling: bool,
}

/// The pins that look-ahead leaves alone, so that every stream can have the block that it needs.
fn reserve(core: &Core) -> usize {
    (core.pins.capacity() / 8).max(2 * core.queue.meter.streams() - 1)
}

/// The policy that a stream follows, and the most blocks that it may pin.
fn limits(core: &Core, options: &StreamOptions) -> (Policy, u32) {
    let share = core.pins.capacity().saturating_sub(reserve(core)) / core.queue.meter.streams();
    let policy = options.adapt(core.queue.meter.policy());
    (
        policy,
        policy.pin_limit(core.pins.capacity()).min(share as u32),
    )
}

/// The bytes from a block to the end of its file, if there is such a block.
#[inline]
fn bytes_left(core: &Core, id: BlockId) -> Option<u64> {
    let offset = id.number.checked_mul(core.pins.block_size() as u64)?;
    let left = core.files.get(id.file)?.size.checked_sub(offset)?;
    (left > 0).then_some(left)
}

/// The error for a block whose file is open, or else the error that it is not.
#[cold]
fn error_in(core: &Core, id: BlockId, error: impl FnOnce(PathBuf, u64) -> Error) -> Error {
    match core.files.get(id.file) {
        Some(file) => error(file.info.path.clone(), id.number),
        None => Error::Closed { block: id.number },
    }
}

impl Lookahead {
    pub(super) fn open(core: &mut Core, options: StreamOptions) -> Self {
        core.release_dropped_files();
        core.queue.meter.open();
        core.epoch += 1;
        core.refresh();
        let (policy, share) = limits(core, &options);
        Self {
            distance: Distance::new(&policy, share, options.full),
            options,
            epoch: core.epoch,
            queue: VecDeque::new(),
            refusals: VecDeque::new(),
            pending: None,
            unget: None,
            ios: 0,
            unreaped: VecDeque::new(),
            spare_queue: VecDeque::new(),
            waited: false,
            polling: false,
        }
    }

    pub(super) fn close(&mut self, core: &mut Core) {
        self.clear(core);
        core.queue.meter.close();
        core.release_dropped_files();
        core.epoch += 1;
    }

    pub(super) fn reset(&mut self, core: &mut Core) {
        self.clear(core);
        core.queue.meter.resets.add(1);
        let (policy, share) = limits(core, &self.options);
        self.distance = Distance::new(&policy, share, self.options.full);
    }

    /// Waits for the reads in flight, and gives up everything that was ahead.
    pub(super) fn clear(&mut self, core: &mut Core) {
        self.end_poll(core);
        for entry in self.queue.drain(..) {
            if entry.kind != Kind::Refused && !entry.deferred && core.is_usable() {
                // If the wait fails, the slot stays held for as long as it is being read.
                let _ = core.wait(entry.slot);
                core.pins.unpin(entry.slot);
            }
        }
        core.wait_for_abandoned();
        self.refusals.clear();
        self.unreaped.clear();
        (self.pending, self.unget) = (None, None);
        (self.ios, self.waited) = (0, false);
    }

    fn end_poll(&mut self, core: &Core) {
        if std::mem::take(&mut self.polling) {
            core.queue.meter.end_wait();
        }
    }

    /// Picks up a change of policy, or of the stream's share of the pool. Returns whether the
    /// engine's epoch has moved on.
    #[inline]
    pub(super) fn refresh(&mut self, core: &mut Core) -> bool {
        core.refresh();
        let moved = self.epoch != core.epoch;
        if moved {
            self.follow_limits(core);
        }
        moved
    }

    #[cold]
    fn follow_limits(&mut self, core: &Core) {
        self.epoch = core.epoch;
        let (policy, share) = limits(core, &self.options);
        self.distance.set_limits(&policy, share);
    }

    #[inline]
    pub(super) fn pinned(&self) -> u32 {
        self.queue.len() as u32
    }

    #[inline]
    pub(super) fn ios(&self) -> u32 {
        self.ios
    }

    #[inline]
    fn pending(&self) -> u32 {
        self.pending.map_or(0, |pending| pending.count)
    }

    #[inline]
    pub(super) fn ahead(&self) -> Ahead {
        Ahead {
            distance: self.pinned(),
            ios_in_flight: self.ios,
            extends: self
                .pending
                .map(|pending| pending.first.plus(pending.count.into())),
        }
    }

    /// Whether nothing is ahead, and the latest blocks were hits.
    #[inline]
    pub(super) fn at_rest(&self) -> bool {
        self.queue.is_empty()
            && self.pending.is_none()
            && self.unget.is_none()
            && self.distance.at_rest()
    }

    /// The fast path of a stream at rest: pins a block that is ready, or else makes it pending.
    #[inline(always)]
    pub(super) fn hit(&mut self, core: &mut Core, id: BlockId) -> Option<Pinned> {
        if let Some(left) = bytes_left(core, id)
            && let Some(slot) = core.pins.find(id, self.options.access)
        {
            if core.pins.status(slot) != Status::Reading {
                let length = left.min(core.pins.block_size() as u64);
                core.queue.meter.hits.add(1);
                core.queue.meter.blocks.add(1);
                core.queue.meter.bytes.add(length);
                return Some((id, slot, core.pins.bytes(slot, length as usize)));
            }
            core.pins.unpin(slot);
        }
        self.distance.on_miss();
        self.pending = Some(Pending {
            first: id,
            count: 1,
        });
        None
    }

    #[inline]
    fn can_start(&self) -> bool {
        self.ios < self.distance.policy.depth
    }

    /// Whether there is room for another block.
    #[inline]
    pub(super) fn wants_more(&self) -> bool {
        self.can_start() && self.distance.wants_more(self.pinned(), self.pending())
    }

    /// Whether the pending read is as large as it should get.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.pending() >= self.distance.combine
    }

    #[inline]
    pub(super) fn take_unget(&mut self) -> Option<BlockId> {
        self.unget.take()
    }

    /// Adds a block to the pending read. Returns false if it is not the next one along.
    #[inline]
    pub(super) fn extend(&mut self, id: BlockId) -> bool {
        let pending = self.pending.get_or_insert(Pending {
            first: id,
            count: 0,
        });
        let adjacent = pending.first.plus(pending.count.into()) == id;
        pending.count += u32::from(adjacent);
        adjacent
    }

    /// Forces the pending read out, to begin another with `id`. If it cannot all start, this
    /// pushes `id` back and returns false.
    pub(super) fn switch_to(&mut self, core: &mut Core, id: BlockId) -> bool {
        self.flush(core);
        if self.pending.is_none() {
            return self.extend(id);
        }
        self.unget = Some(id);
        core.queue.meter.ungets.add(1);
        false
    }

    /// Starts as much of the pending read as the limits allow.
    pub(super) fn flush(&mut self, core: &mut Core) {
        while self.start(core) {}
    }

    /// Pins the pending read's first block, and as many more as one read can fetch with it.
    /// Returns false if there is nothing pending, or a limit forbids it.
    pub(super) fn start(&mut self, core: &mut Core) -> bool {
        let Some(Pending { first, count }) = self.pending.filter(|_| self.can_start()) else {
            return false;
        };
        if self.distance.policy.async_balanced && self.ios > 0 && core.queue.in_flight() > 0 {
            // Unreaped, finished reads would pass for a backlog. An error awaits whoever waits.
            let _ = core.reap(false);
        }
        let Some(left) = bytes_left(core, first) else {
            let block_size = core.pins.block_size() as u64;
            let size = core.files.get(first.file).map_or(0, |file| file.size);
            let blocks = size.div_ceil(block_size);
            let error = |path, block| Error::PastEnd {
                path,
                block,
                blocks,
            };
            self.refuse(first, error_in(core, first, error));
            return true;
        };
        let shift = core.pins.block_size().trailing_zeros();
        let most = count.min(self.distance.combine);
        let mut most = (((left - 1) >> shift) + 1).min(most.into()) as u32;
        let spare = (core.pins.capacity() - core.pins.held()).saturating_sub(reserve(core)) as u32;
        if spare < most {
            self.distance.cut(self.pinned() + spare);
            if !self.queue.is_empty() {
                return false;
            }
            core.wait_for_abandoned();
            most = spare.max(1);
        }

        // A block that the pool has ends the read.
        let mut found = None;
        let misses = (0..most)
            .take_while(|&index| {
                found = core
                    .pins
                    .find(first.plus(index.into()), self.options.access);
                found.is_none()
            })
            .count() as u32;
        let closed = |core: &Core| {
            core.files
                .get(first.file)
                .is_some_and(|file| !file.has_descriptor())
        };
        if misses > 0 && closed(core) {
            found.into_iter().for_each(|slot| core.pins.unpin(slot));
            return self.reopen(core, first);
        }
        let started = match misses {
            0 => 0,
            _ => self.read(core, first, misses, left),
        };
        if let Some(slot) = found {
            if started < misses {
                core.pins.unpin(slot);
            } else {
                let left = left - (u64::from(misses) << shift);
                self.follow(core, first.plus(misses.into()), slot, left);
                core.queue.meter.forwarded.add(u64::from(misses > 0));
            }
        }
        if misses > 0 && started == 0 {
            if !self.queue.is_empty() {
                return false;
            }
            let slots = core.pins.capacity();
            let error = |path, block| Error::PoolFull { path, block, slots };
            self.refuse(first, error_in(core, first, error));
        }
        true
    }

    /// Gets the first pending block's file a descriptor, or else refuses the block. Returns false
    /// if that is to wait until the reads in flight have given theirs up.
    #[cold]
    fn reopen(&mut self, core: &mut Core, first: BlockId) -> bool {
        if !core.make_room_for_file() && !self.queue.is_empty() {
            return false;
        }
        if let Err(error) = core.reopen_file(first.file) {
            let error = |path, block| Error::Read { path, block, error };
            self.refuse(first, error_in(core, first, error));
        }
        true
    }

    /// Starts a read of up to `count` pending blocks, and returns how many it has.
    fn read(&mut self, core: &mut Core, first: BlockId, count: u32, left: u64) -> u32 {
        let block_size = core.pins.block_size() as u64;
        self.distance.on_miss();
        let place = self.place(core, first, count);
        if place == Some(Place::Later) {
            return self.defer(first, count);
        }
        let slots = core.start(&Wanted {
            first,
            count,
            access: self.options.access,
            pooled: self.distance.policy.complete == Complete::Pool,
            in_flight: self.ios,
            pinned: self.pinned(),
            unreaped: self.unreaped.len() as u32,
            hand_over: place.map(|place| place == Place::Worker),
        });
        let lead = self.queue.len();
        self.queue.extend((0..).zip(slots).map(|(index, &slot)| {
            let length = block_size.min(left - index * block_size);
            Entry::new(first.plus(index), slot, length, Kind::Follows)
        }));
        if let Some(lead) = self.queue.get_mut(lead) {
            lead.kind = Kind::Leads;
            match place {
                Some(Place::Worker) => lead.with_worker = slots.len() as u8,
                None if self.distance.policy.async_depth > Some(1) => {
                    self.unreaped.push_back(lead.slot);
                }
                _ => {}
            }
        }
        self.ios += u32::from(!slots.is_empty());
        self.consume_pending(slots.len() as u32);
        slots.len() as u32
    }

    /// Queues the first pending block, which was found in the pool.
    fn follow(&mut self, core: &Core, id: BlockId, slot: Slot, left: u64) {
        if core.pins.status(slot) == Status::Reading {
            core.queue.meter.joined.add(1);
        } else {
            core.queue.meter.hits.add(1);
            self.distance.on_hit(self.ios);
        }
        let length = left.min(core.pins.block_size() as u64);
        (self.queue).push_back(Entry::new(id, slot, length, Kind::Follows));
        self.consume_pending(1);
    }

    /// Queues an error in the place of the first pending block.
    fn refuse(&mut self, id: BlockId, error: Error) {
        (self.queue).push_back(Entry::new(id, Slot(0), 0, Kind::Refused));
        self.refusals.push_back(error);
        self.consume_pending(1);
    }

    fn consume_pending(&mut self, count: u32) {
        self.pending = self.pending.filter(|pending| pending.count > count);
        if let Some(pending) = &mut self.pending {
            pending.first = pending.first.plus(count.into());
            pending.count -= count;
        }
    }

    /// Counts a stall if the queue, which was empty, now begins with a read.
    #[inline]
    pub(super) fn note_stall(&self, core: &Core) {
        let stalled = self
            .queue
            .front()
            .is_some_and(|entry| entry.kind == Kind::Leads);
        core.queue.meter.stalls.add(stalled.into());
    }
}
