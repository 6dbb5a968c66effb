//! Why the probes could not be attached or read.

use std::io;

type Cause = dyn std::error::Error + 'static;

/// A failure, worded with its cause and its remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process lacks the capabilities to load probes.
    #[error("the probes need root (or CAP_BPF and CAP_PERFMON); run it with sudo")]
    Privileges,
    /// The kernel does not describe its types.
    #[error(
        "cannot read the kernel's BTF in /sys/kernel/btf/vmlinux ({0}); mount /sys, or use a \
         kernel built with CONFIG_DEBUG_INFO_BTF"
    )]
    Btf(String),
    /// The target process does not exist.
    #[error("there is no process {0}; check the id with ps")]
    NoProcess(u32),
    /// The target cgroup cannot be used.
    #[error("{path} is not a cgroup ({reason}); name a folder of the cgroup2 filesystem")]
    Cgroup {
        /// The folder, safe to print.
        path: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The kernel refused something that the probes cannot do without.
    #[error("cannot {action}: {reason}; `ringtune check` shows what this host allows")]
    Refused {
        /// What was tried.
        action: String,
        /// What the kernel said.
        reason: String,
    },
}

impl Error {
    pub(crate) fn refused(action: &str, cause: &Cause) -> Self {
        Self::Refused {
            action: action.to_owned(),
            reason: reason(cause),
        }
    }
}

fn chain(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |error| error.source())
}

fn system_error(error: &Cause) -> Option<&io::Error> {
    chain(error).find_map(|error| error.downcast_ref())
}

/// Whether the host's policy refused it. A verifier that objects gives another error.
pub(crate) fn is_forbidden(error: &Cause) -> bool {
    system_error(error).and_then(io::Error::raw_os_error) == Some(libc::EPERM)
}

/// One line for an error whose own text may hold a whole verifier log.
pub(crate) fn reason(error: &Cause) -> String {
    let system = system_error(error);
    let text = chain(error)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join("\n");
    // A log ends with the objection, and then lines of statistics.
    let objection = text.split_once("\nprocessed ").and_then(|(log, _)| {
        log.lines().rfind(|line| {
            !line.starts_with("stack depth") && !line.starts_with("verification time")
        })
    });
    match (system, objection) {
        // A program that lacked only a descriptor has passed, and its log holds no objection.
        (Some(system), _) if system.raw_os_error() == Some(libc::EMFILE) => system.to_string(),
        (Some(system), Some(objection)) => format!("{system}: {objection}"),
        (Some(system), None) => system.to_string(),
        (None, _) => text.lines().take(3).collect::<Vec<_>>().join(": "),
    }
}
