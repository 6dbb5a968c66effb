//! A launched command, and whatever it leaves running in the background.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use object::{Object, ObjectSymbol, ReadCache};
use rustix::io::Errno;
use rustix::process::{self as os, Pid, Signal, WaitOptions};

use super::process::{NO_LIBURING, STATIC};
use crate::os::launch::Held;

pub struct Program {
    pub pid: u32,
    /// The command's own status, once it has ended.
    pub status: Option<ExitStatus>,
}

impl Program {
    /// Lets the command run. A server that it leaves behind, as `pg_ctl start` does, becomes our child.
    pub fn start(held: Held) -> Result<Self> {
        os::set_child_subreaper(Some(os::getpid()))
            .context("cannot follow the command into the background")?;
        let pid = held.pid();
        held.release()?;
        Ok(Self { pid, status: None })
    }

    /// Whether the command and all that it started have ended.
    pub fn has_ended(&mut self) -> bool {
        loop {
            match os::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() as u32 == self.pid => {
                    self.status
                        .get_or_insert(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return false,
                Err(_) => return true,
            }
        }
    }

    /// The command if it still runs, and the processes that it left behind.
    pub fn running(&self) -> Vec<u32> {
        let threads = fs::read_dir("/proc/self/task")
            .into_iter()
            .flatten()
            .flatten();
        let lists: String = threads
            .flat_map(|thread| fs::read_to_string(thread.path().join("children")))
            .collect();
        let mut pids: Vec<_> = lists.split_whitespace().flat_map(str::parse).collect();
        // Not every kernel lists children.
        if self.status.is_none() && !pids.contains(&self.pid) {
            pids.push(self.pid);
        }
        pids
    }

    /// Passes a signal on. Those of the keyboard go to the whole process group, as a terminal's do.
    pub fn signal(&self, number: i32) {
        let Some(signal) = Signal::from_named_raw(number) else {
            return;
        };
        for pid in self
            .running()
            .into_iter()
            .filter_map(|pid| Pid::from_raw(pid as i32))
        {
            // It can only fail if the process is already on its way out.
            let _ = match signal != Signal::TERM && os::getpgid(Some(pid)) == Ok(pid) {
                true => os::kill_process_group(pid, signal),
                false => os::kill_process(pid, signal),
            };
        }
    }
}

/// Why a program that ended before it could be looked at was not steered, if its file shows.
pub fn unsteerable(program: &OsStr) -> Option<&'static str> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let path = match program.as_encoded_bytes().contains(&b'/') {
        true => Path::new(program).to_owned(),
        false => std::env::split_paths(&search)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())?,
    };
    let contents = ReadCache::new(File::open(path).ok()?);
    let file = object::File::parse(&contents).ok()?;
    let names: Vec<_> = file
        .dynamic_symbols()
        .filter(ObjectSymbol::is_undefined)
        .flat_map(|symbol| symbol.name())
        .collect();
    match file.section_by_name(".interp") {
        None => Some(STATIC),
        Some(_) if names.iter().any(|name| name.starts_with("io_uring_submit")) => None,
        Some(_) => Some(NO_LIBURING),
    }
}
