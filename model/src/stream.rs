//! What streams count as they run.

use serde::{Deserialize, Serialize};

use crate::Histogram;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Running totals over all the streams of one direction.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
            /// Engines alive now. This one is not a total.
            pub engines: u64,
        }

        impl Counters {
            /// What was counted after `earlier`.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* engines: self.engines }
            }

            /// Adds the counts of `other`.
            pub fn merge(&mut self, other: &Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
                self.engines = self.engines.saturating_add(other.engines);
            }
        }
    };
}

counters! {
    /// Bytes delivered to the consumer, or written.
    bytes,
    /// Blocks delivered to the consumer, or written.
    blocks,
    /// Blocks that were found in the pool.
    hits,
    /// Blocks that were already being read, and so were not read again.
    joined,
    /// I/Os started, without reissues.
    ios,
    /// Blocks in those I/Os.
    io_blocks,
    /// I/Os on files opened for direct I/O.
    direct_ios,
    /// I/Os that the policy handed to a worker.
    handed_over,
    /// Of those, the ones that the consumer read again itself, since the worker was late.
    taken_over,
    /// I/Os that `combine` cut off, rather than a gap, a hit or the look-ahead distance.
    full_ios,
    /// I/Os whose verification ran in the completion pool.
    pooled_ios,
    /// Further submissions, after a short transfer or an error.
    reissued,
    /// I/Os that were unfinished when the consumer needed them.
    waits,
    /// Times the consumer needed a block whose read had not even started.
    stalls,
    /// The sum, over I/Os, of the stream's I/Os in flight as each started, itself included.
    in_flight_sum,
    /// The sum, over I/Os, of the blocks pinned ahead of the consumer as each started.
    distance_sum,
    /// Time blocked on I/O, or between a pending poll and the next, up to this moment.
    wait_ns,
    /// Time in submitting, which includes inline copies. Estimated from a sample.
    submit_ns,
    /// Time with a stream open, up to this moment, added up over engines.
    open_ns,
    /// Batches that index scans loaded.
    batches,
    /// Index entries that named the same block as the one before.
    skipped,
    /// Times a stream was reset.
    resets,
    /// Times look-ahead was paused, as when an index scan yields.
    pauses,
    /// Block numbers that were pushed back, because no I/O could start.
    ungets,
    /// Pins that were taken beyond the end of a read, and carried over.
    forwarded,
    /// Blocks that failed.
    errors,
}

impl Counters {
    /// The mean size of an I/O in blocks, if there was one.
    pub fn avg_io_blocks(&self) -> Option<f64> {
        self.per_io(self.io_blocks)
    }

    /// The mean of the I/Os in flight as each started, if there was one.
    pub fn avg_ios_in_flight(&self) -> Option<f64> {
        self.per_io(self.in_flight_sum)
    }

    /// The mean of the blocks pinned ahead as each I/O started, if there was one.
    pub fn avg_distance(&self) -> Option<f64> {
        self.per_io(self.distance_sum)
    }

    fn per_io(&self, sum: u64) -> Option<f64> {
        (self.ios > 0).then(|| sum as f64 / self.ios as f64)
    }
}

/// The [`Counters`] of one direction, with the distributions behind their means.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// The totals.
    pub counters: Counters,
    /// The size of each I/O, in blocks.
    pub io_blocks: Histogram,
    /// The stream's I/Os in flight as each started, itself included.
    pub ios_in_flight: Histogram,
    /// The blocks pinned ahead of the consumer as each I/O started.
    pub distance: Histogram,
    /// The entries that an index scan held ahead of its consumer as it loaded each batch.
    pub entries_ahead: Histogram,
    /// The time from submitting an I/O to reaping it, for a sample of I/Os.
    pub latency_ns: Histogram,
}

impl Stats {
    /// What was measured after `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counters: self.counters.since(&earlier.counters),
            io_blocks: self.io_blocks.since(&earlier.io_blocks),
            ios_in_flight: self.ios_in_flight.since(&earlier.ios_in_flight),
            distance: self.distance.since(&earlier.distance),
            entries_ahead: self.entries_ahead.since(&earlier.entries_ahead),
            latency_ns: self.latency_ns.since(&earlier.latency_ns),
        }
    }

    /// The mean size of an I/O in blocks, if there was one.
    pub fn avg_io_blocks(&self) -> Option<f64> {
        self.counters.avg_io_blocks()
    }

    /// The mean of the I/Os in flight as each started, if there was one.
    pub fn avg_ios_in_flight(&self) -> Option<f64> {
        self.counters.avg_ios_in_flight()
    }

    /// The mean of the blocks pinned ahead as each I/O started, if there was one.
    pub fn avg_distance(&self) -> Option<f64> {
        self.counters.avg_distance()
    }

    /// The mean of the index entries held ahead, if an index was scanned.
    pub fn avg_entries_ahead(&self) -> Option<f64> {
        self.entries_ahead.mean()
    }

    /// The `stream` object of a JSON report.
    pub fn report(&self) -> Report {
        let measured = |histogram: &Histogram| (histogram.count() > 0).then(|| histogram.clone());
        Report {
            counters: self.counters,
            avg_io_blocks: self.avg_io_blocks(),
            avg_ios_in_flight: self.avg_ios_in_flight(),
            avg_distance: self.avg_distance(),
            avg_entries_ahead: self.avg_entries_ahead(),
            size_blocks: measured(&self.io_blocks),
            ios_in_flight: measured(&self.ios_in_flight),
            distance: measured(&self.distance),
            entries_ahead: measured(&self.entries_ahead),
            latency_ns: measured(&self.latency_ns),
        }
    }
}

/// [`Stats`] as one flat object with its means. What was not measured is null.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    #[serde(flatten)]
    counters: Counters,
    avg_io_blocks: Option<f64>,
    avg_ios_in_flight: Option<f64>,
    avg_distance: Option<f64>,
    avg_entries_ahead: Option<f64>,
    size_blocks: Option<Histogram>,
    ios_in_flight: Option<Histogram>,
    distance: Option<Histogram>,
    entries_ahead: Option<Histogram>,
    latency_ns: Option<Histogram>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_of_an_interval_has_its_means_and_null_for_the_unmeasured() {
        let mut earlier = Stats::default();
        (earlier.counters.ios, earlier.counters.io_blocks) = (10, 10);
        let mut later = earlier.clone();
        (later.counters.ios, later.counters.io_blocks) = (12, 42);
        let json = serde_json::to_value(later.since(&earlier).report()).unwrap();
        assert_eq!(json["ios"], 2);
        assert_eq!(json["avg_io_blocks"], 16.0);
        assert!(json["avg_entries_ahead"].is_null() && json["latency_ns"].is_null());
    }
}
