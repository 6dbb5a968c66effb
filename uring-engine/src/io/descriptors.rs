//! How many descriptors files may keep open, and how a file is known again after a close.
#![expect(unsafe_code, reason = "asks for an inode's generation")]

use std::{
    ffi::c_long,
    fs, io,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::SystemTime,
};

use rustix::{
    io::Errno,
    ioctl::{self, Updater, opcode},
    process::{Resource, getrlimit},
};

/// The descriptors of all allowances, and how many allowances have any.
static OPEN: AtomicUsize = AtomicUsize::new(0);
static USERS: AtomicUsize = AtomicUsize::new(0);

/// One engine's or write stream's part of the process's descriptors.
///
/// Together they take half of `RLIMIT_NOFILE`. Beyond that each may still have its equal part of a
/// quarter, since it cannot close those of another thread.
#[derive(Debug, Default)]
pub(crate) struct Allowance {
    open: usize,
    /// The most to have open, once the rest of the program has proved to need the others.
    ceiling: Option<usize>,
}

impl Allowance {
    /// Whether another may be opened without closing one. The first always may.
    pub(crate) fn has_room(&self) -> bool {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let share = limit / 4 / USERS.load(Relaxed).max(1);
        let spare = OPEN.load(Relaxed) < limit / 2 || self.open < share;
        self.open == 0 || (spare && self.ceiling.is_none_or(|most| self.open < most))
    }

    pub(crate) fn opened(&mut self) {
        OPEN.fetch_add(1, Relaxed);
        USERS.fetch_add(usize::from(self.open == 0), Relaxed);
        self.open += 1;
    }

    pub(crate) fn closed(&mut self) {
        self.open -= 1;
        OPEN.fetch_sub(1, Relaxed);
        USERS.fetch_sub(usize::from(self.open == 0), Relaxed);
    }

    /// Halves the allowance, after the kernel has refused a descriptor.
    pub(crate) fn lower(&mut self) {
        self.ceiling = Some(self.open / 2);
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        OPEN.fetch_sub(self.open, Relaxed);
        USERS.fetch_sub(usize::from(self.open > 0), Relaxed);
    }
}

/// Whether an open failed for want of descriptors.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE))
}

/// What tells a file from one that has taken its place. An inode's number is not enough, since the
/// next file to be made may get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    inode: (u64, u64),
    born: Option<SystemTime>,
    generation: Option<c_long>,
}

impl Identity {
    pub(crate) fn of(file: &fs::File) -> io::Result<Self> {
        let status = file.metadata()?;
        Ok(Self {
            inode: (status.dev(), status.ino()),
            born: status.created().ok(),
            generation: status.is_file().then(|| generation(file)).flatten(),
        })
    }

    /// Whether `status` is this file's. The answer is sure only while the file is open.
    pub(crate) fn matches(&self, status: &fs::Metadata) -> bool {
        self.inode == (status.dev(), status.ino())
    }
}

fn generation(file: &fs::File) -> Option<c_long> {
    const FS_IOC_GETVERSION: ioctl::Opcode = opcode::read::<c_long>(b'v', 1);
    let mut generation: c_long = 0;
    // SAFETY: on a regular file this request writes at most one `long`.
    let asked =
        unsafe { ioctl::ioctl(file, Updater::<FS_IOC_GETVERSION, _>::new(&mut generation)) };
    asked.ok().map(|()| generation)
}
