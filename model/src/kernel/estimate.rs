//! Fills in for the time in which light probes did not watch the rings.

use std::collections::BTreeMap;

use super::{
    Cell, Failure, File, Flow, Operation, Parts, Ring, Row, Shapes, Snapshot, Sum, Totals,
};
use crate::Histogram;

/// Turns successive snapshots of what was seen into snapshots of what is likely to have happened.
/// Each stretch is filled in at its own rate, so no count ever falls.
#[derive(Debug, Default)]
pub struct Estimator {
    /// The last snapshot that was filled in, as it was seen.
    seen: Snapshot,
    /// What has been added so far.
    added: Snapshot,
}

impl Estimator {
    /// The same snapshot if the probes have never rested.
    pub fn estimate(&mut self, seen: Snapshot) -> Snapshot {
        if seen.unwatched_ns == 0 {
            self.seen.clone_from(&seen);
            return seen;
        }
        let mut likely = seen.clone();
        likely.add_scaled(&self.added, 1.0);
        let mut fresh = seen.since(&self.seen);
        let watched_ns = fresh.elapsed_ns.saturating_sub(fresh.unwatched_ns);
        // A stretch that was hardly watched waits, and is filled in with the next.
        if watched_ns > fresh.unwatched_ns / 200 {
            fresh.leave_out_block_probes();
            likely.add_scaled(&fresh, fresh.unwatched_ns as f64 / watched_ns as f64);
            self.added = likely.since(&seen);
            self.seen = seen;
        }
        likely
    }
}

impl Snapshot {
    /// The block probes never rest.
    fn leave_out_block_probes(&mut self) {
        let rings = self.rings.iter_mut().map(|ring| &mut ring.totals);
        for totals in rings.chain([&mut self.totals]) {
            for flow in [&mut totals.reads, &mut totals.writes] {
                *flow = Flow {
                    block_requests: 0,
                    block_bytes: 0,
                    outside_requests: 0,
                    outside_bytes: 0,
                    throttled: 0,
                    device_latency: Sum::default(),
                    ..*flow
                };
            }
        }
        for file in &mut self.files {
            file.requests = file.requests.saturating_sub(file.outside_requests);
            file.bytes = file.bytes.saturating_sub(file.outside_bytes);
        }
    }
}

/// Counts that can be added in proportion.
pub(super) trait Scaled {
    fn add_scaled(&mut self, other: &Self, factor: f64);
}

/// Implements [`Scaled`] for types whose listed fields are all counts.
macro_rules! scaled {
    ($($type:ty { $($field:ident),* })*) => {$(
        impl Scaled for $type {
            fn add_scaled(&mut self, other: &Self, factor: f64) {
                $(self.$field.add_scaled(&other.$field, factor);)*
            }
        }
    )*};
}

scaled! {
    Sum { count, total }
    Shapes { size_bytes, depth, latency_ns }
    Totals { reads, writes, upkeep, other, cq_overflows, calls, backlog }
    Ring { totals, shapes }
    Operation { completed, errors, handed_over, bytes, shapes }
    Cell { requests, bytes, cache_misses, latency }
    Failure { count }
    File { requests, bytes }
    super::Uring { shapes, dispatch_ns, handover_ns, inline_ns, service_ns, reap_ns }
}

impl Scaled for Snapshot {
    fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.uring.add_scaled(&other.uring, factor);
        self.rings.add_scaled(&other.rings, factor);
        self.operations.add_scaled(&other.operations, factor);
        self.table.add_scaled(&other.table, factor);
        self.errors.add_scaled(&other.errors, factor);
        self.files.add_scaled(&other.files, factor);
        let mut totals = self.totals;
        totals.add_scaled(&other.totals, factor);
        self.set_totals(totals);
    }
}

impl Scaled for u64 {
    fn add_scaled(&mut self, other: &Self, factor: f64) {
        *self = self.saturating_add((*other as f64 * factor).round() as u64);
    }
}

impl Scaled for Parts {
    fn add_scaled(&mut self, other: &Self, factor: f64) {
        *self += Self::new(|part| (other.get(part) as f64 * factor).round() as u64);
    }
}

impl Scaled for Histogram {
    fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.merge_scaled(other, factor);
    }
}

impl Scaled for Option<Histogram> {
    fn add_scaled(&mut self, other: &Self, factor: f64) {
        if let (Some(own), Some(other)) = (self, other) {
            own.add_scaled(other, factor);
        }
    }
}

/// A row that has gone is not brought back.
impl<R: Row + Scaled> Scaled for Vec<R> {
    fn add_scaled(&mut self, other: &Self, factor: f64) {
        let more: BTreeMap<_, _> = other.iter().map(|row| (row.key(), row)).collect();
        for row in self {
            if let Some(more) = more.get(&row.key()) {
                row.add_scaled(more, factor);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stretch_is_filled_in_at_its_own_rate() {
        let mut estimator = Estimator::default();
        let mut estimate = |elapsed_ns, unwatched_ns, reads| {
            let mut seen = Snapshot {
                elapsed_ns,
                unwatched_ns,
                ..Snapshot::default()
            };
            (
                seen.totals.reads.submitted,
                seen.totals.reads.block_requests,
            ) = (reads, reads);
            let reads = estimator.estimate(seen).totals.reads;
            (reads.submitted, reads.block_requests)
        };
        assert_eq!(estimate(9000, 0, 10), (10, 10));
        assert_eq!(estimate(10_000, 900, 110), (1010, 110));
        assert_eq!(estimate(10_500, 1400, 110), (1010, 110));
        assert_eq!(estimate(11_000, 1400, 160), (1110, 160));
        assert_eq!(estimate(12_000, 1400, 161), (1111, 161));
    }
}
