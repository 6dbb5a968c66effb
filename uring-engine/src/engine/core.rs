//! What an engine's streams share: the pool, the files, the method and the reads in flight.

use std::{io, mem, rc::Rc, time::Instant};

use super::{
    files::Files,
    pins::{Pins, Status},
    read::Read,
};
use crate::{
    Access, BlockId, FileId, Slot,
    file::Descriptor,
    handover::Handover,
    meter::{Meter, SAMPLE_EVERY, Started},
    method::{Bell, Completion, Method, Workers},
    pool::AnyPool,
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
    /// Moves on when the policy or the number of streams changes, and so a stream's limits may.
    pub(crate) epoch: u64,
    pub(super) method: Box<dyn Method>,
    completion_pool: Workers,
    handover: Handover,
    /// Indexed by the token of a request.
    reads: Vec<Read>,
    vacant: Vec<usize>,
    /// How many reads are with the completion pool.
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
    pub(super) fn new(pool: AnyPool, mut method: Box<dyn Method>, meter: Meter) -> Self {
        method.set_workers(meter.policy().workers);
        Self {
            pins: Pins::new(pool),
            files: Files::default(),
            meter,
            epoch: 0,
            method,
            completion_pool: Workers::completion_pool(),
            handover: Handover::default(),
            reads: Vec::new(),
            vacant: Vec::new(),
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

    pub(super) fn open_file(&mut self, descriptor: Rc<Descriptor>, size: u64) -> Option<FileId> {
        self.files.insert(descriptor, size, &mut *self.method)
    }

    pub(crate) fn resize_file(&mut self, id: FileId, size: u64) {
        let earlier = mem::replace(&mut self.files.in_use(id).size, size);
        let block_size = self.pins.block_size() as u64;
        if earlier != size {
            let changed = earlier.min(size) / block_size..earlier.div_ceil(block_size);
            self.pins.invalidate(id, changed);
        }
    }

    pub(crate) fn close_file(&mut self, id: FileId) {
        self.resize_file(id, 0);
        self.files.close(id, &mut *self.method);
    }

    pub(super) fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        self.completion_pool.watch(bell)?;
        self.method.watch(bell)
    }

    /// Queues a read of blocks that exist and are not in the pool, and returns their pinned slots.
    /// There are fewer than wanted, or none, if the pool has no room.
    pub(crate) fn start(&mut self, wanted: &Wanted) -> &[Slot] {
        let token = self.vacant.pop().unwrap_or_else(|| {
            self.reads.push(Read::new(wanted.first));
            self.reads.len() - 1
        });
        let read = &mut self.reads[token];
        let count = wanted.count as usize;
        (self.pins).claim(wanted.first, count, wanted.access, &mut read.slots);
        if read.slots.is_empty() {
            self.vacant.push(token);
            return &[];
        }
        let file = self.files.retain(wanted.first.file);
        let (policy, direct) = (self.meter.policy(), file.descriptor.direct);
        let (blocks, in_flight) = (read.slots.len() as u32, wanted.in_flight + 1);
        read.begin(wanted.first, file, self.pins.block_size());
        read.hand_over = !direct && self.handover.decide(policy, blocks, in_flight);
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
        self.queued.pooled |= read.pooled && file.descriptor.verifier.is_some();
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
        self.instant = match self.vacant.len() == self.reads.len() {
            true => self.instant.saturating_add(inline),
            false => 0,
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
    fn reap(&mut self, wait: bool) -> io::Result<()> {
        let mut completions = mem::take(&mut self.completions);
        // Verifying ends soon, while the method may have nothing in flight: wait for that first.
        let reaped = if wait && self.verifying == 0 {
            self.dequeue();
            self.meter.wait(|| self.method.reap(true, &mut completions))
        } else {
            self.method.reap(false, &mut completions)
        };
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
        let (alignment, block_size) = (file.descriptor.alignment, self.pins.block_size());
        if read.advance(completion.result, alignment, block_size) {
            self.method.push(read.request(token, file, &self.pins));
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
        self.files.release(file, &mut *self.method);
        self.queued.sample.take_if(|sample| *sample == token);
        self.vacant.push(token);
    }

    /// Waits for every read. Returns false if the method broke, and some may still be in flight.
    pub(super) fn drain(&mut self) -> bool {
        while self.vacant.len() < self.reads.len() {
            if self.reap(true).is_err() {
                return false;
            }
        }
        true
    }
}
