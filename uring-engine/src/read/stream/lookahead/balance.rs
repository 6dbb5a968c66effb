//! `async_share=auto`: workers copy the reads that they can finish in time. The consumer makes the
//! others as it reaches them, and those for which a worker turns out to be late.

use std::mem;

use super::{Entry, Kind, Lookahead, Pending};
use crate::{
    BlockId, Slot,
    read::engine::{Core, Status},
    tune::handover::Place,
};

impl Lookahead {
    /// Who is to read `count` blocks from `first`, unless a fixed share decides.
    #[inline]
    pub(super) fn place(&self, core: &mut Core, first: BlockId, count: u32) -> Option<Place> {
        let policy = &self.distance.policy;
        let place = || match !self.queue.is_empty() && policy.eligible(count, self.ios + 1) {
            true => core.place(first.file, self.ios),
            false => Place::Now,
        };
        policy.async_balanced.then(place)
    }

    /// Queues `count` pending blocks without reading them, and returns that count.
    pub(super) fn defer(&mut self, first: BlockId, count: u32) -> u32 {
        self.queue.extend((0..count).map(|index| Entry {
            deferred: true,
            kind: if index == 0 {
                Kind::Leads
            } else {
                Kind::Follows
            },
            ..Entry::new(first.plus(index.into()), Slot(0), 0, Kind::Follows)
        }));
        self.ios += 1;
        self.consume_pending(count);
        count
    }

    /// Makes the first read of the queue, if it was deferred or its worker is late.
    pub(super) fn copy_front(&mut self, core: &mut Core) {
        let Entry { id, slot, .. } = self.queue[0];
        let blocks = u32::from(mem::take(&mut self.queue[0].with_worker));
        if blocks > 0 {
            // An error is met again by the wait that follows.
            if core.pins.status(slot) != Status::Reading || core.look(slot).unwrap_or(true) {
                return;
            }
            if !core.is_cached(id, blocks) {
                return self.turn_to_device(core);
            }
            self.take_over(core, id, blocks);
        }
        self.read_front(core);
        let Entry { slot, kind, .. } = self.queue[0];
        let is_reading = kind != Kind::Refused && core.pins.status(slot) == Status::Reading;
        if is_reading && !core.look(slot).unwrap_or(true) {
            self.turn_to_device(core);
        }
    }

    /// Leaves the first read's slots to its worker, which holds them until it is done.
    fn take_over(&mut self, core: &mut Core, first: BlockId, blocks: u32) {
        (core.pins).invalidate(first.file, first.number..first.number + u64::from(blocks));
        for entry in self.queue.range_mut(..blocks as usize) {
            core.pins.unpin(entry.slot);
            entry.deferred = true;
        }
        core.has_abandoned = true;
        core.balance.on_late(self.distance.policy.depth);
        core.queue.meter.taken_over.add(1);
    }

    /// How many deferred blocks from `start` in the queue belong to one read.
    fn deferred_run(&self, start: usize) -> u32 {
        let first = self.queue[start].id;
        let continues = |&(index, entry): &(u64, &Entry)| {
            entry.deferred && entry.kind == Kind::Follows && entry.id == first.plus(index)
        };
        let rest = (1..).zip(self.queue.range(start + 1..));
        1 + rest.take_while(continues).count() as u32
    }

    /// Starts the deferred blocks at the front, as a stream with nothing ahead would.
    fn read_front(&mut self, core: &mut Core) {
        let Entry { id, kind, .. } = self.queue[0];
        let has_descriptor = (core.files.get(id.file)).is_none_or(|file| file.has_descriptor());
        if core.pins.held() == core.pins.capacity() || !has_descriptor {
            self.make_room(core);
        }
        let front = Pending {
            first: id,
            count: self.deferred_run(0),
        };
        let (pending, ios) = (self.pending.replace(front), mem::take(&mut self.ios));
        let (counted, refused) = (self.unreaped.len(), self.refusals.len());
        mem::swap(&mut self.queue, &mut self.spare_queue);
        self.start(core);
        mem::swap(&mut self.queue, &mut self.spare_queue);
        self.unreaped.truncate(counted);
        let fresh = self.refusals.len() - refused;
        self.refusals.rotate_right(fresh);
        (self.pending, self.ios) = (pending, ios);
        for (entry, started) in self.queue.iter_mut().zip(self.spare_queue.drain(..)) {
            *entry = started;
        }
        match self.queue[0].kind {
            Kind::Refused => self.ios -= u32::from(kind == Kind::Leads),
            _ => self.queue[0].kind = kind,
        }
    }

    /// Frees the descriptors that later reads use and, if the pool is full, their slots.
    #[cold]
    fn make_room(&mut self, core: &mut Core) {
        if core.wait_for_all().is_err() || core.pins.held() < core.pins.capacity() {
            return;
        }
        self.unreaped.clear();
        for entry in &mut self.queue {
            if entry.kind != Kind::Refused && !mem::replace(&mut entry.deferred, true) {
                core.pins.unpin(entry.slot);
                entry.with_worker = 0;
            }
        }
    }

    /// Has the kernel fetch the deferred blocks together, or each would wait for the device in turn.
    #[cold]
    fn turn_to_device(&mut self, core: &mut Core) {
        core.balance.on_device();
        let mut index = 0;
        while let Some(entry) = self.queue.get(index) {
            let count = if entry.deferred {
                self.deferred_run(index)
            } else {
                0
            };
            if count > 0 {
                core.hint(entry.id, count);
            }
            index += count.max(1) as usize;
        }
    }
}
