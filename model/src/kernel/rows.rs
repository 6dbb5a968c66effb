//! The rows of a snapshot's tables: rings, processes, operations, cells and devices.

use serde::{Deserialize, Serialize};

use super::{Sum, Totals};
use crate::{Direction, Histogram};

/// A row that a later snapshot can find again, to take the difference.
pub(super) trait Row: Clone {
    type Key: Ord;

    fn key(&self) -> Self::Key;
    fn since(&self, earlier: &Self) -> Self;
    fn is_idle(&self) -> bool;
}

/// Size, depth and latency.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shapes {
    /// The bytes that each read or write moved.
    pub size_bytes: Histogram,
    /// The requests in flight as each was submitted, itself included.
    pub depth: Histogram,
    /// From submission to completion.
    pub latency_ns: Histogram,
}

impl Shapes {
    /// Adds the values of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.size_bytes.merge(&other.size_bytes);
        self.depth.merge(&other.depth);
        self.latency_ns.merge(&other.latency_ns);
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        Self {
            size_bytes: self.size_bytes.since(&earlier.size_bytes),
            depth: self.depth.since(&earlier.depth),
            latency_ns: self.latency_ns.since(&earlier.latency_ns),
        }
    }
}

/// One ring, as used by one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ring {
    /// Numbers the rings in the order that the probes found them.
    pub id: u32,
    /// The process that submits to it; 0 if that is outside the tracer's PID namespace.
    pub pid: u32,
    /// That process's name. It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
    /// Whether the process has ended.
    pub exited: bool,
    /// Set-up flags that bear on speed, such as `sqpoll` and `defer_taskrun`.
    pub setup: Vec<String>,
    /// The size of the submission queue.
    pub sq_entries: u32,
    /// The size of the completion queue.
    pub cq_entries: u32,
    /// The CPU on which its latest timed request was submitted.
    #[serde(default)]
    pub cpu: Option<u32>,
    /// How long it has had file requests in flight, with none submitted and none ending.
    #[serde(default)]
    pub stalled_ns: u64,
    /// Its counters. Rings of one thread share workers, which only one of them shows.
    pub totals: Totals,
    /// Its file I/O.
    #[serde(flatten)]
    pub shapes: Shapes,
}

impl Row for Ring {
    type Key = u32;

    fn key(&self) -> u32 {
        self.id
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            totals: self.totals.since(&earlier.totals),
            shapes: self.shapes.since(&earlier.shapes),
            ..self.clone()
        }
    }

    fn is_idle(&self) -> bool {
        self.totals.is_idle()
    }
}

/// The rings of one process, added up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// Its id; 0 if it is outside the tracer's PID namespace.
    pub pid: u32,
    /// Its name. It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
    /// Whether it has ended.
    pub exited: bool,
    /// How many rings it used.
    pub rings: u32,
    /// Their counters.
    pub totals: Totals,
    /// Their file I/O.
    #[serde(flatten)]
    pub shapes: Shapes,
}

/// The requests with one opcode. The counts are exact, and the shapes come from timed requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operation {
    /// The opcode's name, such as `readv`.
    pub name: String,
    /// Whether these were file I/O. A `read` of a pipe has a row of its own.
    pub file: bool,
    /// Requests that have ended.
    pub completed: u64,
    /// Those that failed or were cancelled.
    pub errors: u64,
    /// Those that went to a worker.
    #[serde(default)]
    pub handed_over: u64,
    /// Bytes moved to or from files, or spliced.
    pub bytes: u64,
    /// Size, depth and latency.
    #[serde(flatten)]
    pub shapes: Shapes,
}

impl Row for Operation {
    type Key = (String, bool);

    fn key(&self) -> Self::Key {
        (self.name.clone(), self.file)
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            name: self.name.clone(),
            file: self.file,
            completed: self.completed.saturating_sub(earlier.completed),
            errors: self.errors.saturating_sub(earlier.errors),
            handed_over: self.handed_over.saturating_sub(earlier.handed_over),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            shapes: self.shapes.since(&earlier.shapes),
        }
    }

    fn is_idle(&self) -> bool {
        self.completed == 0
    }
}

/// Who ran a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    /// The submitting thread, with no worker.
    Inline,
    /// A worker, because the caller set `IOSQE_ASYNC`.
    Forced,
    /// A worker, because the kernel chose so.
    Fallback,
}

impl Path {
    /// Every path.
    pub const ALL: [Self; 3] = [Self::Inline, Self::Forced, Self::Fallback];

    /// The word for it, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Inline => "inline",
            Self::Forced => "forced",
            Self::Fallback => "fallback",
        }
    }
}

/// The successful reads or writes of one class of size and depth that took one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cell {
    /// Reads or writes.
    pub direction: Direction,
    /// Direct or buffered.
    pub direct: bool,
    /// Who ran them.
    pub path: Path,
    /// A power of two: the class runs up to the next. 0 takes all under 512, and 1 MiB all more.
    pub size_bytes: u64,
    /// A power of two, likewise, from 1 to 512.
    pub depth: u64,
    /// How many there were.
    pub requests: u64,
    /// The bytes that they moved.
    pub bytes: u64,
    /// How many were buffered reads that missed the page cache.
    pub cache_misses: u64,
    /// Nanoseconds from submission to completion.
    pub latency: Sum,
}

impl Cell {
    /// An empty cell.
    pub fn new(
        direction: Direction,
        direct: bool,
        path: Path,
        size_bytes: u64,
        depth: u64,
    ) -> Self {
        let (requests, bytes, cache_misses, latency) = Default::default();
        Self {
            direction,
            direct,
            path,
            size_bytes,
            depth,
            requests,
            bytes,
            cache_misses,
            latency,
        }
    }
}

impl Row for Cell {
    type Key = (bool, bool, Path, u64, u64);

    fn key(&self) -> Self::Key {
        let write = self.direction == Direction::Write;
        (write, self.direct, self.path, self.size_bytes, self.depth)
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            cache_misses: self.cache_misses.saturating_sub(earlier.cache_misses),
            latency: self.latency.since(&earlier.latency),
            ..*self
        }
    }

    fn is_idle(&self) -> bool {
        self.requests == 0
    }
}

/// The reads and writes that one block device completed, for the whole host. Stacked devices show
/// the same I/O at each layer, so never add devices up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// The kernel's name for the whole disk, such as `nvme0n1`.
    pub device: String,
    /// Whether it takes bios and makes no requests (dm, md, zram). Then the figures count bios.
    pub bio_based: bool,
    /// Requests completed.
    pub requests: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The part of `bytes` that was written.
    pub written_bytes: u64,
    /// Requests that failed.
    pub errors: u64,
    /// Requests at the device now.
    pub in_flight: u64,
    /// The target's requests.
    pub target_requests: u64,
    /// The target's bytes.
    pub target_bytes: u64,
    /// Bytes that no process can be named for, such as writeback. The rest are the neighbours'.
    pub unattributed_bytes: u64,
    /// The target's requests that a cgroup's limit held back.
    #[serde(default)]
    pub throttled_requests: u64,
    /// That limit's file and value. It comes from outside: pass it through `text::safe`.
    #[serde(default)]
    pub throttle: Option<String>,
    /// Its latency when it had little to do, since the probes were attached.
    #[serde(default)]
    pub unloaded: Vec<Unloaded>,
    /// Size, depth and latency, with every request timed.
    #[serde(flatten)]
    pub shapes: Shapes,
}

/// A device's requests of one kind that were issued with at most three others in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unloaded {
    /// Reads or writes.
    pub direction: Direction,
    /// Their class of size, as in [`Cell`].
    pub size_bytes: u64,
    /// Nanoseconds from issue to completion.
    pub latency: Sum,
}

impl Device {
    /// The mean time that it takes, with little else to do, over requests like most of these.
    pub fn unloaded_ns(&self) -> Option<f64> {
        let writes = self.written_bytes > self.bytes / 2;
        let size = self.shapes.size_bytes.mean()? as u64;
        let class = (1 << size.checked_ilog2()?).min(1 << 20);
        let alike = |row: &&Unloaded| {
            (row.direction == Direction::Write, row.size_bytes) == (writes, class)
        };
        self.unloaded.iter().find(alike)?.latency.mean()
    }

    /// The bytes of processes outside the target.
    pub fn neighbour_bytes(&self) -> u64 {
        self.bytes
            .saturating_sub(self.target_bytes)
            .saturating_sub(self.unattributed_bytes)
    }
}

impl Row for Device {
    type Key = String;

    fn key(&self) -> String {
        self.device.clone()
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            device: self.device.clone(),
            bio_based: self.bio_based,
            requests: self.requests.saturating_sub(earlier.requests),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            written_bytes: self.written_bytes.saturating_sub(earlier.written_bytes),
            errors: self.errors.saturating_sub(earlier.errors),
            in_flight: self.in_flight,
            target_requests: self.target_requests.saturating_sub(earlier.target_requests),
            target_bytes: self.target_bytes.saturating_sub(earlier.target_bytes),
            unattributed_bytes: self
                .unattributed_bytes
                .saturating_sub(earlier.unattributed_bytes),
            throttled_requests: self
                .throttled_requests
                .saturating_sub(earlier.throttled_requests),
            throttle: self.throttle.clone(),
            unloaded: self.unloaded.clone(),
            shapes: self.shapes.since(&earlier.shapes),
        }
    }

    fn is_idle(&self) -> bool {
        self.requests | self.in_flight == 0
    }
}

/// A file request that took, or has been outstanding, longer than a threshold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlier {
    /// When it was submitted, counted from when the probes were attached.
    pub at_ns: u64,
    /// Its [`Ring::id`].
    pub ring: u32,
    /// The process that submitted it.
    pub pid: u32,
    /// That process's name. It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
    /// The opcode's name.
    pub operation: String,
    /// Who ran it.
    pub path: Path,
    /// Its descriptor, or its index among the ring's registered files.
    pub fd: i64,
    /// Where in the file it began; -1 for the file's own position.
    pub offset: i64,
    /// The bytes asked for.
    pub size_bytes: u64,
    /// How long it took, or has taken so far.
    pub latency_ns: u64,
    /// How long it waited for a worker, if it did and the start was seen.
    pub dispatch_ns: Option<u64>,
    /// How long it has waited to be reaped, if its device I/O was seen to end.
    pub reap_ns: Option<u64>,
    /// Bytes, or a negative error number. Absent while it is outstanding.
    pub result: Option<i64>,
}
