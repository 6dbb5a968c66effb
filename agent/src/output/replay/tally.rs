//! Who read what: each process, file and device, added up over frames.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ringtune_model::Histogram;
use ringtune_model::frame::{Frame, Process, cached_share};
use ringtune_model::kernel::{File, Flow};
use serde::Serialize;

/// So many processes, files and devices are told apart. Later ones go in one row.
const MOST_ROWS: usize = 50_000;
/// The name of that row, and of the rings that a recording had already added up.
const OTHERS: &str = "(others)";

#[derive(Debug, Default)]
pub struct Tally {
    processes: BTreeMap<(u32, String), Reader>,
    files: BTreeMap<(String, String), File>,
    devices: BTreeMap<String, Disk>,
}

/// One process.
#[derive(Debug, Default, Serialize)]
pub struct Reader {
    pub pid: u32,
    pub name: String,
    pub user: Option<String>,
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// The part of those two that went to a disk without io_uring.
    pub outside_bytes: u64,
    pub requests: u64,
    pub cached_share: Option<f64>,
    pub mean_latency_ns: Option<f64>,
    /// Its processor time in the frames that it was active in.
    pub cpu_seconds: Option<f64>,
    #[serde(skip)]
    reads: Flow,
    #[serde(skip)]
    outside_reads: u64,
    /// The requests that were timed, and their nanoseconds.
    #[serde(skip)]
    timed: (f64, f64),
}

/// One device, with all of the host's I/O on it.
#[derive(Debug, Default, Serialize)]
pub struct Disk {
    pub device: String,
    pub requests: u64,
    pub bytes: u64,
    pub written_bytes: u64,
    pub latency_ns: Histogram,
}

impl Tally {
    pub fn add(&mut self, frame: &Frame) {
        for process in Process::all(frame) {
            let is_many = process.pid == 0 && process.name.starts_with('(');
            let key = (!is_many).then(|| (process.pid, process.name.clone()));
            let reader = row(&mut self.processes, key, || (0, OTHERS.into()));
            reader.add(&process, frame.interval_ns);
        }
        let Some(kernel) = &frame.kernel else {
            return;
        };
        for file in &kernel.files {
            let key = Some((file.path.clone(), file.device.clone()));
            let sum = row(&mut self.files, key, || (File::REST.into(), String::new()));
            sum.add(file);
            (sum.database, sum.relation, sum.deleted) =
                (file.database, file.relation, file.deleted);
        }
        for device in &kernel.block {
            let sum = row(&mut self.devices, Some(device.device.clone()), || {
                OTHERS.into()
            });
            sum.requests = sum.requests.saturating_add(device.requests);
            sum.bytes = sum.bytes.saturating_add(device.bytes);
            sum.written_bytes = sum.written_bytes.saturating_add(device.written_bytes);
            sum.latency_ns.merge(&device.shapes.latency_ns);
        }
    }

    /// The rows of each kind, the busiest first.
    pub fn into_rows(self) -> (Vec<Reader>, Vec<File>, Vec<Disk>) {
        let reader = |((pid, name), reader): (_, Reader)| Reader {
            pid,
            name,
            cached_share: cached_share(&reader.reads, reader.outside_reads),
            mean_latency_ns: (reader.timed.0 > 0.0).then(|| reader.timed.1 / reader.timed.0),
            ..reader
        };
        let mut processes = Vec::from_iter(self.processes.into_iter().map(reader));
        processes.retain(|it| it.requests > 0);
        processes.sort_by_key(|it| Reverse(it.read_bytes.saturating_add(it.written_bytes)));
        let file = |((path, device), mut file): (_, File)| {
            (file.path, file.device) = (path, device);
            file
        };
        let files = Vec::from_iter(self.files.into_iter().map(file));
        let disks = self.devices.into_iter();
        let mut disks = Vec::from_iter(disks.map(|(device, disk)| Disk { device, ..disk }));
        disks.sort_by_key(|disk| Reverse(disk.bytes));
        (processes, File::busiest(&files, MOST_ROWS), disks)
    }
}

/// The row of `key`, or the one for the rest if there is no key or no room.
fn row<K: Ord, V: Default>(rows: &mut BTreeMap<K, V>, key: Option<K>, rest: fn() -> K) -> &mut V {
    let key = key.filter(|key| rows.len() < MOST_ROWS || rows.contains_key(key));
    rows.entry(key.unwrap_or_else(rest)).or_default()
}

impl Reader {
    fn add(&mut self, process: &Process, interval_ns: u64) {
        let (totals, outside, file) = (&process.totals, &process.outside, process.totals.file());
        for (sum, more) in [
            (
                &mut self.read_bytes,
                [totals.reads.bytes, outside.read_bytes],
            ),
            (
                &mut self.written_bytes,
                [totals.writes.bytes, outside.written_bytes],
            ),
            (&mut self.outside_bytes, [0, outside.bytes()]),
            (
                &mut self.requests,
                [file.completed, outside.reads.saturating_add(outside.writes)],
            ),
            (&mut self.outside_reads, [0, outside.reads]),
        ] {
            *sum = sum.saturating_add(more[0]).saturating_add(more[1]);
        }
        self.reads += totals.reads;
        self.timed.0 += file.latency.count as f64 + outside.reads as f64;
        self.timed.1 += file.latency.total as f64 + outside.latency_ns as f64;
        if let Some(task) = process.task {
            self.user.get_or_insert_with(|| task.user.clone());
            if let Some(cores) = task.cores {
                *self.cpu_seconds.get_or_insert(0.0) += cores * interval_ns as f64 / 1e9;
            }
        }
    }
}
