//! The counters that are cheap enough to read many times a second.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::estimate::Scaled;
use super::{Parts, Threads};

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
            /// The lives of the requests in `latency`, until the program read their completions.
            #[serde(skip_serializing_if = "Parts::is_empty")]
            pub time_ns: Parts,
        }

        impl Flow {
            /// What was counted since `earlier`.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                Self {
                    $($count: self.$count.saturating_sub(earlier.$count),)*
                    $($sum: self.$sum.since(&earlier.$sum),)*
                    time_ns: self.time_ns.since(&earlier.time_ns),
                }
            }
        }

        impl AddAssign for Flow {
            fn add_assign(&mut self, other: Self) {
                $(self.$count = self.$count.saturating_add(other.$count);)*
                $(self.$sum += other.$sum;)*
                self.time_ns += other.time_ns;
            }
        }

        impl Scaled for Flow {
            fn add_scaled(&mut self, other: &Self, factor: f64) {
                $(self.$count.add_scaled(&other.$count, factor);)*
                $(self.$sum.add_scaled(&other.$sum, factor);)*
                self.time_ns.add_scaled(&other.time_ns, factor);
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
        /// Those of the block requests that no ring asked for.
        outside_requests,
        /// Their bytes.
        outside_bytes,
        /// Those of the block requests that a cgroup's limit held back.
        throttled,
        /// Direct requests that were handed over because the device's queue had no room.
        turned_back,
        /// Nanoseconds for which submit calls slept, estimated from the timed requests.
        blocked_ns,
        /// The part of that which was a wait for room in a device's queue.
        queue_full_ns,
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
    /// The mean life of a request, by part.
    pub fn mean_time_ns(&self) -> Option<Parts> {
        let count = self.latency.count;
        (count > 0 && !self.time_ns.is_empty())
            .then(|| Parts::new(|part| self.time_ns.get(part) / count))
    }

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
    /// Submit calls, or for a ring with a polling thread, that thread's rounds.
    pub calls: u64,
    /// Not a time: the completions of any kind that lay unread at `count` submissions.
    pub backlog: Sum,
    /// How the submitting threads spent their time.
    pub threads: Threads,
    /// The workers now, once a ring has been seen, with the caps of the pools that have been used.
    pub workers: Option<Workers>,
    /// Those in the pool for files and block devices.
    pub bounded_workers: Option<Workers>,
    /// Those in the pool for what may wait for ever, such as pipes and sockets.
    pub unbounded_workers: Option<Workers>,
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
            calls: self.calls.saturating_sub(earlier.calls),
            backlog: self.backlog.since(&earlier.backlog),
            threads: self.threads.since(&earlier.threads),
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
        self.calls = self.calls.saturating_add(other.calls);
        self.backlog += other.backlog;
        self.threads += other.threads;
        for (own, more) in [
            (&mut self.workers, other.workers),
            (&mut self.bounded_workers, other.bounded_workers),
            (&mut self.unbounded_workers, other.unbounded_workers),
        ] {
            if let Some(more) = more {
                *own.get_or_insert_default() += more;
            }
        }
    }
}

impl AddAssign for Workers {
    fn add_assign(&mut self, other: Self) {
        self.live = self.live.saturating_add(other.live);
        self.peak = self.peak.saturating_add(other.peak);
        self.cap = self.cap.saturating_add(other.cap);
    }
}
