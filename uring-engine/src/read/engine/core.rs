//! What an engine's streams share: the pool, the files, the method and the reads in flight.

use std::io::{self, IoSliceMut};

use rustix::{
    fs::{Advice, fadvise},
    io::{ReadWriteFlags, preadv2},
};

use super::{
    files::Files,
    pins::{Pins, Status},
    read::Read,
};
use crate::{
    Access, BlockId, Error, FileId, Slot,
    io::{fork::Origin, queue::Queue, tally::Started},
    tune::handover::{Balance, Handover, Place},
};

pub(crate) struct Core {
    pub(crate) pins: Pins,
    pub(crate) files: Files,
    pub(crate) queue: Queue<Read>,
    /// Moves on when the policy or the number of streams changes, and so a stream's limits may, and
    /// when `dropped` grows.
    pub(crate) epoch: u64,
    /// Files whose last `File` has gone since the latest call to a stream.
    pub(super) dropped: Vec<FileId>,
    pub(crate) balance: Balance,
    /// A late worker may still have a read, and its slots, that no stream waits for.
    pub(crate) has_abandoned: bool,
    origin: Origin,
    handover: Handover,
}

/// A read that a stream wants.
pub(crate) struct Wanted {
    pub(crate) first: BlockId,
    pub(crate) count: u32,
    pub(crate) access: Access,
    /// Verify it in the completion pool.
    pub(crate) pooled: bool,
    /// The stream's I/Os in flight and pins, without this read.
    pub(crate) in_flight: u32,
    pub(crate) pinned: u32,
    /// Those of its I/Os that count towards `async_depth`.
    pub(crate) unreaped: u32,
    /// Whether to hand it over, if that is decided.
    pub(crate) hand_over: Option<bool>,
}

impl Core {
    pub(super) fn new(pins: Pins, queue: Queue<Read>) -> Self {
        Self {
            pins,
            files: Files::default(),
            queue,
            epoch: 0,
            dropped: Vec::new(),
            balance: Balance::default(),
            has_abandoned: false,
            origin: Origin::here(),
            handover: Handover::default(),
        }
    }

    /// Picks up a changed policy.
    #[inline]
    pub(crate) fn refresh(&mut self) {
        if self.queue.refresh() {
            self.epoch += 1;
        }
    }

    /// If not, reads that are in flight never end, and the counts of pins may be wrong.
    #[inline]
    pub(crate) fn is_usable(&self) -> bool {
        !self.origin.is_forked() && !self.pins.pool_has_panicked()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.is_usable() {
            true => Ok(()),
            false if self.origin.is_forked() => Err(Error::Forked),
            false => Err(Error::PoolPanicked),
        }
    }

    /// Queues a read of blocks that exist and are not in the pool, and returns their pinned slots.
    /// There are fewer than wanted, or none, if the pool has no room. The file must have a
    /// descriptor.
    pub(crate) fn start(&mut self, wanted: &Wanted) -> &[Slot] {
        let (policy, has_workers) = (*self.queue.meter.policy(), self.queue.method.has_workers());
        let read = self.queue.next_job(|| Read::new(wanted.first));
        let count = wanted.count as usize;
        (self.pins).claim(wanted.first, count, wanted.access, &mut read.slots);
        if read.slots.is_empty() {
            return &[];
        }
        let file = self.files.begin_read(wanted.first.file);
        let (blocks, in_flight) = (read.slots.len() as u32, wanted.in_flight + 1);
        let direct = file.info.direct;
        let decide = || self.handover.decide(&policy, blocks, wanted.unreaped + 1);
        let handed_over = !direct && wanted.hand_over.unwrap_or_else(decide) && has_workers;
        read.begin(wanted.first, file, self.pins.block_size());
        read.hand_over = handed_over;
        read.pooled = wanted.pooled && file.info.verifier.is_some();
        self.queue.meter.record_io(Started {
            blocks,
            in_flight,
            distance: wanted.pinned + blocks,
            direct,
            handed_over,
            full: blocks == policy.combine,
        });
        &self
            .queue
            .start(&mut (&mut self.pins, &mut self.files))
            .slots
    }

    /// Places a read of `file`, with `ahead` others before it, under `async_share=auto`.
    pub(crate) fn place(&mut self, file: FileId, ahead: u32) -> Place {
        let is_buffered = self.files.get(file).is_some_and(|file| !file.info.direct);
        if !is_buffered || !self.overlaps() || !self.queue.method.has_workers() {
            return Place::Now;
        }
        let (backlog, instant) = (self.queue.in_flight() as u32, self.queue.instant_reads());
        self.balance.place(ahead, backlog, instant)
    }

    /// Whether the page cache has both ends of `count` blocks from `first`. It never waits.
    pub(crate) fn is_cached(&self, first: BlockId, count: u32) -> bool {
        let Some(file) = (self.files.get(first.file)).filter(|file| file.has_descriptor()) else {
            return false;
        };
        let block_size = self.pins.block_size() as u64;
        let end = file
            .size
            .min((first.number + u64::from(count)) * block_size);
        [first.number * block_size, end.saturating_sub(1)]
            .into_iter()
            .all(|offset| {
                let mut byte = [0];
                let into = &mut [IoSliceMut::new(&mut byte)];
                preadv2(file.descriptor(), into, offset, ReadWriteFlags::NOWAIT) == Ok(1)
            })
    }

    /// Asks the kernel to bring `count` blocks from `first` into the page cache.
    pub(crate) fn hint(&self, first: BlockId, count: u32) {
        if let Some(file) = (self.files.get(first.file)).filter(|file| file.has_descriptor()) {
            let block_size = self.pins.block_size() as u64;
            let length = (u64::from(count) * block_size).try_into().ok();
            // Without the hint, the read only takes longer.
            let _ = fadvise(
                file.descriptor(),
                first.number * block_size,
                length,
                Advice::WillNeed,
            );
        }
    }

    /// Gets back the slots that late workers hold. If that fails, they stay held.
    pub(crate) fn wait_for_abandoned(&mut self) {
        if std::mem::take(&mut self.has_abandoned) {
            let _ = self.wait_for_all();
        }
    }

    /// Blocks until every read is over.
    pub(crate) fn wait_for_all(&mut self) -> io::Result<()> {
        while self.queue.in_flight() > 0 {
            self.reap(true)?;
        }
        Ok(())
    }

    /// Submits the queued reads if there are enough, beside `in_flight`, to be worth a system call.
    #[inline]
    pub(crate) fn submit_batch(&mut self, in_flight: u32) {
        if self.queue.has_batch(in_flight) {
            // The requests stay queued, so whoever waits for one meets the same error.
            let _ = self.submit();
        }
    }

    #[inline]
    pub(crate) fn submit(&mut self) -> io::Result<()> {
        if !self.queue.has_queued() {
            return Ok(());
        }
        self.check().map_err(io::Error::other)?;
        self.queue.submit(&mut (&mut self.pins, &mut self.files))
    }

    /// Looks, without blocking, whether a slot's read is over.
    pub(crate) fn look(&mut self, slot: Slot) -> io::Result<bool> {
        if self.queue.has_submitted() {
            self.reap(false)?;
        }
        if self.pins.status(slot) == Status::Reading && self.queue.has_queued_inline() {
            self.submit()?;
        }
        Ok(self.pins.status(slot) != Status::Reading)
    }

    /// Blocks until a slot's read is over.
    pub(crate) fn wait(&mut self, slot: Slot) -> io::Result<()> {
        while self.pins.status(slot) == Status::Reading {
            self.reap(true)?;
        }
        Ok(())
    }

    /// Whether reads finish while nobody waits for them.
    pub(crate) fn overlaps(&self) -> bool {
        self.queue.method.overlaps()
    }

    /// Deals with the completions that are ready; with `wait`, at least one.
    pub(crate) fn reap(&mut self, wait: bool) -> io::Result<()> {
        self.check().map_err(io::Error::other)?;
        self.queue
            .reap(wait, &mut (&mut self.pins, &mut self.files))
    }

    /// Asserts that the counts of reads and of held slots agree with the things counted.
    #[cfg(test)]
    pub(crate) fn audit(&self) {
        let slots = Vec::from_iter(self.queue.jobs().map(|read| read.slots.len()));
        assert_eq!(slots.len(), self.queue.in_flight());
        self.pins.audit(slots.iter().sum());
    }
}
