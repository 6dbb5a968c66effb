//! The completion queue: gives jobs to the method in batches, reissues what is left of them, and
//! places their verification.

use std::{io, mem, time::Instant};

use rustix::io::Errno;

use super::{
    meter::{Meter, SAMPLE_EVERY},
    method::{Bell, Completion, Method, MethodKind, Op, Opened, Request, Workers},
};

/// Queued requests are submitted once they are this large a part of the I/Os in flight.
const BATCH_DIVISOR: u32 = 4;
/// Or once they are this large, when a system call costs little beside them.
const BATCH_BYTES: usize = 256 << 10;
/// Reads that will be over at once wait until one is needed, or until they are this large. A copy
/// empties the processor's caches, so the fewer turns the kernel and the engine take, the better.
const INSTANT_BATCH_BYTES: usize = 4 << 20;
/// Reads are expected to be over at once when this many in a row have been.
const INSTANT_STREAK: u32 = 64;

/// An I/O from its first request to its outcome. The next job uses the same value again.
///
/// While one of its requests is in flight, a job may move, but is neither called nor dropped.
pub(crate) trait Job {
    /// What the jobs of one queue share.
    type Context<'a>;

    /// The request for what is left.
    fn request(&mut self, token: usize, context: &mut Self::Context<'_>) -> Request;

    /// Takes in that request's result. Returns whether another is needed.
    fn advance(&mut self, result: Result<usize, Errno>, context: &mut Self::Context<'_>) -> bool;

    /// Whether it is to be verified in the completion pool.
    fn is_pooled(&self) -> bool {
        false
    }

    /// The request that does so, unless there is nothing left to verify.
    fn verification(&mut self, _token: usize, _: &mut Self::Context<'_>) -> Option<Request> {
        None
    }

    /// Ends the job, and verifies it unless it is `verified` already.
    fn finish(&mut self, verified: bool, context: &mut Self::Context<'_>, method: &mut dyn Method);
}

struct Entry<J> {
    job: J,
    /// When it was submitted, if it is in the sample.
    submitted: Option<Instant>,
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

pub(crate) struct Queue<J> {
    pub(crate) meter: Meter,
    pub(crate) method: Box<dyn Method>,
    pub(crate) kind: MethodKind,
    pub(crate) notes: Vec<String>,
    completion_pool: Workers,
    /// Indexed by the token of a request.
    entries: Vec<Entry<J>>,
    vacant: Vec<usize>,
    /// How many jobs are with the method, and how many with the completion pool.
    running: usize,
    verifying: usize,
    queued: Queued,
    /// How many reads in a row were over at once, as inline reads from the page cache are.
    instant: u32,
    /// Counts jobs, to pick the sample.
    turn: u32,
    completions: Vec<Completion>,
}

impl<J> Queue<J> {
    pub(super) fn new(mut opened: Opened, meter: Meter) -> Self {
        opened.method.set_workers(meter.policy().workers);
        Self {
            meter,
            method: opened.method,
            kind: opened.kind,
            notes: opened.notes,
            completion_pool: Workers::completion_pool(),
            entries: Vec::new(),
            vacant: Vec::new(),
            running: 0,
            verifying: 0,
            queued: Queued::default(),
            instant: 0,
            turn: 0,
            completions: Vec::new(),
        }
    }

    /// Picks up a changed policy, and says whether there was one.
    #[inline]
    pub(crate) fn refresh(&mut self) -> bool {
        let changed = self.meter.refresh();
        if changed {
            self.method.set_workers(self.meter.policy().workers);
        }
        changed
    }

    /// What the host has refused so far, and what is done instead.
    pub(crate) fn all_notes(&self) -> Vec<String> {
        Vec::from_iter(
            self.notes
                .iter()
                .cloned()
                .chain(self.method.lacked_workers().then(|| {
                    "did some I/O inline, since no kernel worker was to be had; \
             the limit on tasks (ulimit -u, pids.max) may be too low"
                        .to_owned()
                })),
        )
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.running + self.verifying
    }

    /// How many reads in a row were over at once.
    pub(crate) fn instant_reads(&self) -> u32 {
        self.instant
    }

    pub(crate) fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        self.completion_pool.watch(bell)?;
        self.method.watch(bell)
    }

    #[inline]
    pub(crate) fn has_queued(&self) -> bool {
        self.queued.count > 0
    }

    /// Whether any job in flight is more than queued, and so may be over.
    #[inline]
    pub(crate) fn has_submitted(&self) -> bool {
        self.in_flight() > self.queued.count as usize
    }

    /// Whether a queued request may finish as it is submitted.
    pub(crate) fn has_queued_inline(&self) -> bool {
        self.queued.inline > 0
    }

    /// Whether enough requests are queued to be worth a system call.
    ///
    /// The rest of `in_flight` keeps the device busy meanwhile, and any wait submits everything.
    #[inline]
    pub(crate) fn has_batch(&self, in_flight: u32) -> bool {
        let queued = &self.queued;
        match self.instant >= INSTANT_STREAK && queued.inline == queued.count && !queued.pooled {
            true => queued.bytes >= INSTANT_BATCH_BYTES,
            false => queued.count * BATCH_DIVISOR >= in_flight || queued.bytes >= BATCH_BYTES,
        }
    }

    /// The job that the next `start` starts, as its last use left it, or else as `new` makes it.
    #[inline]
    pub(crate) fn next_job(&mut self, new: impl FnOnce() -> J) -> &mut J {
        if self.vacant.is_empty() {
            self.vacant.push(self.entries.len());
            let (job, submitted) = (new(), None);
            self.entries.push(Entry { job, submitted });
        }
        &mut self.entries[self.vacant[self.vacant.len() - 1]].job
    }

    /// Waits for every request, and abandons the jobs. Returns false if the method broke, and some
    /// requests may still be in flight.
    pub(crate) fn drain(&mut self) -> bool {
        let mut drain = |method: &mut dyn Method, count: &mut usize| {
            while *count > 0 {
                self.completions.clear();
                method.reap(true, &mut self.completions)?;
                *count -= self.completions.len();
            }
            io::Result::Ok(())
        };
        drain(&mut *self.method, &mut self.running).is_ok()
            && drain(&mut self.completion_pool, &mut self.verifying).is_ok()
    }

    /// The jobs in flight.
    #[cfg(test)]
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &J> {
        let tokens = (0..self.entries.len()).filter(|token| !self.vacant.contains(token));
        tokens.map(|token| &self.entries[token].job)
    }
}

impl<J: Job> Queue<J> {
    /// Queues the job that `next_job` gave.
    #[inline]
    pub(crate) fn start(&mut self, context: &mut J::Context<'_>) -> &J {
        let token = self.vacant.pop().expect("`next_job` made room");
        let job = &mut self.entries[token].job;
        let request = job.request(token, context);
        let buffered_read = matches!(request.op(), Op::Read(read) if !read.direct);
        self.queued.count += 1;
        self.queued.bytes += request.bytes();
        self.queued.inline += u32::from(buffered_read && !request.hand_over);
        self.queued.pooled |= job.is_pooled();
        if self.turn == 0 && !matches!(request.op(), Op::Sync { .. }) {
            self.queued.sample.get_or_insert(token);
        }
        self.turn = (self.turn + 1) % SAMPLE_EVERY;
        self.running += 1;
        self.method.push(request);
        job
    }

    /// Submits what is queued, and deals with the completions that are ready.
    pub(crate) fn submit(&mut self, context: &mut J::Context<'_>) -> io::Result<()> {
        let inline = self.queued.inline;
        self.submit_queued()?;
        // An inline read may be over now. Left unreaped, it would look as slow as the consumer, and
        // its verification would not start until the consumer needed it.
        self.reap(false, context)?;
        self.instant = match self.in_flight() {
            0 => self.instant.saturating_add(inline),
            _ => 0,
        };
        Ok(())
    }

    fn submit_queued(&mut self) -> io::Result<()> {
        if !self.has_queued() {
            return Ok(());
        }
        self.dequeue();
        self.meter.submit(|| self.method.submit())
    }

    /// Notes that the queued requests are about to be submitted.
    fn dequeue(&mut self) {
        if let Some(token) = mem::take(&mut self.queued).sample {
            self.entries[token].submitted = Some(Instant::now());
        }
    }

    /// Deals with the completions that are ready. With `wait` it submits, and there is at least one.
    pub(crate) fn reap(&mut self, wait: bool, context: &mut J::Context<'_>) -> io::Result<()> {
        debug_assert_eq!(self.in_flight(), self.entries.len() - self.vacant.len());
        assert!(!wait || self.in_flight() > 0, "this wait would never end");
        let mut completions = mem::take(&mut self.completions);
        // Verifying ends soon, while the method may have nothing in flight: wait for that first.
        let reaped = if wait && self.verifying == 0 {
            self.dequeue();
            self.meter.wait(|| self.method.reap(true, &mut completions))
        } else {
            self.method.reap(false, &mut completions)
        };
        self.running -= completions.len();
        let reissues = completions.drain(..);
        let reissues = reissues.filter(|&done| self.arrive(done, context)).count();
        self.completions = completions;
        if self.verifying > 0 {
            self.completion_pool.submit()?;
        }
        if reissues > 0 {
            self.meter.reissued.add(reissues as u64);
            self.meter.submit(|| self.method.submit())?;
        }
        reaped?;
        match self.verifying {
            0 => Ok(()),
            _ => self.reap_verified(wait, context),
        }
    }

    fn reap_verified(&mut self, wait: bool, context: &mut J::Context<'_>) -> io::Result<()> {
        if wait {
            self.submit_queued()?;
        }
        let mut completions = mem::take(&mut self.completions);
        let mut reap = || self.completion_pool.reap(wait, &mut completions);
        match wait {
            true => self.meter.wait(reap)?,
            false => reap()?,
        }
        self.verifying -= completions.len();
        for completion in completions.drain(..) {
            self.finish(completion, context);
        }
        self.completions = completions;
        Ok(())
    }

    /// Takes in a completion from the method. Returns whether its job was queued again.
    fn arrive(&mut self, completion: Completion, context: &mut J::Context<'_>) -> bool {
        let token = completion.token as usize;
        let Entry { job, submitted } = &mut self.entries[token];
        if job.advance(completion.result, context) {
            self.method.push(job.request(token, context));
            self.running += 1;
            return true;
        }
        if let Some(submitted) = submitted.take() {
            let latency = submitted.elapsed();
            self.meter.latency_ns.record(latency.as_nanos() as u64);
        }
        if !completion.verified
            && job.is_pooled()
            && let Some(request) = job.verification(token, context)
        {
            self.completion_pool.push(request);
            self.verifying += 1;
            self.meter.pooled_ios.add(1);
        } else {
            self.finish(completion, context);
        }
        false
    }

    fn finish(&mut self, completion: Completion, context: &mut J::Context<'_>) {
        let token = completion.token as usize;
        self.queued.sample.take_if(|sample| *sample == token);
        self.vacant.push(token);
        (self.entries[token].job).finish(completion.verified, context, &mut *self.method);
    }
}

impl<J> Drop for Queue<J> {
    fn drop(&mut self) {
        if !self.drain() {
            // The kernel may yet use the jobs' buffers.
            mem::forget(mem::take(&mut self.entries));
        }
    }
}
