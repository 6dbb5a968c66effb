//! Whose I/O the probes count.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ringtune_model::text;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};

use crate::Error;
use crate::layout::{TARGET_ALL, TARGET_CGROUP, TARGET_PROCESSES};

const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const CGROUP2_MAGIC: rustix::fs::FsWord = 0x6367_7270;

/// Whose I/O the probes count. Process ids are those of the caller's PID namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Every thread of this process.
    ThisProcess,
    /// A process with its descendants, present and future.
    Process(u32),
    /// A folder of the cgroup2 filesystem, with the cgroups below it.
    Cgroup(PathBuf),
    /// The whole host.
    All,
}

impl Target {
    /// The same target if it exists, with a thread's id replaced by that of its process.
    pub(crate) fn resolve(self) -> Result<Self, Error> {
        match self {
            Self::Process(id) => {
                let pid = status_field(id, "Tgid:").filter(|_| is_running(id));
                pid.map(Self::Process).ok_or(Error::NoProcess(id))
            }
            Self::Cgroup(ref path) => cgroup_id(path).map(|_| self),
            other => Ok(other),
        }
    }

    /// The first fields of the probes' `struct config`.
    pub(crate) fn config(&self) -> Result<[u64; 3], Error> {
        let (kind, cgroup) = match self {
            Self::ThisProcess | Self::Process(_) => (TARGET_PROCESSES, 0),
            Self::Cgroup(path) => (TARGET_CGROUP, cgroup_id(path)?),
            Self::All => (TARGET_ALL, 0),
        };
        let namespace = fs::metadata("/proc/self/ns/pid")
            .map_err(|error| Error::refused("read /proc/self/ns/pid", &error))?
            .ino();
        let namespace = if namespace == FIRST_PID_NAMESPACE {
            0
        } else {
            namespace
        };
        Ok([kind, cgroup, namespace])
    }

    /// The processes that belong to it now.
    pub fn processes(&self) -> Vec<u32> {
        match self {
            Self::ThisProcess => vec![std::process::id()],
            Self::Process(root) => descendants(*root).into_iter().collect(),
            Self::Cgroup(path) => members(path),
            Self::All => all_processes().collect(),
        }
    }

    /// Marks the processes that belong to the target now. The fork probe must be attached already,
    /// so that none is born unseen.
    pub(crate) fn enrol(&self, members: &[AtomicU64]) {
        let mark = |pid: u32| {
            if let Some(word) = members.get(pid as usize / 64) {
                word.fetch_or(1 << (pid % 64), Relaxed);
            }
        };
        match *self {
            Self::ThisProcess => mark(std::process::id()),
            Self::Process(root) => {
                mark(root);
                // A child that had not been marked yet may have forked during the first look.
                for _ in 0..2 {
                    descendants(root).into_iter().for_each(mark);
                }
            }
            Self::Cgroup(_) | Self::All => {}
        }
    }
}

/// Whether a process exists and has not ended.
///
/// The service asks this of every steered process, so it avoids /proc.
pub fn is_running(pid: u32) -> bool {
    let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else {
        return false;
    };
    match pidfd_open(pid, PidfdFlags::empty()) {
        // It turns readable once every thread has ended, reaped or not.
        Ok(process) => {
            let ended = &mut [PollFd::new(&process, PollFlags::IN)];
            poll(ended, Some(&Timespec::default())) != Ok(1)
        }
        // It may be a thread's id, or a filter may forbid the call.
        Err(_) => test_kill_process(pid) != Err(Errno::SRCH),
    }
}

fn status_field(pid: u32, label: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| line.strip_prefix(label))?
        .trim()
        .parse()
        .ok()
}

fn all_processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn members(cgroup: &Path) -> Vec<u32> {
    let own = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own.lines()
        .flat_map(str::parse)
        .chain(below.flat_map(|entry| members(&entry.path())))
        .collect()
}

fn descendants(root: u32) -> HashSet<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in all_processes() {
        if let Some(parent) = status_field(pid, "PPid:") {
            children.entry(parent).or_default().push(pid);
        }
    }
    let (mut found, mut waiting) = (HashSet::new(), vec![root]);
    while let Some(pid) = waiting.pop() {
        found.insert(pid);
        waiting.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}

/// A cgroup's id is the inode number of its folder.
fn cgroup_id(path: &Path) -> Result<u64, Error> {
    let refuse = |reason: String| Error::Cgroup {
        path: text::path(path),
        reason,
    };
    let metadata = fs::metadata(path).map_err(|error| refuse(error.kind().to_string()))?;
    let filesystem = rustix::fs::statfs(path).map_err(|error| refuse(error.to_string()))?;
    if !metadata.is_dir() {
        Err(refuse("not a folder".into()))
    } else if filesystem.f_type != CGROUP2_MAGIC {
        Err(refuse(
            "it is on another filesystem, or in a version 1 hierarchy".into(),
        ))
    } else {
        Ok(metadata.ino())
    }
}
