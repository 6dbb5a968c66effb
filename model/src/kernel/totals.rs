//! The counters that are cheap enough to read many times a second.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// A count of values and their sum, from which a mean follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    /// How many requests the values stand for.
    pub count: u64,
    /// Their sum.
    pub total: u64,
}

impl Sum {
    /// The mean, unless nothing was measured.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.total as f64 / self.count as f64)
    }

    /// What was added since `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            total: self.total.saturating_sub(earlier.total),
        }
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.total = self.total.saturating_add(other.total);
    }
}

/// Declares [`Flow`], so that adding and subtracting cannot miss a field.
macro_rules! flow {
    (counts { $(#[$count_doc:meta] $count:ident,)* } sums { $(#[$sum_doc:meta] $sum:ident,)* }) => {
        /// Counters for one kind of request. Counts are exact; each [`Sum`] is estimated from the
        /// timed requests, in nanoseconds unless it says otherwise.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct Flow {
            $(#[$count_doc] pub $count: u64,)*
            $(#[$sum_doc] pub $sum: Sum,)*
        }

        impl Flow {
            /// What was counted since `earlier`.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                Self {
                    $($count: self.$count.saturating_sub(earlier.$count),)*
                    $($sum: self.$sum.since(&earlier.$sum),)*
                }
            }
        }

        impl AddAssign for Flow {
            fn add_assign(&mut self, other: Self) {
                $(self.$count = self.$count.saturating_add(other.$count);)*
                $(self.$sum += other.$sum;)*
            }
        }
    };
}

flow! {
    counts {
        /// Requests submitted.
        submitted,
        /// Requests that have ended, failures included.
        completed,
        /// Those that failed or were cancelled.
        errors,
        /// Bytes that completed reads or writes moved.
        bytes,
        /// Requests submitted on a file opened with `O_DIRECT`.
        direct,
        /// Reads or writes on which the caller set `IOSQE_ASYNC`.
        forced_async,
        /// Requests that the kernel handed to a worker by itself.
        fallback_async,
        /// Hand-overs that the kernel runs one at a time for each file.
        serialized,
        /// Completed buffered reads that found all their data in the page cache.
        cache_hits,
        /// Completed buffered reads that waited for a page or started a device read.
        cache_misses,
        /// The sum, over submissions, of the ring's requests then in flight, the new one included.
        depth_sum,
        /// The bytes of the requests in `inline`, estimated in the same way.
        inline_bytes,
        /// Completed block requests that the target caused, with or without io_uring.
        block_requests,
        /// The bytes of those block requests.
        block_bytes,
    }
    sums {
        /// From submission until the completion was posted.
        latency,
        /// From the hand-over until a worker started the request.
        dispatch,
        /// The time to serve a buffered request on the spot, in the submitting thread.
        inline,
        /// From the end of a request's device I/O until its completion was posted.
        reap,
        /// The time that a device took over a block request. Every one is timed.
        device_latency,
        /// Not a time: of `count` hand-overs, `total` queued behind a pool that was at its cap.
        at_cap,
    }
}

impl Flow {
    /// The mean number in flight as a request was submitted.
    pub fn mean_depth(&self) -> Option<f64> {
        Sum {
            count: self.submitted,
            total: self.depth_sum,
        }
        .mean()
    }

    /// The mean bytes of a completed request.
    pub fn mean_size(&self) -> Option<f64> {
        Sum {
            count: self.completed.saturating_sub(self.errors),
            total: self.bytes,
        }
        .mean()
    }

    /// Block requests for each completed request: near 0 when cached, near 1 or above when cold.
    pub fn block_requests_each(&self) -> Option<f64> {
        Sum {
            count: self.completed,
            total: self.block_requests,
        }
        .mean()
    }
}

/// Kernel workers, as of each ring's latest timed request, summed over the submitting threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workers {
    /// How many are alive.
    pub live: u32,
    /// The most that were seen alive.
    pub peak: u32,
    /// How many the kernel allows.
    pub cap: u32,
}

/// The counters of a ring, a process or the whole target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Totals {
    /// Reads of files and block devices.
    pub reads: Flow,
    /// Writes to them.
    pub writes: Flow,
    /// Their other operations: fsync, fallocate, fadvise and the like.
    pub upkeep: Flow,
    /// Everything else: sockets, pipes, polls, timeouts and operations on paths.
    pub other: Flow,
    /// File requests in flight now.
    pub in_flight: u64,
    /// Requests of any kind that were timed.
    pub timed: u64,
    /// Completions that found the completion queue full.
    pub cq_overflows: u64,
    /// The workers now, once a ring has been seen.
    pub workers: Option<Workers>,
}

impl Totals {
    /// All file and block-device I/O.
    pub fn file(&self) -> Flow {
        let mut all = self.reads;
        all += self.writes;
        all += self.upkeep;
        all
    }

    /// Requests of any kind submitted.
    pub fn submitted(&self) -> u64 {
        self.file().submitted.saturating_add(self.other.submitted)
    }

    /// Whether no request was submitted or has ended, and no file request is in flight.
    pub fn is_idle(&self) -> bool {
        let completed = self.file().completed | self.other.completed;
        self.submitted() | completed | self.in_flight == 0
    }

    /// What was counted since `earlier`, with `in_flight` and `workers` as they are now.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            reads: self.reads.since(&earlier.reads),
            writes: self.writes.since(&earlier.writes),
            upkeep: self.upkeep.since(&earlier.upkeep),
            other: self.other.since(&earlier.other),
            timed: self.timed.saturating_sub(earlier.timed),
            cq_overflows: self.cq_overflows.saturating_sub(earlier.cq_overflows),
            ..*self
        }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.writes += other.writes;
        self.upkeep += other.upkeep;
        self.other += other.other;
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.timed = self.timed.saturating_add(other.timed);
        self.cq_overflows = self.cq_overflows.saturating_add(other.cq_overflows);
        if let Some(more) = other.workers {
            let workers = self.workers.get_or_insert_default();
            workers.live = workers.live.saturating_add(more.live);
            workers.peak = workers.peak.saturating_add(more.peak);
            workers.cap = workers.cap.saturating_add(more.cap);
        }
    }
}
