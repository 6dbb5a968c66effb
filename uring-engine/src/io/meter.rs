//! An engine's end of a [`Control`]: its copy of the policy, and its counts.

use std::{
    cell::Cell,
    ops::Deref,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use ringtune_model::{Direction, Policy};
use rustix::time::{ClockId, clock_gettime};

use super::{
    control::{Control, Lane},
    tally::Tally,
};

/// One in this many submissions and I/Os is timed. A prime keeps out of step with batches.
pub(crate) const SAMPLE_EVERY: u32 = 13;
/// After a submission that took this long, so many are timed, each with its processor time.
const SLOW_SUBMISSION: Duration = Duration::from_micros(100);
const WATCHED_SUBMISSIONS: u32 = 64;

/// Follows a control for one engine. Its counts stay in the totals after it is dropped.
pub(crate) struct Meter {
    lane: Arc<Lane>,
    pub(crate) tally: Arc<Tally>,
    policy: Policy,
    version: u64,
    streams: Cell<usize>,
    /// The waits that are going on. Time in which several overlap counts once.
    waiters: Cell<usize>,
    submissions: Cell<u32>,
    watched: Cell<u32>,
}

impl Meter {
    pub(super) fn new(control: &Control, direction: Direction, block_size: usize) -> Self {
        let (lane, tally) = (
            Arc::clone(control.lane(direction)),
            Arc::new(Tally::new(block_size)),
        );
        lane.tallies.lock().live.push(Arc::clone(&tally));
        let version = lane.version.load(Relaxed);
        let policy = *lane.policy.lock();
        Self {
            lane,
            tally,
            policy,
            version,
            streams: Cell::new(0),
            waiters: Cell::new(0),
            submissions: Cell::new(0),
            watched: Cell::new(0),
        }
    }

    /// The policy as of the last `refresh`.
    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Picks up a changed policy, and says whether there was one. It never blocks.
    #[inline]
    pub(crate) fn refresh(&mut self) -> bool {
        self.lane.version.load(Relaxed) != self.version && self.reload()
    }

    #[cold]
    fn reload(&mut self) -> bool {
        let Some(policy) = self.lane.policy.try_lock() else {
            return false;
        };
        (self.policy, self.version) = (*policy, self.lane.version.load(Relaxed));
        true
    }

    /// How many streams are open.
    pub(crate) fn streams(&self) -> usize {
        self.streams.get()
    }

    /// Notes that a stream has opened.
    pub(crate) fn open(&self) {
        if self.streams.replace(self.streams() + 1) == 0 {
            self.tally.open.start();
        }
    }

    /// Notes that a stream has closed.
    pub(crate) fn close(&self) {
        if self.streams.replace(self.streams() - 1) == 1 {
            self.tally.open.stop();
        }
    }

    /// Counts `call` as time spent in submitting.
    #[inline]
    pub(crate) fn submit<T>(&self, call: impl FnOnce() -> T) -> T {
        if self.watched.get() > 0 {
            return self.submit_watched(call);
        }
        self.submissions
            .set((self.submissions.get() + 1) % SAMPLE_EVERY);
        if self.submissions.get() != 0 {
            return call();
        }
        let start = Instant::now();
        let result = call();
        let elapsed = start.elapsed();
        if elapsed >= SLOW_SUBMISSION {
            self.watched.set(WATCHED_SUBMISSIONS);
        }
        self.submit_ns
            .add(elapsed.as_nanos() as u64 * u64::from(SAMPLE_EVERY));
        result
    }

    /// A submission sleeps while the device's queue is full, and that is a wait like any other.
    #[cold]
    fn submit_watched<T>(&self, call: impl FnOnce() -> T) -> T {
        let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (start, cpu_before) = (Instant::now(), cpu());
        let result = call();
        let (ran, elapsed) = (cpu() - cpu_before, start.elapsed());
        let slept = Some(elapsed.saturating_sub(ran)).filter(|slept| *slept >= SLOW_SUBMISSION);
        self.watched
            .set(slept.map_or(self.watched.get() - 1, |_| WATCHED_SUBMISSIONS));
        let slept = slept.unwrap_or_default();
        self.tally.slept_ns.add(slept.as_nanos() as u64);
        self.submit_ns.add((elapsed - slept).as_nanos() as u64);
        result
    }

    /// Counts `call` as time spent waiting.
    pub(crate) fn wait<T>(&self, call: impl FnOnce() -> T) -> T {
        self.begin_wait();
        let result = call();
        self.end_wait();
        result
    }

    /// Counts the time until `end_wait` as spent waiting.
    pub(crate) fn begin_wait(&self) {
        if self.waiters.replace(self.waiters.get() + 1) == 0 {
            self.tally.waiting.start();
        }
    }

    pub(crate) fn end_wait(&self) {
        if self.waiters.replace(self.waiters.get() - 1) == 1 {
            self.tally.waiting.stop();
        }
    }
}

impl Deref for Meter {
    type Target = Tally;

    #[inline]
    fn deref(&self) -> &Tally {
        &self.tally
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut tallies = self.lane.tallies.lock();
        tallies
            .live
            .retain(|tally| !Arc::ptr_eq(tally, &self.tally));
        self.tally.add_to(&mut tallies.ended);
    }
}
