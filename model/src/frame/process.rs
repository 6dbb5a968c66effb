//! All that a frame says of one process: its rings, its other disk I/O, and whose it is.

use std::collections::HashMap;

use super::{Frame, Task};
use crate::kernel::{DiskUser, Flow, Shapes, Totals};

/// One process in one frame.
#[derive(Debug, Default)]
pub struct Process<'a> {
    /// Its id; 0 for a row that adds up many, or if it is outside the tracer's PID namespace.
    pub pid: u32,
    /// Its name. It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
    /// Whether it has ended.
    pub exited: bool,
    /// Its user, or nothing if that is not known.
    pub user: String,
    /// What /proc showed of it.
    pub task: Option<&'a Task>,
    /// The counters of its rings.
    pub totals: Totals,
    /// Their file I/O.
    pub shapes: Shapes,
    /// What it asked of a disk in other ways.
    pub outside: DiskUser,
}

impl<'a> Process<'a> {
    /// Those that were active in `frame`.
    pub fn all(frame: &'a Frame) -> Vec<Self> {
        let Some(kernel) = &frame.kernel else {
            return Vec::new();
        };
        let with_rings = kernel.processes().into_iter().map(|process| Self {
            pid: process.pid,
            name: process.name,
            exited: process.exited,
            totals: process.totals,
            shapes: process.shapes,
            ..Self::default()
        });
        let mut all: Vec<_> = with_rings.collect();
        for user in &kernel.outside {
            let is_same = |known: &&mut Self| known.pid == user.pid && known.name == user.name;
            match all.iter_mut().find(is_same) {
                Some(known) => known.outside.add(user),
                None => all.push(Self {
                    pid: user.pid,
                    name: user.name.clone(),
                    outside: user.clone(),
                    ..Self::default()
                }),
            }
        }
        let tasks: HashMap<_, _> = frame.tasks.iter().map(|task| (task.pid, task)).collect();
        for process in all.iter_mut().filter(|process| !process.exited) {
            process.task = tasks.get(&process.pid).copied();
            process.user.extend(process.task.map(|task| &*task.user));
        }
        all
    }

    /// The bytes that it moved, in any way.
    pub fn bytes(&self) -> u64 {
        (self.totals.file().bytes).saturating_add(self.outside.bytes())
    }

    /// Its [`cached_share`].
    pub fn cached_share(&self) -> Option<f64> {
        cached_share(&self.totals.reads, self.outside.reads)
    }
}

/// The share of `reads` that the page cache served. A direct read counts as one that it did not.
///
/// Reads that go round io_uring are seen only when they reach a disk, so where those are the most,
/// the share is not known.
pub fn cached_share(reads: &Flow, outside_reads: u64) -> Option<f64> {
    let hits = reads.cache_hits as f64;
    let all = hits + reads.cache_misses as f64 + reads.direct as f64;
    (all > 0.0 && all >= outside_reads as f64).then(|| hits / all)
}
