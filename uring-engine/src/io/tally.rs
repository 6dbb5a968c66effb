//! The counts of one engine, which its thread adds to and any may read.

use std::{
    sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use ringtune_model::{
    Histogram,
    stream::{Counters, Stats},
};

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
pub(super) struct Stopwatch {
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
    pub(super) fn start(&self) {
        let total = self.word.load(Relaxed) >> 1;
        self.word.store((total - self.now()) << 1 | 1, Relaxed);
    }

    pub(super) fn stop(&self) {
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
            pub(crate) block_size: usize,
            /// Ranges that their callers found in the page cache, and their bytes.
            cached: [AtomicU64; 2],
            io_blocks: Spread,
            ios_in_flight: Spread,
            distance: Spread,
            pub(super) open: Stopwatch,
            pub(super) waiting: Stopwatch,
            /// Time asleep inside submissions.
            pub(super) slept_ns: Count,
        }

        impl Tally {
            pub(crate) fn counters(&self) -> Counters {
                let mut counters = Counters::default();
                $(counters.$name = self.$name.get();)*
                let [ranges, bytes] = self.cached.each_ref().map(|total| total.load(Relaxed));
                counters.hits += ranges;
                counters.blocks += ranges;
                counters.bytes += bytes;
                counters.io_blocks = self.io_blocks.sum.get();
                counters.in_flight_sum = self.ios_in_flight.sum.get();
                counters.distance_sum = self.distance.sum.get();
                counters.open_ns = self.open.total_ns();
                counters.wait_ns = self.waiting.total_ns() + self.slept_ns.get();
                counters
            }
        }
    };
}

tally! {
    bytes blocks hits joined ios direct_ios handed_over taken_over full_ios pooled_ios reissued waits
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
    /// A tally for an engine of the calling thread.
    pub(super) fn new(block_size: usize) -> Self {
        Self {
            block_size,
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u32,
            ..Self::default()
        }
    }

    /// Unlike the other counts, any thread may add to this one.
    pub(crate) fn record_cached(&self, ranges: u64, bytes: u64) {
        self.cached[0].fetch_add(ranges, Relaxed);
        self.cached[1].fetch_add(bytes, Relaxed);
    }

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
