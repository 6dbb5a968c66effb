//! The jobs in flight: hands them to the method, reissues short writes and places completion work.
#![expect(
    unsafe_code,
    reason = "keeps each job alive while a request points into it"
)]

use std::{collections::VecDeque, io, mem, time::Instant};

use super::job::{Job, Work};
use crate::{
    Error,
    meter::{Meter, SAMPLE_EVERY},
    method::{Completion, Method, Workers},
};

/// Queued requests are submitted once they are this large a part of the jobs in flight.
const BATCH_DIVISOR: usize = 4;
/// Or once they are this large, when a system call costs little beside them.
const BATCH_BYTES: usize = 256 << 10;

/// A job that is over, and how it went.
pub(super) type Outcome = (Work, Result<(), Error>);

#[derive(Default)]
struct Entry {
    job: Option<Job>,
    vectors: Vec<libc::iovec>,
}

pub(super) struct Queue {
    pub(super) meter: Meter,
    method: Box<dyn Method>,
    completion_pool: Workers,
    /// Indexed by token. An entry changes only when none of its requests is in flight.
    entries: Vec<Entry>,
    vacant: Vec<usize>,
    /// How many jobs are with the completion pool.
    verifying: usize,
    /// The number and the bytes of the requests that have not been submitted.
    queued: (usize, usize),
    /// Counts jobs, to pick the sample.
    turn: u32,
    completions: Vec<Completion>,
    outcomes: VecDeque<Outcome>,
}

impl Queue {
    pub(super) fn new(mut method: Box<dyn Method>, meter: Meter) -> Self {
        method.set_workers(meter.policy().workers);
        Self {
            meter,
            method,
            completion_pool: Workers::completion_pool(),
            entries: Vec::new(),
            vacant: Vec::new(),
            verifying: 0,
            queued: (0, 0),
            turn: 0,
            completions: Vec::new(),
            outcomes: VecDeque::new(),
        }
    }

    /// Picks up a changed policy.
    pub(super) fn refresh(&mut self) {
        if self.meter.refresh() {
            self.method.set_workers(self.meter.policy().workers);
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.entries.len() - self.vacant.len()
    }

    pub(super) fn push(&mut self, work: Work) {
        let token = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.entries.len() - 1
        });
        let sampled = self.turn == 0 && !matches!(work, Work::Sync { .. });
        self.turn = (self.turn + 1) % SAMPLE_EVERY;
        self.entries[token].job = Some(Job::new(work, sampled.then(Instant::now)));
        self.issue(token);
    }

    fn issue(&mut self, token: usize) {
        let Entry { job, vectors } = &mut self.entries[token];
        let job = job.as_ref().expect("a token in use has a job");
        // SAFETY: the entry stays as it is until the completion. `drop` waits for that, or leaks it.
        let request = unsafe { job.request(token, vectors) };
        self.queued = (self.queued.0 + 1, self.queued.1 + request.bytes());
        self.method.push(request);
    }

    /// Whether enough requests are queued to be worth a system call. Any wait submits the rest.
    pub(super) fn has_batch(&self) -> bool {
        let (count, bytes) = self.queued;
        count > 0 && (count * BATCH_DIVISOR >= self.in_flight() || bytes >= BATCH_BYTES)
    }

    /// Submits what is queued, and takes in what is over. With `wait`, it blocks until a request
    /// is, if there is one.
    pub(super) fn turn(&mut self, wait: bool) -> Result<(), Error> {
        let turned = self.exchange(wait && self.in_flight() > 0);
        turned.map_err(|error| Error::Host {
            action: "submit writes or wait for them".into(),
            error,
        })
    }

    fn exchange(&mut self, wait: bool) -> io::Result<()> {
        let mut completions = mem::take(&mut self.completions);
        let queued = mem::take(&mut self.queued).0 > 0;
        // Verifying ends soon, while the method may have nothing in flight: wait for that first.
        let reaped = if wait && self.verifying == 0 {
            self.meter.wait(|| self.method.reap(true, &mut completions))
        } else if queued {
            let submitted = self.meter.submit(|| self.method.submit());
            submitted.and_then(|()| self.method.reap(false, &mut completions))
        } else {
            self.method.reap(false, &mut completions)
        };
        let wait = wait && completions.is_empty();
        completions.drain(..).for_each(|done| self.arrive(done));
        reaped?;
        if self.verifying > 0 {
            self.completion_pool.submit()?;
            let mut reap = || self.completion_pool.reap(wait, &mut completions);
            if wait { self.meter.wait(reap) } else { reap() }?;
            self.verifying -= completions.len();
            for done in completions.drain(..) {
                self.finish(done.token as usize, Ok(done.verified));
            }
        }
        self.completions = completions;
        Ok(())
    }

    fn arrive(&mut self, completion: Completion) {
        let token = completion.token as usize;
        let Entry { job, vectors } = &mut self.entries[token];
        let job = job.as_mut().expect("a token in use has a job");
        let Some(outcome) = job.advance(completion.result) else {
            self.meter.reissued.add(1);
            return self.issue(token);
        };
        if let Some(started) = job.started {
            let latency = started.elapsed().as_nanos() as u64;
            self.meter.latency_ns.record(latency);
        }
        // SAFETY: as in `issue`.
        match outcome.map(|()| unsafe { job.verification(token, vectors) }) {
            Ok(Some(request)) => {
                self.completion_pool.push(request);
                self.verifying += 1;
                self.meter.pooled_ios.add(1);
            }
            Ok(None) => self.finish(token, Ok(false)),
            Err(errno) => {
                let failure = job.failure(errno);
                self.finish(token, Err(failure));
            }
        }
    }

    /// Ends a job, and verifies a write unless it is `verified` already.
    fn finish(&mut self, token: usize, verified: Result<bool, Error>) {
        let job = self.entries[token].job.take();
        let work = job.expect("a token in use has a job").work;
        self.vacant.push(token);
        let outcome = verified.and_then(|verified| match &work {
            Work::Write(run) if !verified => run.verify(),
            _ => Ok(()),
        });
        self.outcomes.push_back((work, outcome));
    }

    /// The next of the jobs that are over.
    pub(super) fn outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        while self.in_flight() > 0 {
            if self.turn(true).is_err() {
                // The kernel may yet read these buffers.
                return mem::forget(mem::take(&mut self.entries));
            }
        }
    }
}
