//! What /proc tells of rings that the probes cannot see, since nothing is submitted to them.

use std::fs;
use std::path::{Path, PathBuf};

use ringtune_bpf::Target;
use ringtune_model::finding::{Finding, Severity};
use ringtune_model::kernel::Snapshot;
use ringtune_model::units::{size, time};

use super::findings::{ENOUGH, STALLED_ADVICE, name_first};

const IO_URING_ENTER: &str = "426";
const ENTER_NO_IOWAIT: u64 = 1 << 7;
/// A shorter look could take a slow request for a stuck one.
const STUCK_NS: u64 = 900_000_000;

/// The looks that have been taken at a target's processes.
pub struct Waiting {
    target: Target,
    looks: u32,
    /// Those that found a thread in iowait on a ring.
    iowait_looks: u32,
    /// The processes that had rings, at the latest look that found any.
    holders: Vec<Holder>,
}

/// A process with rings.
struct Holder {
    pid: u32,
    name: String,
    rings: usize,
    /// Requests that were submitted, have not ended, and wait for no socket or pipe.
    outstanding: u64,
    /// Whether a thread waits on a ring in a way that the kernel counts as iowait.
    in_iowait: bool,
    /// Whether one of its kernel workers is in an uninterruptible sleep.
    has_stuck_worker: bool,
}

impl Waiting {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            looks: 0,
            iowait_looks: 0,
            holders: Vec::new(),
        }
    }

    /// Takes a look, unless the target has file I/O that the probes see.
    pub fn look(&mut self, interval: &Snapshot) {
        self.looks += 1;
        if interval.uring.submitted > 0 || interval.uring.in_flight > 0 {
            return;
        }
        let holders: Vec<_> = self
            .target
            .processes()
            .into_iter()
            .filter_map(Holder::of)
            .collect();
        self.iowait_looks += u32::from(holders.iter().any(|holder| holder.in_iowait));
        if !holders.is_empty() {
            self.holders = holders;
        }
    }

    /// What the looks add to `all` that the probes have seen, with the sentence on the limit if
    /// they change it.
    pub fn conclude(&self, all: &Snapshot) -> (Option<Finding>, Option<String>) {
        let is_unseen = all.totals.submitted() == 0 && all.lost == 0;
        if is_unseen && let Some(finding) = self.stalled(all) {
            return (
                Some(finding),
                Some("The target's requests are stuck.".to_owned()),
            );
        }
        let rings: usize = self.holders.iter().map(|holder| holder.rings).sum();
        let is_idle = is_unseen && all.totals.file().outside_requests < ENOUGH;
        let idle = (is_idle && rings > 0).then(|| {
            let outstanding: u64 = self.holders.iter().map(|holder| holder.outstanding).sum();
            let older = (outstanding > 0)
                .then(|| format!(", with {outstanding} older requests outstanding"));
            format!(
                "The target has {rings} rings open and is idle{}.",
                older.unwrap_or_default()
            )
        });
        let unused = || no_io_uring(all).filter(|_| rings == 0);
        (self.iowait(all).or_else(unused), idle)
    }

    fn named(&self, finding: impl Fn(&Holder) -> Option<Finding>) -> Option<Finding> {
        name_first(
            self.holders
                .iter()
                .filter_map(|holder| Some((holder.pid, &*holder.name, finding(holder)?))),
        )
    }

    fn stalled(&self, all: &Snapshot) -> Option<Finding> {
        let disk = stuck_disk(all);
        self.named(|holder| {
            let place = disk
                .as_ref()
                .map(|disk| format!("; {disk} has requests at work and completes none"));
            let is_stuck =
                all.elapsed_ns >= STUCK_NS && (disk.is_some() || holder.has_stuck_worker);
            (holder.outstanding > 0 && is_stuck).then(|| {
                let evidence = format!(
                    "{} requests that are older than the trace have not ended in {}{}",
                    holder.outstanding,
                    time(all.elapsed_ns as f64),
                    place.unwrap_or_default()
                );
                Finding::new(
                    "stalled-requests",
                    Severity::Warning,
                    evidence,
                    STALLED_ADVICE,
                )
            })
        })
    }

    fn iowait(&self, all: &Snapshot) -> Option<Finding> {
        let disk_is_stuck = stuck_disk(all).is_some();
        self.named(|holder| {
            let is_idle = holder.outstanding == 0 || !(holder.has_stuck_worker || disk_is_stuck);
            (holder.in_iowait && is_idle && 2 * self.iowait_looks >= self.looks).then(|| {
                let evidence = "a thread waits on a ring with no file I/O in flight, and the kernel \
                    counts that as iowait; it is no disk load";
                let advice = "Nothing is slow. To keep it out of iowait and of /proc/pressure/io, call \
                    io_uring_set_iowait(ring, false), which sets IORING_ENTER_NO_IOWAIT (Linux 6.15), \
                    or wait for the ring's descriptor with poll or epoll.";
                Finding::new("ring-iowait", Severity::Info, evidence, advice)
            })
        })
    }
}

impl Holder {
    fn of(pid: u32) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let is_ring = |path: &PathBuf| {
            fs::read_link(path).is_ok_and(|link| link == Path::new("anon_inode:[io_uring]"))
        };
        let rings: Vec<_> = entries(&folder.join("fd")).filter(is_ring).collect();
        if rings.is_empty() {
            return None;
        }
        let facts = rings
            .iter()
            .filter_map(|ring| Some(read(&folder.join("fdinfo").join(ring.file_name()?))));
        let (pending, polled) = facts
            .map(|facts| pending(&facts))
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let threads: Vec<_> = entries(&folder.join("task")).collect();
        let is_stuck_worker = |thread: &PathBuf| {
            let stat = read(&thread.join("stat"));
            stat.contains("(iou-wrk-") && stat.contains(") D ")
        };
        Some(Self {
            pid,
            name: read(&folder.join("comm")).trim_end_matches('\n').to_owned(),
            rings: rings.len(),
            outstanding: pending.saturating_sub(polled),
            in_iowait: pending + polled > 0
                && threads.iter().any(|thread| waits_on_ring(thread))
                && host_has_iowait(),
            has_stuck_worker: threads.iter().any(is_stuck_worker),
        })
    }
}

/// From a ring's fdinfo: the requests with no completion yet, and those that wait for readiness.
fn pending(facts: &str) -> (u64, u64) {
    let number = |label| {
        facts
            .lines()
            .find_map(|line| line.strip_prefix(label)?.trim().parse::<u32>().ok())
    };
    let ahead = number("SqHead:")
        .zip(number("CqTail:"))
        .map(|(taken, posted)| taken.wrapping_sub(posted));
    let polled = facts
        .lines()
        .filter(|line| line.contains("task_works="))
        .count();
    // A request with many completions puts them ahead instead.
    (
        ahead.map_or(0, |ahead| ahead.cast_signed().max(0).unsigned_abs().into()),
        polled as u64,
    )
}

fn waits_on_ring(thread: &Path) -> bool {
    let call = read(&thread.join("syscall"));
    let flags = match call.split(' ').collect::<Vec<_>>()[..] {
        [IO_URING_ENTER, _, _, _, flags, ..] => {
            u64::from_str_radix(flags.trim_start_matches("0x"), 16).ok()
        }
        _ => None,
    };
    // A worker shows the call of the thread that started it.
    flags.is_some_and(|flags| flags & ENTER_NO_IOWAIT == 0)
        && !read(&thread.join("comm")).starts_with("iou-")
}

fn host_has_iowait() -> bool {
    !read(Path::new("/proc/stat")).contains("procs_blocked 0\n")
}

/// The disks that have requests at work now.
fn busy_disks() -> impl Iterator<Item = String> {
    let is_busy = |disk: &PathBuf| {
        read(&disk.join("inflight"))
            .split_whitespace()
            .any(|count| count != "0")
    };
    let disks = entries(Path::new("/sys/block")).filter(is_busy);
    disks.filter_map(|disk| Some(disk.file_name()?.to_string_lossy().into_owned()))
}

/// One of those that has completed nothing while the probes have watched.
fn stuck_disk(all: &Snapshot) -> Option<String> {
    busy_disks().find(|disk| {
        !all.block
            .iter()
            .any(|row| row.device == *disk && row.requests > 0)
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// For a target that has been watched from start to end and submitted nothing.
pub fn no_io_uring(all: &Snapshot) -> Option<Finding> {
    let bytes = all.totals.file().block_bytes;
    let elsewhere = (bytes > 0).then(|| {
        format!(
            " It moved {} to or from devices by other means.",
            size(bytes as f64)
        )
    });
    let evidence = format!(
        "The target submitted nothing through io_uring in {}.{}",
        time(all.elapsed_ns as f64),
        elsewhere.unwrap_or_default()
    );
    let advice = match all.outside.iter().any(|user| user.name == "postgres") {
        true => {
            "That is no fault: PostgreSQL reads through its I/O workers by default, and makes the \
                 reads of an index scan itself under every setting."
        }
        false => {
            "Trace it while it is busy; `ringtune check --pid` shows whether it has a ring. \
                  PostgreSQL 18 has rings only if its io_method says so."
        }
    };
    (all.totals.submitted() == 0 && all.lost == 0)
        .then(|| Finding::new("no-io-uring", Severity::Info, evidence, advice))
}
