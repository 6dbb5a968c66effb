//! What the probes saw in the kernel: the `kernel` object of every report and frame.
//!
//! Counts are exact, unless [`Snapshot::estimated`] says otherwise. Timings of io_uring requests are sampled, and each sample is weighted by the
//! requests that it stands for, so a busy ring counts for as much as it should beside a quiet one.

mod estimate;
mod failures;
mod files;
mod rows;
mod time;
mod totals;

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Histogram;
pub use estimate::Estimator;
pub use failures::{DirectRequest, Failure};
pub use files::{DiskUser, File};
use rows::Row;
pub use rows::{Cell, Device, Operation, Outlier, Path, Process, Ring, Shapes, Unloaded};
pub use time::{Part, Parts, Threads};
pub use totals::{Flow, Sum, Totals, Workers};

/// Everything since the probes were attached or, after [`Snapshot::since`], in an interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The time that it covers.
    pub elapsed_ns: u64,
    /// The part of it in which light probes did not watch the rings.
    pub unwatched_ns: u64,
    /// Whether there was such a part, so that the counts of io_uring requests are estimates.
    pub estimated: bool,
    /// The time that the host's cores spent idle, added up, if the host tells.
    pub idle_ns: Option<u64>,
    /// The target's file and block-device I/O through io_uring.
    pub uring: Uring,
    /// The target's counters by kind of request, with sockets and timeouts in `other`.
    pub totals: Totals,
    /// The rings that were active, those of the latest processes to exit included.
    pub rings: Vec<Ring>,
    /// The opcodes that were used.
    pub operations: Vec<Operation>,
    /// The size x depth x path table, without its empty cells.
    pub table: Vec<Cell>,
    /// The host's block devices that were active.
    pub block: Vec<Device>,
    /// Failed requests of every kind.
    pub errors: Vec<Failure>,
    /// The files that were read or written. JSON has the busiest, and then one row for the rest.
    #[serde(serialize_with = "files::save_files")]
    pub files: Vec<File>,
    /// The target's processes that used a disk without io_uring. JSON has the busiest.
    #[serde(serialize_with = "files::save_users")]
    pub outside: Vec<DiskUser>,
    /// Events known to be missed.
    pub lost: u64,
    /// What this host cannot measure, and why.
    pub missing: Vec<Missing>,
}

/// File and block-device I/O through io_uring.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Uring {
    /// Requests submitted.
    pub submitted: u64,
    /// Requests that have ended.
    pub completed: u64,
    /// Bytes that reads and writes moved.
    pub bytes: u64,
    /// Requests in flight now.
    pub in_flight: u64,
    /// Requests on which the caller set `IOSQE_ASYNC`.
    pub forced_async: u64,
    /// Requests that the kernel handed to a worker by itself.
    pub fallback_async: u64,
    /// Size and depth of every request, and latency of the timed ones.
    #[serde(flatten)]
    pub shapes: Shapes,
    /// The mean life of a request, until the program read its completion, by part.
    pub time_ns: Option<Parts>,
    /// The share of requests that were timed, from 0 to 1.
    pub timed_share: Option<f64>,
    /// Whether some went untimed, so that the true maximum of a timing may be higher.
    pub max_is_sampled: bool,
    /// From the hand-over until a worker started the request.
    pub dispatch_ns: Option<Histogram>,
    /// What shows that start: `fentry` or `tracepoints`. Absent if nothing on this host does.
    pub dispatch_source: Option<String>,
    /// From the hand-over until the completion was posted.
    pub handover_ns: Option<Histogram>,
    /// The time to serve a buffered request on the spot, in the submitting thread.
    pub inline_ns: Option<Histogram>,
    /// For a request that went to a device: from its start until that I/O ended.
    pub service_ns: Option<Histogram>,
    /// For the same: from then until its completion was posted.
    pub reap_ns: Option<Histogram>,
}

/// A figure that is absent or incomplete on this host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missing {
    /// Its JSON key, such as `dispatch_ns`.
    pub figure: String,
    /// Why.
    pub reason: String,
}

impl Snapshot {
    /// The interval from `earlier` to this snapshot. Rows that were idle in it are left out.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        self.interval(earlier, rows_since(&self.rings, &earlier.rings))
    }

    /// The same, in little more memory than `earlier` gives up. A thousand rings take megabytes.
    #[must_use]
    pub fn since_dropping(&self, mut earlier: Self) -> Self {
        let rings = rows_since(&self.rings, std::mem::take(&mut earlier.rings));
        self.interval(&earlier, rings)
    }

    fn interval(&self, earlier: &Self, rings: Vec<Ring>) -> Self {
        let (now, then) = (&self.uring, &earlier.uring);
        let mut interval = Self {
            elapsed_ns: self.elapsed_ns.saturating_sub(earlier.elapsed_ns),
            unwatched_ns: self.unwatched_ns.saturating_sub(earlier.unwatched_ns),
            estimated: self.unwatched_ns > earlier.unwatched_ns,
            idle_ns: self
                .idle_ns
                .map(|idle| idle.saturating_sub(earlier.idle_ns.unwrap_or(0))),
            uring: Uring {
                shapes: now.shapes.since(&then.shapes),
                dispatch_ns: timing_since(&now.dispatch_ns, &then.dispatch_ns),
                dispatch_source: now.dispatch_source.clone(),
                handover_ns: timing_since(&now.handover_ns, &then.handover_ns),
                inline_ns: timing_since(&now.inline_ns, &then.inline_ns),
                service_ns: timing_since(&now.service_ns, &then.service_ns),
                reap_ns: timing_since(&now.reap_ns, &then.reap_ns),
                ..Uring::default()
            },
            totals: Totals::default(),
            rings,
            operations: rows_since(&self.operations, &earlier.operations),
            table: rows_since(&self.table, &earlier.table),
            block: rows_since(&self.block, &earlier.block),
            errors: rows_since(&self.errors, &earlier.errors),
            files: rows_since(&self.files, &earlier.files),
            outside: rows_since(&self.outside, &earlier.outside),
            lost: self.lost.saturating_sub(earlier.lost),
            missing: self.missing.clone(),
        };
        interval.set_totals(self.totals.since(&earlier.totals));
        interval
    }

    /// Sets `totals`, and the counts in `uring` that follow from them.
    pub fn set_totals(&mut self, totals: Totals) {
        let (file, uring) = (totals.file(), &mut self.uring);
        uring.submitted = file.submitted;
        uring.completed = file.completed;
        uring.bytes = file.bytes;
        uring.in_flight = totals.in_flight;
        uring.forced_async = file.forced_async;
        uring.fallback_async = file.fallback_async;
        uring.time_ns = file.mean_time_ns();
        uring.timed_share = Sum {
            count: totals.submitted(),
            total: totals.timed,
        }
        .mean();
        uring.max_is_sampled = totals.timed < totals.submitted();
        self.totals = totals;
    }

    /// The rings added up by process, busiest first.
    pub fn processes(&self) -> Vec<Process> {
        let mut by_process = BTreeMap::<_, Process>::new();
        for ring in &self.rings {
            let process = by_process
                .entry((ring.pid, &ring.name, ring.exited))
                .or_default();
            (process.pid, process.exited) = (ring.pid, ring.exited);
            process.name.clone_from(&ring.name);
            process.rings += 1;
            process.totals += ring.totals;
            process.shapes.merge(&ring.shapes);
        }
        let mut processes: Vec<_> = by_process.into_values().collect();
        processes.sort_by_key(|process| Reverse(process.totals.submitted()));
        processes
    }

    /// Keeps the rows of the `count` busiest rings, and adds up the rest in one with the id 0.
    pub fn keep_busiest_rings(&mut self, count: usize) {
        if self.rings.len() <= count + 1 {
            return;
        }
        let rank = |ring: &Ring| Reverse((ring.totals.file().bytes, ring.totals.submitted()));
        self.rings.sort_by_cached_key(rank);
        let mut rest = Ring {
            name: format!("({} other rings)", self.rings.len() - count),
            ..Ring::default()
        };
        for ring in self.rings.drain(count..) {
            rest.totals += ring.totals;
            rest.shapes.merge(&ring.shapes);
        }
        self.rings.sort_by_key(|ring| ring.id);
        self.rings.push(rest);
    }

    /// The mean number of the host's cores that were idle.
    pub fn idle_cores(&self) -> Option<f64> {
        Sum {
            count: self.elapsed_ns,
            total: self.idle_ns?,
        }
        .mean()
    }
}

fn timing_since(now: &Option<Histogram>, then: &Option<Histogram>) -> Option<Histogram> {
    let now = now.as_ref()?;
    let interval = then
        .as_ref()
        .map_or_else(|| now.clone(), |then| now.since(then));
    (interval.count() > 0).then_some(interval)
}

fn rows_since<R: Row>(now: &[R], then: impl IntoIterator<Item: Borrow<R>>) -> Vec<R> {
    let mut then: BTreeMap<_, _> = then
        .into_iter()
        .map(|row| (row.borrow().key(), row))
        .collect();
    let interval = |row: &R| {
        then.remove(&row.key())
            .map_or_else(|| row.clone(), |old| row.since(old.borrow()))
    };
    now.iter()
        .map(interval)
        .filter(|row| !row.is_idle())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A snapshot of rings given as (id, pid, reads so far).
    fn snapshot(rings: &[(u32, u32, u64)]) -> Snapshot {
        let (mut snapshot, mut totals) = (Snapshot::default(), Totals::default());
        for &(id, pid, reads) in rings {
            let mut ring = Ring {
                id,
                pid,
                ..Ring::default()
            };
            (ring.totals.reads.submitted, ring.totals.reads.completed) = (reads, reads);
            (0..reads).for_each(|_| ring.shapes.size_bytes.record(8192));
            snapshot.uring.shapes.merge(&ring.shapes);
            totals += ring.totals;
            snapshot.rings.push(ring);
        }
        snapshot.set_totals(totals);
        snapshot
    }

    #[test]
    fn an_interval_has_only_what_is_new() {
        let earlier = snapshot(&[(1, 10, 5), (2, 10, 7)]);
        let now = snapshot(&[(1, 10, 5), (2, 10, 9), (3, 11, 4)]);
        let expected = snapshot(&[(2, 10, 2), (3, 11, 4)]);
        assert_eq!(now.since(&earlier), expected);
        assert_eq!(now.since_dropping(earlier), expected);
    }

    #[test]
    fn a_process_is_the_sum_of_its_rings() {
        let processes = snapshot(&[(1, 9, 6), (2, 10, 5), (3, 10, 2)]).processes();
        let row = |p: &Process| (p.pid, p.rings, p.totals.reads.submitted);
        assert_eq!(
            processes.iter().map(row).collect::<Vec<_>>(),
            [(10, 2, 7), (9, 1, 6)]
        );
    }

    #[test]
    fn json_has_the_promised_keys_and_reads_back_whole() {
        let mut snapshot = snapshot(&[(1, 10, 3)]);
        snapshot.block.push(Device {
            device: "vda".into(),
            ..Device::default()
        });
        let json = serde_json::to_value(&snapshot).unwrap();
        assert_eq!(json["uring"]["submitted"], 3);
        assert_eq!(json["uring"]["size_bytes"]["p50"], 8192);
        assert_eq!(
            json["uring"].get("dispatch_ns"),
            Some(&serde_json::Value::Null)
        );
        assert_eq!(json["block"][0]["latency_ns"]["count"], 0);
        assert_eq!(serde_json::from_value::<Snapshot>(json).unwrap(), snapshot);
    }
}
