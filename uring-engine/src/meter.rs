//! An engine's end of a [`Control`](crate::Control): its copy of the policy, and its counts.

use std::{
    cell::Cell,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use ringtune_model::{
    Histogram, Policy,
    stream::{Counters, Stats},
};

use crate::control::Lane;

/// One in this many submissions and I/Os is timed. A prime keeps out of step with batches.
pub(crate) const SAMPLE_EVERY: u32 = 13;

/// A total that one thread adds to and any may read, so that adding needs no locked instruction.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub(crate) fn set(&self, total: u64) {
        self.0.store(total, Relaxed);
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A histogram of [`Count`]s.
pub(crate) struct Spread {
    sum: Count,
    max: Count,
    buckets: [Count; Histogram::BUCKETS],
}

impl Default for Spread {
    fn default() -> Self {
        Self {
            sum: Count::default(),
            max: Count::default(),
            buckets: std::array::from_fn(|_| Count::default()),
        }
    }
}

impl Spread {
    #[inline]
    pub(crate) fn record(&self, value: u64) {
        self.max.set(self.max.get().max(value));
        self.sum.add(value);
        self.buckets[Histogram::index(value)].add(1);
    }

    fn add_to(&self, histogram: &mut Histogram) {
        let counts = self.buckets.iter().map(Count::get);
        histogram.merge(&Histogram::from_parts(
            counts,
            self.sum.get(),
            self.max.get(),
        ));
    }
}

/// Adds up the time for which it runs, in one word, so that a reader never sees half a change.
///
/// Stopped, the word is twice the total. Running, it is odd, and its half lacks the present time.
struct Stopwatch {
    origin: Instant,
    word: AtomicI64,
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            word: AtomicI64::new(0),
        }
    }
}

impl Stopwatch {
    fn start(&self) {
        let total = self.word.load(Relaxed) >> 1;
        self.word.store((total - self.now()) << 1 | 1, Relaxed);
    }

    fn stop(&self) {
        self.word.store((self.total_ns() as i64) << 1, Relaxed);
    }

    fn total_ns(&self) -> u64 {
        let word = self.word.load(Relaxed);
        ((word >> 1) + (word & 1) * self.now()) as u64
    }

    fn now(&self) -> i64 {
        self.origin.elapsed().as_nanos() as i64
    }
}

macro_rules! tally {
    ($($name:ident)*) => {
        /// One engine's share of [`Stats`], whose fields say what these mean.
        #[derive(Default)]
        #[repr(align(128))]
        pub(crate) struct Tally {
            $(pub(crate) $name: Count,)*
            pub(crate) entries_ahead: Spread,
            pub(crate) latency_ns: Spread,
            pub(crate) thread: u32,
            io_blocks: Spread,
            ios_in_flight: Spread,
            distance: Spread,
            open: Stopwatch,
            waiting: Stopwatch,
        }

        impl Tally {
            pub(crate) fn counters(&self) -> Counters {
                let mut counters = Counters::default();
                $(counters.$name = self.$name.get();)*
                counters.io_blocks = self.io_blocks.sum.get();
                counters.in_flight_sum = self.ios_in_flight.sum.get();
                counters.distance_sum = self.distance.sum.get();
                counters.open_ns = self.open.total_ns();
                counters.wait_ns = self.waiting.total_ns();
                counters
            }
        }
    };
}

tally! {
    bytes blocks hits joined ios direct_ios handed_over full_ios pooled_ios reissued waits
    stalls submit_ns batches skipped resets pauses ungets forwarded errors
}

/// An I/O as it starts.
pub(crate) struct Started {
    pub(crate) blocks: u32,
    /// The stream's I/Os in flight, with this one.
    pub(crate) in_flight: u32,
    /// The blocks that the stream has pinned, with these.
    pub(crate) distance: u32,
    pub(crate) direct: bool,
    pub(crate) handed_over: bool,
    /// It has as many blocks as `combine` allows.
    pub(crate) full: bool,
}

impl Tally {
    #[inline]
    pub(crate) fn record_io(&self, io: Started) {
        self.ios.add(1);
        self.direct_ios.add(io.direct.into());
        self.handed_over.add(io.handed_over.into());
        self.full_ios.add(io.full.into());
        self.io_blocks.record(io.blocks.into());
        self.ios_in_flight.record(io.in_flight.into());
        self.distance.record(io.distance.into());
    }

    pub(crate) fn add_to(&self, stats: &mut Stats) {
        stats.counters.merge(&self.counters());
        self.io_blocks.add_to(&mut stats.io_blocks);
        self.ios_in_flight.add_to(&mut stats.ios_in_flight);
        self.distance.add_to(&mut stats.distance);
        self.entries_ahead.add_to(&mut stats.entries_ahead);
        self.latency_ns.add_to(&mut stats.latency_ns);
    }
}

/// An engine's place on a control's roll. Its counts stay in the totals after it is dropped.
pub(crate) struct Meter {
    lane: Arc<Lane>,
    tally: Arc<Tally>,
    policy: Policy,
    version: u64,
    streams: Cell<usize>,
    /// The waits that are going on. Time in which several overlap counts once.
    waiters: Cell<usize>,
    submissions: Cell<u32>,
}

impl Meter {
    pub(crate) fn new(lane: Arc<Lane>) -> Self {
        let tally = Arc::new(Tally {
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u32,
            ..Tally::default()
        });
        lane.roll.lock().live.push(Arc::clone(&tally));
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
        self.submissions
            .set((self.submissions.get() + 1) % SAMPLE_EVERY);
        if self.submissions.get() != 0 {
            return call();
        }
        let start = Instant::now();
        let result = call();
        let elapsed_ns = start.elapsed().as_nanos() as u64;
        self.submit_ns.add(elapsed_ns * u64::from(SAMPLE_EVERY));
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
        let mut roll = self.lane.roll.lock();
        roll.live.retain(|tally| !Arc::ptr_eq(tally, &self.tally));
        self.tally.add_to(&mut roll.ended);
    }
}
