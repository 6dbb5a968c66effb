//! Why the host refused a ring, in words.

use std::{fs, io};

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};

use crate::Error;

/// Finds the cause behind an error from `io_uring_setup`.
pub(super) fn explain(source: io::Error) -> Error {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cause = cause(
        Errno::from_io_error(&source),
        &read("/proc/sys/kernel/io_uring_disabled"),
        &read("/proc/thread-self/status"),
    );
    Error::Ring {
        cause: cause.unwrap_or_else(|| source.to_string()),
        error: source,
    }
}

/// `disabled` is the text of the sysctl, and `status` that of the thread's status file.
fn cause(errno: Option<Errno>, disabled: &str, status: &str) -> Option<String> {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    let filtered = field("Seccomp:").is_some_and(|mode| mode.trim() != "0");
    // CAP_SYS_ADMIN is exempt from the sysctl's value 1, but not from a filter.
    let administrator = field("CapEff:")
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & (1 << 21) != 0);
    Some(match (errno?, disabled.trim()) {
        (Errno::PERM, "2") => "the sysctl kernel.io_uring_disabled is 2; set it to 0".into(),
        (Errno::PERM, "1") if !administrator => "the sysctl kernel.io_uring_disabled is 1; \
             set it to 0, or join the group in kernel.io_uring_group"
            .into(),
        (Errno::PERM | Errno::NOSYS | Errno::ACCESS, _) if filtered => {
            "a seccomp filter denies it; allow io_uring_setup, io_uring_enter and \
             io_uring_register in the container's or service's profile"
                .into()
        }
        (Errno::PERM | Errno::ACCESS, _) => {
            "a security module denies it; allow io_uring in its policy".into()
        }
        (Errno::NOSYS, _) => "this kernel was built without it".into(),
        (Errno::NOMEM, _) => format!("there is no memory for a ring; {}", memlock_advice()),
        (Errno::MFILE, _) => "too many files are open; raise RLIMIT_NOFILE (ulimit -n)".into(),
        _ => return None,
    })
}

/// Names the limit on locked memory, which rings and registered buffers count against.
pub(crate) fn memlock_advice() -> String {
    match getrlimit(Resource::Memlock).current {
        Some(bytes) => format!(
            "RLIMIT_MEMLOCK is {} KiB, which ulimit -l raises",
            bytes / 1024
        ),
        None => "RLIMIT_MEMLOCK is unlimited".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sysctl_and_a_filter_are_told_apart() {
        let user = "CapEff:\t0000000000000000\nSeccomp:\t0\n";
        let filtered_root = "CapEff:\t000001ffffffffff\nSeccomp:\t2\n";
        for (disabled, status, expected) in [
            ("2\n", user, "io_uring_disabled is 2"),
            ("2\n", filtered_root, "io_uring_disabled is 2"),
            ("1\n", user, "io_uring_group"),
            ("1\n", filtered_root, "seccomp"),
            ("0\n", filtered_root, "seccomp"),
            ("", filtered_root, "seccomp"),
            ("0\n", user, "security module"),
        ] {
            let cause = cause(Some(Errno::PERM), disabled, status).unwrap();
            assert!(cause.contains(expected), "{disabled} {status}: {cause}");
        }
    }
}
