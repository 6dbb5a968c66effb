//! Which files the target's I/O goes to, and which of its processes use a disk without io_uring.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize, Serializer};

use super::{Row, Sum};

/// So many files, or processes, have a row of their own in JSON.
const SAVED_ROWS: usize = 32;

/// The reads and writes of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct File {
    /// As its first user saw it. It comes from outside: pass it through `text::safe` to print it.
    pub path: String,
    /// The block device of its filesystem, or else that filesystem's type.
    pub device: String,
    /// Whether it was used with no name left.
    pub deleted: bool,
    /// Requests through io_uring that have ended, and `outside_requests`.
    pub requests: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Block requests that no ring asked for.
    pub outside_requests: u64,
    /// Their bytes.
    pub outside_bytes: u64,
    /// In a PostgreSQL data folder, the database's OID; 0 for a shared catalog.
    pub database: Option<u32>,
    /// There, the relation's file number, which `pg_filenode_relation` turns into a name.
    pub relation: Option<u32>,
}

impl File {
    /// The `path` of the row that stands for all files without one.
    pub const REST: &str = "(other files)";

    /// Adds the counts of `other`.
    pub fn add(&mut self, other: &Self) {
        self.deleted &= other.deleted;
        self.requests = self.requests.saturating_add(other.requests);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.outside_requests = self.outside_requests.saturating_add(other.outside_requests);
        self.outside_bytes = self.outside_bytes.saturating_add(other.outside_bytes);
    }

    /// The `count` busiest of `files`, and then one row for the rest, if there are any.
    pub fn busiest(files: &[Self], count: usize) -> Vec<Self> {
        let mut ranked: Vec<_> = files.iter().collect();
        ranked.sort_by_key(|file| {
            (
                file.path == Self::REST,
                Reverse((file.bytes, file.requests)),
            )
        });
        let named = ranked
            .iter()
            .take(count)
            .take_while(|file| file.path != Self::REST);
        let mut rows: Vec<Self> = named.map(|file| (*file).clone()).collect();
        let mut rest = Self {
            path: Self::REST.to_owned(),
            ..Self::default()
        };
        ranked[rows.len()..].iter().for_each(|file| rest.add(file));
        rows.extend((!rest.is_idle()).then_some(rest));
        rows
    }
}

impl Row for File {
    type Key = (String, String);

    fn key(&self) -> Self::Key {
        (self.path.clone(), self.device.clone())
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            outside_requests: self
                .outside_requests
                .saturating_sub(earlier.outside_requests),
            outside_bytes: self.outside_bytes.saturating_sub(earlier.outside_bytes),
            ..self.clone()
        }
    }

    fn is_idle(&self) -> bool {
        self.requests == 0
    }
}

/// The block requests that one process made without io_uring.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DiskUser {
    /// Its id; 0 if it is outside the tracer's PID namespace.
    pub pid: u32,
    /// Its name. It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
    /// Whether it is one of PostgreSQL's I/O workers.
    pub io_worker: bool,
    /// Reads completed.
    pub reads: u64,
    /// Their bytes.
    pub read_bytes: u64,
    /// Writes completed. Those that the kernel writes back later belong to no process.
    pub writes: u64,
    /// Their bytes.
    pub written_bytes: u64,
    /// Reads and writes that a cgroup's limit held back.
    pub throttled: u64,
    /// The sum, over its reads, of how many it then had at a device, the new one included.
    pub depth_sum: u64,
    /// The sum of the times that devices took over its reads.
    pub latency_ns: u64,
    /// The time in which it was reading, without pauses of 0.1 s or more.
    pub active_ns: u64,
}

impl DiskUser {
    /// The mean number of its reads at a device.
    pub fn mean_depth(&self) -> Option<f64> {
        self.mean_of(self.depth_sum)
    }

    /// The mean time of a read.
    pub fn mean_latency_ns(&self) -> Option<f64> {
        self.mean_of(self.latency_ns)
    }

    /// The mean bytes of a read.
    pub fn mean_size(&self) -> Option<f64> {
        self.mean_of(self.read_bytes)
    }

    /// The bytes that it read and wrote.
    pub fn bytes(&self) -> u64 {
        self.read_bytes.saturating_add(self.written_bytes)
    }

    /// Adds the counts of `other`.
    pub fn add(&mut self, other: &Self) {
        *self = self.combined(other, u64::saturating_add);
    }

    /// The `count` busiest of `users`.
    pub fn busiest(users: &[Self], count: usize) -> Vec<&Self> {
        let mut ranked: Vec<_> = users.iter().collect();
        ranked.sort_by_key(|user| Reverse(user.bytes()));
        ranked.truncate(count);
        ranked
    }

    fn mean_of(&self, total: u64) -> Option<f64> {
        Sum {
            count: self.reads,
            total,
        }
        .mean()
    }

    fn combined(&self, other: &Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            reads: by(self.reads, other.reads),
            read_bytes: by(self.read_bytes, other.read_bytes),
            writes: by(self.writes, other.writes),
            written_bytes: by(self.written_bytes, other.written_bytes),
            throttled: by(self.throttled, other.throttled),
            depth_sum: by(self.depth_sum, other.depth_sum),
            latency_ns: by(self.latency_ns, other.latency_ns),
            active_ns: by(self.active_ns, other.active_ns),
            ..self.clone()
        }
    }
}

impl Row for DiskUser {
    type Key = (u32, String);

    fn key(&self) -> Self::Key {
        (self.pid, self.name.clone())
    }

    fn since(&self, earlier: &Self) -> Self {
        self.combined(earlier, u64::saturating_sub)
    }

    fn is_idle(&self) -> bool {
        self.reads | self.writes == 0
    }
}

pub(super) fn save_files<S: Serializer>(files: &[File], serializer: S) -> Result<S::Ok, S::Error> {
    File::busiest(files, SAVED_ROWS).serialize(serializer)
}

pub(super) fn save_users<S: Serializer>(
    users: &[DiskUser],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    DiskUser::busiest(users, SAVED_ROWS).serialize(serializer)
}
