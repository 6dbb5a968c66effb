//! Names the limit behind an error, and how to raise it.

use std::fmt;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Makes a write past the limit on file size fail like any other, where it would end the process.
pub fn catch_oversize_writes() {
    // A handler, unlike an ignored signal, is not passed on to the commands that we start.
    let _ = signal_hook::flag::register(libc::SIGXFSZ, Arc::default());
}

/// An error with its causes, and the limit that it ran into if it does not name that itself.
///
/// It goes by the text, since the error number of a library's error often survives only there.
pub fn explain(error: impl fmt::Display) -> String {
    let said = format!("{error:#}");
    let is = |errno: Errno| said.contains(&format!("(os error {})", errno.raw_os_error()));
    let limit = match () {
        _ if said.contains("ulimit") => return said,
        _ if is(Errno::MFILE) => format!(
            "the limit on open files is reached; raise `ulimit -n`{}",
            Now(Resource::Nofile, 1)
        ),
        _ if is(Errno::NFILE) => {
            "the host's limit on open files is reached; raise fs.file-max".into()
        }
        _ if is(Errno::FBIG) => format!(
            "the limit on file size is reached; raise `ulimit -f`{}",
            Now(Resource::Fsize, 1024)
        ),
        _ if is(Errno::NOSPC) || is(Errno::DQUOT) => {
            "the disk or its quota is full; free some space, or choose another folder".into()
        }
        _ if is(Errno::NOMEM) => Memory.to_string(),
        // Starting a thread gives this for want of a task, and for want of room for its stack.
        _ if is(Errno::AGAIN) && said.contains("thread") => match getrlimit(Resource::As).current {
            Some(_) => format!("{}. Or else {Memory}", tasks()),
            None => tasks(),
        },
        _ if is(Errno::AGAIN) && said.contains("cannot start") => tasks(),
        _ => return said,
    };
    format!("{said}: {limit}")
}

/// Says that no more processes or threads can start.
pub fn tasks() -> String {
    format!(
        "the limit on processes and threads is reached; raise `ulimit -u`{} or the cgroup's pids.max",
        Now(Resource::Nproc, 1)
    )
}

/// Says that memory has run out, and allocates none to say it.
pub struct Memory;

impl fmt::Display for Memory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = [
            (Resource::As, "address space", 'v'),
            (Resource::Data, "data size", 'd'),
        ];
        let is_set = |limit: &(Resource, _, _)| getrlimit(limit.0).current.is_some();
        match limits.into_iter().find(is_set) {
            Some((resource, name, flag)) => write!(
                out,
                "out of memory, at the limit on {name}; raise `ulimit -{flag}`{}",
                Now(resource, 1024)
            ),
            None => out.write_str("out of memory; free some, or raise the limit on memory"),
        }
    }
}

/// A limit's value, if it has one, in the unit that `ulimit` counts it in.
struct Now(Resource, u64);

impl fmt::Display for Now {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match getrlimit(self.0).current {
            Some(value) => write!(out, " (now {})", value / self.1),
            None => Ok(()),
        }
    }
}

/// A database has more files, and a host more clients, than the usual soft limit allows. If the
/// limit stays, opening a file says so.
pub fn allow_more_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, limit);
}
