//! What /proc shows of processes: who they are, and who may see them.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{CapabilitySet, capabilities};

/// The name and the effective user of a process.
pub fn identify(pid: u32) -> Option<(String, u32)> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    let name = String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned();
    // The kernel escapes a newline in the name here, so the name cannot forge this line.
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    Some((name, uids.split_whitespace().nth(1)?.parse().ok()?))
}

/// The processor time of all of a process's threads, io_uring's workers among them.
#[expect(unsafe_code, reason = "another process's clock has no safe wrapper")]
pub fn cpu_ns(pid: u32) -> Option<u64> {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: each call writes only through its last argument, which points to a local.
    let read = unsafe {
        libc::clock_getcpuclockid(pid.try_into().ok()?, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The inode of our PID namespace.
pub fn pid_namespace() -> Option<u64> {
    Some(fs::metadata("/proc/self/ns/pid").ok()?.ino())
}

/// Whether /proc shows every process to every user. A service may have a /proc of its own, so that
/// of the first process counts too.
pub fn are_visible_to_all() -> bool {
    let hides = |mounts: Vec<u8>| {
        String::from_utf8_lossy(&mounts).lines().any(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            matches!(fields[..], [_, "/proc", "proc", options, ..] if options.contains("hidepid="))
        })
    };
    ["/proc/self/mounts", "/proc/1/mounts"]
        .iter()
        .all(|path| fs::read(path).is_ok_and(|mounts| !hides(mounts)))
}

/// Whether we can see that another user's process carries the steering library.
pub fn can_inspect_others() -> Result<()> {
    let able = capabilities(None)?
        .effective
        .contains(CapabilitySet::SYS_PTRACE);
    ensure!(
        able,
        "other users' programs cannot be steered; give the agent CAP_SYS_PTRACE"
    );
    Ok(())
}

/// A hold on one process, which tells when its id may have passed to another.
pub struct Handle(OwnedFd);

impl Handle {
    pub fn open(pid: u32) -> Option<Self> {
        let pid = Pid::from_raw(pid.try_into().ok()?)?;
        pidfd_open(pid, PidfdFlags::empty()).ok().map(Self)
    }

    pub fn is_running(&self) -> bool {
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&now)) == Ok(0)
    }
}

/// Whether this process is in its terminal's foreground group.
///
/// Inside a PID namespace both groups may be out of sight, and then /proc gives 0 for each.
pub fn in_foreground() -> bool {
    let stat = fs::read("/proc/self/stat").unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let fields = stat.rsplit(')').next().unwrap_or_default();
    let fields: Vec<_> = fields.split_whitespace().collect();
    matches!(fields[..], [_, _, group, _, _, foreground, ..] if group == foreground)
}
