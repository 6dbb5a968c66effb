//! What an engine's streams share: the pool, the files, the method and the reads in flight.

use std::io;

use super::{
    files::Files,
    pins::{Pins, Status},
    read::Read,
};
use crate::{
    Access, BlockId, Error, FileId, Slot,
    io::{fork::Origin, queue::Queue, tally::Started},
    tune::handover::Handover,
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
}

impl Core {
    pub(super) fn new(pins: Pins, queue: Queue<Read>) -> Self {
        Self {
            pins,
            files: Files::default(),
            queue,
            epoch: 0,
            dropped: Vec::new(),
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
        let handed_over =
            !direct && self.handover.decide(&policy, blocks, in_flight) && has_workers;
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
        self.reap(false)?;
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
    pub(super) fn reap(&mut self, wait: bool) -> io::Result<()> {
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
