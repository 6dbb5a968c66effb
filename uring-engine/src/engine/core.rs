//! What an engine's streams share: the pool, the files, the method and the reads in flight.

use std::{io, mem, time::Instant};

use super::{
    files::Files,
    pins::{Pins, Status},
    read::Read,
};
use crate::{
    Access, BlockId, Error, FileId, Slot,
    fork::Origin,
    handover::Handover,
    meter::{Meter, SAMPLE_EVERY, Started},
    method::{Bell, Completion, Method, Workers},
};

/// Queued reads are submitted once they are this large a part of a stream's I/Os in flight.
const BATCH_DIVISOR: u32 = 4;
/// Or once they are this large, when a system call costs little beside them.
const BATCH_BYTES: usize = 256 << 10;
/// Reads that will be over at once wait until one is needed, or until they are this large. A copy
/// empties the processor's caches, so the fewer turns the kernel and the engine take, the better.
const INSTANT_BATCH_BYTES: usize = 4 << 20;
/// Reads are expected to be over at once when this many in a row have been.
const INSTANT_STREAK: u32 = 64;

pub(crate) struct Core {
    pub(crate) pins: Pins,
    pub(crate) files: Files,
    pub(crate) meter: Meter,
    /// Moves on when the policy or the number of streams changes, and so a stream's limits may, and
    /// when `dropped` grows.
    pub(crate) epoch: u64,
    /// Files whose last `File` has gone since the latest call to a stream.
    pub(super) dropped: Vec<FileId>,
    origin: Origin,
    pub(super) method: Box<dyn Method>,
    completion_pool: Workers,
    handover: Handover,
    /// Indexed by the token of a request.
    reads: Vec<Read>,
    vacant: Vec<usize>,
    /// How many reads are with the method, and how many with the completion pool.
    reading: usize,
    verifying: usize,
    queued: Queued,
    /// How many reads in a row were over at once, as inline reads from the page cache are.
    instant: u32,
    /// Counts reads, to pick the sample.
    turn: u32,
    completions: Vec<Completion>,
}

/// The requests that have been pushed since the last submission.
#[derive(Default)]
struct Queued {
    count: u32,
    bytes: usize,
    /// How many of them may finish as they are submitted.
    inline: u32,
    /// One of them is to be verified in the completion pool.
    pooled: bool,
    /// The one whose latency is to be measured.
    sample: Option<usize>,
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
    pub(super) fn new(pins: Pins, mut method: Box<dyn Method>, meter: Meter) -> Self {
        method.set_workers(meter.policy().workers);
        Self {
            pins,
            files: Files::default(),
            meter,
            epoch: 0,
            dropped: Vec::new(),
            origin: Origin::here(),
            method,
            completion_pool: Workers::completion_pool(),
            handover: Handover::default(),
            reads: Vec::new(),
            vacant: Vec::new(),
            reading: 0,
            verifying: 0,
            queued: Queued::default(),
            instant: 0,
            turn: 0,
            completions: Vec::new(),
        }
    }

    /// Picks up a changed policy.
    #[inline]
    pub(crate) fn refresh(&mut self) {
        if self.meter.refresh() {
            self.follow_policy();
        }
    }

    #[cold]
    fn follow_policy(&mut self) {
        self.method.set_workers(self.meter.policy().workers);
        self.epoch += 1;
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

    pub(super) fn in_flight(&self) -> usize {
        self.reading + self.verifying
    }

    pub(super) fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        self.completion_pool.watch(bell)?;
        self.method.watch(bell)
    }

    /// Queues a read of blocks that exist and are not in the pool, and returns their pinned slots.
    /// There are fewer than wanted, or none, if the pool has no room. The file must have a
    /// descriptor.
    pub(crate) fn start(&mut self, wanted: &Wanted) -> &[Slot] {
        if self.vacant.is_empty() {
            self.vacant.push(self.reads.len());
            self.reads.push(Read::new(wanted.first));
        }
        let token = self.vacant[self.vacant.len() - 1];
        let read = &mut self.reads[token];
        let count = wanted.count as usize;
        (self.pins).claim(wanted.first, count, wanted.access, &mut read.slots);
        if read.slots.is_empty() {
            return &[];
        }
        self.vacant.pop();
        self.reading += 1;
        let file = self.files.begin_read(wanted.first.file);
        let (policy, direct) = (self.meter.policy(), file.info.direct);
        let (blocks, in_flight) = (read.slots.len() as u32, wanted.in_flight + 1);
        read.begin(wanted.first, file, self.pins.block_size());
        read.hand_over =
            !direct && self.handover.decide(policy, blocks, in_flight) && self.method.has_workers();
        read.pooled = wanted.pooled;
        self.meter.record_io(Started {
            blocks,
            in_flight,
            distance: wanted.pinned + blocks,
            direct,
            handed_over: read.hand_over,
            full: blocks == policy.combine,
        });
        self.method.push(read.request(token, file, &self.pins));
        self.queued.count += 1;
        self.queued.bytes += read.length();
        self.queued.inline += u32::from(!direct && !read.hand_over);
        self.queued.pooled |= read.pooled && file.info.verifier.is_some();
        if self.turn == 0 {
            self.queued.sample.get_or_insert(token);
        }
        self.turn = (self.turn + 1) % SAMPLE_EVERY;
        &read.slots
    }

    /// Submits the queued reads if there are enough to be worth a system call.
    ///
    /// The rest of `in_flight` keeps the device busy meanwhile, and any wait submits everything.
    #[inline]
    pub(crate) fn submit_batch(&mut self, in_flight: u32) {
        let Queued {
            count,
            bytes,
            inline,
            pooled,
            ..
        } = self.queued;
        let due = match self.instant >= INSTANT_STREAK && inline == count && !pooled {
            true => bytes >= INSTANT_BATCH_BYTES,
            false => count * BATCH_DIVISOR >= in_flight || bytes >= BATCH_BYTES,
        };
        if due {
            // The requests stay queued, so whoever waits for one meets the same error.
            let _ = self.submit();
        }
    }

    #[inline]
    pub(crate) fn submit(&mut self) -> io::Result<()> {
        if self.queued.count == 0 {
            return Ok(());
        }
        let inline = self.queued.inline;
        self.dequeue();
        self.meter.submit(|| self.method.submit())?;
        // An inline read may be over now. Left unreaped, it would look as slow as the consumer, and
        // its verification would not start until the consumer needed it.
        self.reap(false)?;
        self.instant = match self.in_flight() {
            0 => self.instant.saturating_add(inline),
            _ => 0,
        };
        Ok(())
    }

    /// Notes that the queued reads are about to be submitted.
    fn dequeue(&mut self) {
        if let Some(token) = mem::take(&mut self.queued).sample {
            self.reads[token].submitted = Some(Instant::now());
        }
    }

    /// Looks, without blocking, whether a slot's read is over.
    pub(crate) fn look(&mut self, slot: Slot) -> io::Result<bool> {
        self.reap(false)?;
        if self.pins.status(slot) == Status::Reading && self.queued.inline > 0 {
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
        self.method.overlaps()
    }

    /// Deals with the completions that are ready; with `wait`, at least one.
    pub(super) fn reap(&mut self, wait: bool) -> io::Result<()> {
        self.check().map_err(io::Error::other)?;
        debug_assert_eq!(self.in_flight(), self.reads.len() - self.vacant.len());
        assert!(!wait || self.in_flight() > 0, "this wait would never end");
        let mut completions = mem::take(&mut self.completions);
        // Verifying ends soon, while the method may have nothing in flight: wait for that first.
        let reaped = if wait && self.verifying == 0 {
            self.dequeue();
            self.meter.wait(|| self.method.reap(true, &mut completions))
        } else {
            self.method.reap(false, &mut completions)
        };
        self.reading -= completions.len();
        let reissues = completions
            .drain(..)
            .filter(|&done| self.arrive(done))
            .count();
        if self.verifying > 0 {
            self.completion_pool.submit()?;
        }
        self.completions = completions;
        if reissues > 0 {
            self.meter.reissued.add(reissues as u64);
            self.meter.submit(|| self.method.submit())?;
        }
        reaped?;
        match self.verifying {
            0 => Ok(()),
            _ => self.reap_verified(wait),
        }
    }

    fn reap_verified(&mut self, wait: bool) -> io::Result<()> {
        if wait && self.queued.count > 0 {
            self.dequeue();
            self.meter.submit(|| self.method.submit())?;
        }
        let mut completions = mem::take(&mut self.completions);
        let mut reap = || self.completion_pool.reap(wait, &mut completions);
        match wait {
            true => self.meter.wait(reap)?,
            false => reap()?,
        }
        self.verifying -= completions.len();
        for completion in completions.drain(..) {
            self.finish(completion.token as usize, completion.verified);
        }
        self.completions = completions;
        Ok(())
    }

    /// Takes in a completion from the method. Returns whether its read was queued again.
    fn arrive(&mut self, completion: Completion) -> bool {
        let token = completion.token as usize;
        let read = &mut self.reads[token];
        let file = self.files.in_use(read.first.file);
        let (alignment, block_size) = (file.info.alignment, self.pins.block_size());
        if read.advance(completion.result, alignment, block_size) {
            self.method.push(read.request(token, file, &self.pins));
            self.reading += 1;
            return true;
        }
        if let Some(submitted) = read.submitted.take() {
            let latency = submitted.elapsed();
            self.meter.latency_ns.record(latency.as_nanos() as u64);
        }
        if !completion.verified
            && let Some(request) = read.verification(token, file, &self.pins)
        {
            self.completion_pool.push(request);
            self.verifying += 1;
            self.meter.pooled_ios.add(1);
        } else {
            self.finish(token, completion.verified);
        }
        false
    }

    fn finish(&mut self, token: usize, verified: bool) {
        let read = &mut self.reads[token];
        let file = read.first.file;
        read.finish(verified, self.files.in_use(file), &mut self.pins);
        self.files.end_read(file, &mut *self.method);
        self.queued.sample.take_if(|sample| *sample == token);
        self.vacant.push(token);
    }

    /// Waits until nothing writes to the pool, and calls it no more. Returns false if the method
    /// broke, and some reads may still be in flight.
    pub(super) fn drain(&mut self) -> bool {
        let mut drain = |method: &mut dyn Method, count: usize| {
            self.completions.clear();
            while self.completions.len() < count {
                method.reap(true, &mut self.completions)?;
            }
            io::Result::Ok(())
        };
        drain(&mut *self.method, self.reading).is_ok()
            && drain(&mut self.completion_pool, self.verifying).is_ok()
    }

    /// Asserts that the counts of reads and of held slots agree with the things counted.
    #[cfg(test)]
    pub(crate) fn audit(&self) {
        let tokens = (0..self.reads.len()).filter(|token| !self.vacant.contains(token));
        let slots = Vec::from_iter(tokens.map(|token| self.reads[token].slots.len()));
        assert_eq!(slots.len(), self.in_flight());
        self.pins.audit(slots.iter().sum());
    }
}
