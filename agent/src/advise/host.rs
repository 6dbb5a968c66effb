//! What the operating system shows of a server that runs on this machine.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Advice, Mode, OFlags, fadvise, open};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

/// The time since boot, by which the kernel dates processes.
pub fn uptime() -> Duration {
    let now = clock_gettime(ClockId::Boottime);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

#[derive(Clone, Copy)]
pub struct LocalServer {
    pub postmaster: u32,
}

impl LocalServer {
    /// An address says nothing, since a tunnel or a container can sit behind a local one. The server
    /// is local if its backend's pid is that of a `postgres` here which began as we connected.
    pub fn find(backend: u32, connecting_since: Duration) -> io::Result<Option<Self>> {
        match fs::read_to_string(format!("/proc/{backend}/stat")) {
            Ok(stat) => Ok(Self::of_backend(&stat, connecting_since)),
            Err(error) => match Errno::from_io_error(&error) {
                // These say nothing of where the server is.
                Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Err(error),
                _ => Ok(None),
            },
        }
    }

    fn of_backend(stat: &str, connecting_since: Duration) -> Option<Self> {
        let (name, fields) = stat.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let ticks: u64 = fields.get(19)?.parse().ok()?;
        let born_by_ms = (ticks + 1) * 1000 / rustix::param::clock_ticks_per_second();
        let is_postgres = name.ends_with("(postgres") || name.ends_with("(postmaster");
        let postmaster = fields.get(1)?.parse().ok()?;
        (is_postgres && u128::from(born_by_ms) >= connecting_since.as_millis())
            .then_some(Self { postmaster })
    }

    /// Bytes that the whole server has read from devices. A query's reads may be made by parallel
    /// workers or I/O workers, so its backend's count would not do.
    pub fn device_bytes(self) -> io::Result<u64> {
        let read_by = |pid: &str| {
            let counts = fs::read_to_string(format!("/proc/{pid}/io"))?;
            let bytes = counts
                .lines()
                .find_map(|line| line.strip_prefix("read_bytes: "));
            bytes
                .and_then(|bytes| bytes.parse::<u64>().ok())
                .ok_or(io::Error::from(io::ErrorKind::InvalidData))
        };
        let pid = self.postmaster.to_string();
        // A parent inherits the count of a child that ends, so a child that ends meanwhile is missed
        // or counted twice. The parent's count tells if one did.
        let mut total = 0;
        for _ in 0..3 {
            let own = read_by(&pid)?;
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
            total = own + children.split_whitespace().flat_map(read_by).sum::<u64>();
            if read_by(&pid)? == own {
                break;
            }
        }
        Ok(total)
    }

    /// The server's data folder, wherever that is mounted.
    pub fn data_folder(self) -> PathBuf {
        format!("/proc/{}/cwd", self.postmaster).into()
    }

    /// Drops a relation's segment files from the page cache. `file` is the first, as the server
    /// names it within its data folder.
    pub fn evict(self, file: &str) -> io::Result<()> {
        let later = (1..).map(|segment| format!("{file}.{segment}"));
        let later = later.take_while(|name| self.data_folder().join(name).exists());
        for name in [file.to_owned()].into_iter().chain(later) {
            let segment = self.open(&name, OFlags::empty())?;
            fadvise(&segment, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }

    /// Opens a file of the data folder for reading.
    pub fn open(self, file: &str, flags: OFlags) -> io::Result<File> {
        if !Path::new(file)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(io::Error::other("it lies outside the data folder"));
        }
        let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        Ok(open(self.data_folder().join(file), flags, Mode::empty())?.into())
    }

    /// Whether a seccomp filter holds the server, as one does in most containers.
    pub fn is_filtered(self) -> bool {
        let status = fs::read(format!("/proc/{}/status", self.postmaster)).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        (status
            .lines()
            .find_map(|line| line.strip_prefix("Seccomp:")))
        .is_some_and(|mode| mode.trim() != "0")
    }
}
