//! What the operating system shows of a process that may be steered.

use std::fs;
use std::os::unix::fs::MetadataExt;

pub const STATIC: &str = "it is statically linked, so nothing can be preloaded into it";
pub const NO_LIBURING: &str = "it does not submit through the shared liburing";
const NOT_PRELOADED: &str = "it runs without the steering library: it was started without LD_PRELOAD and RINGTUNE_POLICY, or is set-user-ID";
const UNREADABLE: &str = "its memory map cannot be read, which takes CAP_SYS_PTRACE";

/// Whether a process can be steered.
pub enum Standing {
    /// Its library looks for this key on the policy file.
    Steerable(u64),
    /// It cannot, for this reason.
    Untouched(&'static str),
    Ended,
}

/// Looks at what a process has mapped. `identity` is the policy file's device and inode, as in /proc/PID/maps.
pub fn standing(pid: u32, identity: &str) -> Standing {
    let maps = match fs::read(format!("/proc/{pid}/maps")) {
        Ok(maps) => String::from_utf8_lossy(&maps).into_owned(),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            return Standing::Untouched(UNREADABLE);
        }
        Err(_) => return Standing::Ended,
    };
    // The map of a process that is ending may be cut short.
    let Some(key) = key(pid).filter(|_| maps.contains("[stack]")) else {
        return Standing::Ended;
    };
    match (maps.contains(identity), maps.contains("/liburing")) {
        (true, true) => Standing::Steerable(key),
        (true, false) => Standing::Untouched(NO_LIBURING),
        _ if maps.contains(".so") => Standing::Untouched(NOT_PRELOADED),
        _ => Standing::Untouched(STATIC),
    }
}

/// The id that the process knows itself by, under its PID namespace's number, as
/// agent/preload/policy_file.c makes it.
fn key(pid: u32) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let own_pid = ids
        .and_then(|ids| ids.split_whitespace().last()?.parse().ok())
        .unwrap_or(pid);
    let namespace = fs::metadata(format!("/proc/{pid}/ns/pid")).ok()?.ino();
    Some(u64::from(own_pid) | namespace << 32)
}

/// Whether its first thread is running, ready to run or waiting for a device.
pub fn is_busy(pid: u32) -> bool {
    let stat = fs::read(format!("/proc/{pid}/task/{pid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(|byte| *byte == b')').next();
    matches!(after_name, Some([b' ', b'R' | b'D', ..]))
}
