//! The memory that the probes share with the loader. `probes/layout.h` explains each field.
//!
//! The kernel writes it at any moment, so every field of a mapped type is an atomic.
#![expect(unsafe_code, reason = "declares that these types are plain data")]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use ringtune_model::kernel;

pub const BUCKETS: usize = ringtune_model::Histogram::BUCKETS;
pub const OPCODES: usize = 80;
pub const SIZE_CLASSES: usize = 13;
pub const DEPTH_CLASSES: usize = 10;

pub const PATH_BYTES: usize = 512 + 256;
const POSTED: usize = 16;

pub const NAMING_DEVICE: u32 = 0;
pub const NAMING_CUT: u32 = 1;
pub const NAMING_FILESYSTEM: u32 = 2;

pub const TARGET_PROCESSES: u64 = 0;
pub const TARGET_CGROUP: u64 = 1;
pub const TARGET_ALL: u64 = 2;

pub const HELD: u64 = 1;
pub const TRACKED_REQUEST: u8 = 1;
pub const FLOW_APART: u8 = 3;

/// A type for which any bytes are a valid value.
///
/// # Safety
///
/// It must be `repr(C)` and made only of atomic integers.
pub unsafe trait Plain: Sync + Sized {
    /// A copy of the value in `bytes`, if they are as many as it needs.
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        // SAFETY: the length is checked, the read needs no alignment, and any bytes are valid.
        (bytes.len() == size_of::<Self>())
            .then(|| unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }
}

// SAFETY: each is an atomic integer, or is declared below as `repr(C)` and made only of those.
unsafe impl Plain for AtomicU64 {}
// SAFETY: as above.
unsafe impl Plain for Ring {}
// SAFETY: as above.
unsafe impl Plain for Shapes {}
// SAFETY: as above.
unsafe impl Plain for Shard {}
// SAFETY: as above.
unsafe impl Plain for Host {}
// SAFETY: as above.
unsafe impl Plain for Device {}
// SAFETY: as above.
unsafe impl Plain for Tracked {}
// SAFETY: as above.
unsafe impl Plain for Outlier {}
// SAFETY: as above.
unsafe impl Plain for FileRecord {}
// SAFETY: as above.
unsafe impl Plain for UserRecord {}
// SAFETY: as above.
unsafe impl Plain for Failure {}

#[repr(C)]
pub struct Sum {
    count: AtomicU64,
    total: AtomicU64,
}

#[repr(C)]
pub struct Histogram {
    total: AtomicU64,
    max: AtomicU64,
    buckets: [AtomicU64; BUCKETS],
}

#[repr(C)]
pub struct Flow {
    pub submitted: AtomicU64,
    depth_sum: AtomicU64,
    direct: AtomicU64,
    forced: AtomicU64,
    pub completed: AtomicU64,
    bytes: AtomicU64,
    cache_hits: AtomicU64,
    cache_misses: AtomicU64,
    errors: AtomicU64,
    fallback: AtomicU64,
    serialized: AtomicU64,
    block_requests: AtomicU64,
    block_bytes: AtomicU64,
    outside_requests: AtomicU64,
    outside_bytes: AtomicU64,
    throttled: AtomicU64,
    turned_back: AtomicU64,
    blocked_ns: AtomicU64,
    queue_full_ns: AtomicU64,
    parts: [AtomicU64; kernel::Part::ALL.len()],
    latency: Sum,
    dispatch: Sum,
    inline_service: Sum,
    inline_bytes: AtomicU64,
    reap: Sum,
    device_latency: Sum,
    at_cap: Sum,
}

#[repr(C)]
pub struct Thread {
    _tid: AtomicU32,
    pub cpu: AtomicU32,
    _counters: [AtomicU64; 2],
    span_ns: AtomicU64,
    running_ns: AtomicU64,
    runnable_ns: AtomicU64,
    _step: [AtomicU64; 3],
}

#[repr(C)]
pub struct PoolHalf {
    live: AtomicU32,
    peak: AtomicU32,
    cap: AtomicU32,
}

#[repr(C)]
pub struct Ring {
    pub key: [AtomicU64; 2],
    pub id: AtomicU32,
    pub closed: AtomicU32,
    pub pid: AtomicU32,
    pub setup_flags: AtomicU32,
    pub sq_entries: AtomicU32,
    pub cq_entries: AtomicU32,
    _sampling: [AtomicU32; 4],
    _run: [AtomicU32; 2],
    _previous: [AtomicU64; 2],
    pub last_timed_ns: AtomicU64,
    pub timed: AtomicU64,
    pub overflows: AtomicU64,
    pub pool: AtomicU64,
    pub halves: [PoolHalf; 2],
    pub calls: AtomicU64,
    _released_ns: AtomicU64,
    pub backlog: Sum,
    pub thread: Thread,
    _watching: [AtomicU64; 3],
    _posted: [[AtomicU64; 3]; POSTED],
    pub name: [AtomicU8; 16],
    pub flows: [Flow; 4],
    pub disk: [AtomicU8; 32],
}

#[repr(C)]
pub struct Shapes {
    size: Histogram,
    depth: Histogram,
    latency: Histogram,
}

#[repr(C)]
pub struct Cell {
    pub requests: AtomicU64,
    pub bytes: AtomicU64,
    pub cache_misses: AtomicU64,
    pub latency: Sum,
}

#[repr(C)]
pub struct Operation {
    pub completed: AtomicU64,
    pub bytes: AtomicU64,
    pub errors: AtomicU64,
    pub handed_over: AtomicU64,
}

pub type Grid = [[Cell; DEPTH_CLASSES]; SIZE_CLASSES];

#[repr(C)]
pub struct Shard {
    pub cells: [[[Grid; 3]; 2]; 2],
    pub operations: [[Operation; OPCODES]; 2],
}

#[repr(C)]
pub struct Host {
    pub rings_used: AtomicU64,
    pub ring_ids: AtomicU64,
    pub lost: AtomicU64,
    pub handed_over: AtomicU64,
    pub watch: AtomicU64,
    pub seen: AtomicU64,
    pub allowance: AtomicU64,
    pub dispatch: Histogram,
    pub handover: Histogram,
    pub inline_service: Histogram,
    pub device_service: Histogram,
    pub reap: Histogram,
    pub operations: [[Shapes; OPCODES]; 2],
}

#[repr(C)]
pub struct Device {
    pub name: [AtomicU8; 32],
    pub bio_based: AtomicU64,
    pub in_flight: AtomicU64,
    pub errors: AtomicU64,
    pub written_bytes: AtomicU64,
    pub target_requests: AtomicU64,
    pub target_bytes: AtomicU64,
    pub kernel_bytes: AtomicU64,
    pub throttled: AtomicU64,
    pub throttle_cgroup: AtomicU64,
    pub unloaded: [[Sum; SIZE_CLASSES]; 2],
    pub shapes: Shapes,
}

#[repr(C)]
pub struct FileRecord {
    pub key: AtomicU64,
    pub ready: AtomicU32,
    pub pid: AtomicU32,
    pub device: AtomicU32,
    pub naming: AtomicU32,
    pub deleted: AtomicU32,
    _last_user: [AtomicU32; 3],
    _io_cgroup: AtomicU64,
    pub requests: AtomicU64,
    pub bytes: AtomicU64,
    pub outside_requests: AtomicU64,
    pub outside_bytes: AtomicU64,
}

#[repr(C)]
pub struct UserRecord {
    pub key: AtomicU64,
    pub ready: AtomicU32,
    pub pid: AtomicU32,
    pub name: [AtomicU8; 16],
    pub requests: [AtomicU64; 2],
    pub bytes: [AtomicU64; 2],
    pub throttled: AtomicU64,
    _in_flight: AtomicU64,
    pub depth_sum: AtomicU64,
    pub latency_ns: AtomicU64,
    pub active_ns: AtomicU64,
    _last_ns: AtomicU64,
}

#[repr(C)]
pub struct Failure {
    pub count: AtomicU64,
    pub pid: AtomicU32,
    pub direct: AtomicU32,
    pub offset: AtomicU64,
    pub length: AtomicU64,
    pub device: AtomicU64,
    pub name: [AtomicU8; 16],
}

#[repr(C)]
pub struct Tracked {
    pub key: AtomicU64,
    pub ring_id: AtomicU32,
    pub ring: AtomicU16,
    pub kind: AtomicU8,
    pub weight: AtomicU8,
    _batch: AtomicU32,
    pub length: AtomicU32,
    _depth: AtomicU16,
    pub opcode: AtomicU8,
    pub flow: AtomicU8,
    pub path: AtomicU8,
    _marks: [AtomicU8; 7],
    _file: [AtomicU16; 2],
    pub begun_ns: AtomicU64,
    pub queued_ns: AtomicU64,
    pub started_ns: AtomicU64,
    _issued_ns: AtomicU64,
    pub served_ns: AtomicU64,
    pub offset: AtomicU64,
    pub fd: AtomicU32,
    _tid: AtomicU32,
    _account: [AtomicU64; 4],
}

#[repr(C)]
pub struct Outlier {
    pub request: Tracked,
    pub ended_ns: AtomicU64,
    pub result: AtomicU64,
}

/// The text up to the first zero byte.
pub fn name(bytes: &[AtomicU8]) -> String {
    let bytes = bytes
        .iter()
        .map(|byte| byte.load(Relaxed))
        .take_while(|byte| *byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}

impl Sum {
    pub fn read(&self) -> kernel::Sum {
        kernel::Sum {
            count: self.count.load(Relaxed),
            total: self.total.load(Relaxed),
        }
    }
}

impl Thread {
    pub fn read(&self) -> kernel::Threads {
        kernel::Threads {
            span_ns: self.span_ns.load(Relaxed),
            running_ns: self.running_ns.load(Relaxed),
            runnable_ns: self.runnable_ns.load(Relaxed),
        }
    }
}

impl PoolHalf {
    pub fn read(&self) -> kernel::Workers {
        kernel::Workers {
            live: self.live.load(Relaxed),
            peak: self.peak.load(Relaxed),
            cap: self.cap.load(Relaxed),
        }
    }
}

impl Histogram {
    pub fn read(&self) -> ringtune_model::Histogram {
        let counts = self.buckets.each_ref().map(|count| count.load(Relaxed));
        let top = counts.iter().rposition(|count| *count > 0).unwrap_or(0);
        let max = self
            .max
            .load(Relaxed)
            .max(ringtune_model::Histogram::floor(top));
        ringtune_model::Histogram::from_parts(counts, self.total.load(Relaxed), max)
    }

    /// The same, unless it is empty.
    pub fn read_filled(&self) -> Option<ringtune_model::Histogram> {
        Some(self.read()).filter(|histogram| histogram.count() > 0)
    }
}

impl Shapes {
    pub fn read(&self) -> kernel::Shapes {
        let mut shapes = kernel::Shapes::default();
        shapes.size_bytes = self.size.read();
        shapes.depth = self.depth.read();
        shapes.latency_ns = self.latency.read();
        shapes
    }
}

impl Flow {
    pub fn read(&self) -> kernel::Flow {
        let mut flow = kernel::Flow::default();
        // Completions first, so that they never seem to outnumber submissions.
        flow.completed = self.completed.load(std::sync::atomic::Ordering::Acquire);
        flow.submitted = self.submitted.load(Relaxed);
        flow.errors = self.errors.load(Relaxed);
        flow.bytes = self.bytes.load(Relaxed);
        flow.direct = self.direct.load(Relaxed);
        flow.forced_async = self.forced.load(Relaxed);
        flow.fallback_async = self.fallback.load(Relaxed);
        flow.serialized = self.serialized.load(Relaxed);
        flow.cache_hits = self.cache_hits.load(Relaxed);
        flow.cache_misses = self.cache_misses.load(Relaxed);
        flow.depth_sum = self.depth_sum.load(Relaxed);
        flow.inline_bytes = self.inline_bytes.load(Relaxed);
        flow.block_requests = self.block_requests.load(Relaxed);
        flow.block_bytes = self.block_bytes.load(Relaxed);
        flow.outside_requests = self.outside_requests.load(Relaxed);
        flow.outside_bytes = self.outside_bytes.load(Relaxed);
        flow.throttled = self.throttled.load(Relaxed);
        flow.turned_back = self.turned_back.load(Relaxed);
        flow.blocked_ns = self.blocked_ns.load(Relaxed);
        flow.queue_full_ns = self.queue_full_ns.load(Relaxed);
        flow.time_ns = kernel::Parts::new(|part| self.parts[part as usize].load(Relaxed));
        flow.latency = self.latency.read();
        flow.dispatch = self.dispatch.read();
        flow.inline = self.inline_service.read();
        flow.reap = self.reap.read();
        flow.device_latency = self.device_latency.read();
        flow.at_cap = self.at_cap.read();
        flow
    }
}
