//! Files that are open for writing.

use std::{
    cell::Cell,
    fmt, fs, io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use rustix::{
    fs::{FallocateFlags, Mode, OFlags},
    io::Errno,
};

use crate::{Error, FileOptions, Verify, file::direct_alignment};

/// A regular file that a [`WriteStream`](super::WriteStream) has open. Give it to no other stream.
///
/// It closes when the last clone is dropped and a checkpoint has covered it.
#[derive(Clone)]
pub struct WriteFile(pub(super) Rc<Open>);

pub(super) struct Open {
    /// Files are written in the order in which they were opened.
    pub(super) serial: u64,
    pub(super) file: fs::File,
    pub(super) path: PathBuf,
    /// What offsets and lengths must be multiples of. It is above 1 only for direct I/O.
    pub(super) alignment: usize,
    pub(super) direct: bool,
    pub(super) verifier: Option<Arc<dyn Verify>>,
    /// The size that the file has once its dirty blocks are written.
    pub(super) size: Cell<u64>,
    /// A direct write has been padded, and may have gone beyond `size`.
    pub(super) padded: Cell<bool>,
}

impl WriteFile {
    pub(super) fn open(
        path: &Path,
        create: bool,
        options: FileOptions,
        block_size: usize,
    ) -> io::Result<Self> {
        let only_regular = |metadata: fs::Metadata| match metadata.is_file() {
            true => Ok(metadata.len()),
            false => Err(refusal("only a regular file can be written")),
        };
        let flags = match create {
            true => OFlags::CREATE | OFlags::EXCL,
            // Opening a device can act on it, so look first.
            false => only_regular(fs::metadata(path)?).map(|_| OFlags::NONBLOCK)?,
        };
        let flags = flags | OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NOCTTY;
        let file = fs::File::from(rustix::fs::open(path, flags, Mode::from(0o666))?);
        let size = only_regular(file.metadata()?)?;
        let alignment = choose_mode(&file, options.direct, block_size).inspect_err(|_| {
            if create {
                let _ = fs::remove_file(path);
            }
        })?;
        Ok(Self::new(file, path, alignment, options, size))
    }

    /// A descriptor that serves only for syncing a file or a folder.
    pub(super) fn for_sync(file: fs::File, path: &Path) -> Self {
        Self::new(file, path, 1, FileOptions::new(), 0)
    }

    fn new(file: fs::File, path: &Path, alignment: usize, options: FileOptions, size: u64) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self(Rc::new(Open {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            file,
            path: path.to_owned(),
            alignment,
            direct: options.direct,
            verifier: options.verifier,
            size: Cell::new(size),
            padded: Cell::new(false),
        }))
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The size in bytes, counting blocks that are yet to be written.
    pub fn size(&self) -> u64 {
        self.0.size.get()
    }

    /// Allocates these bytes on the disk, and extends the file to their end, even if there are none.
    ///
    /// Filesystems run direct writes that extend a file one at a time, so reserve ahead of them.
    pub fn reserve(&self, bytes: Range<u64>) -> Result<(), Error> {
        self.allocate(&bytes).map_err(|errno| Error::Reserve {
            path: self.path().to_owned(),
            bytes: bytes.end.saturating_sub(bytes.start),
            error: errno.into(),
        })?;
        self.0.size.set(self.size().max(bytes.end));
        Ok(())
    }

    fn allocate(&self, bytes: &Range<u64>) -> Result<(), Errno> {
        let length = bytes.end.saturating_sub(bytes.start);
        // The kernel would fill the disk before it gave up, and other programs would suffer.
        let room = rustix::fs::fstatvfs(self)?;
        let growth = length.min(bytes.end.saturating_sub(self.size()));
        if room.f_blocks > 0 && growth > room.f_bfree.saturating_mul(room.f_frsize) {
            return Err(Errno::NOSPC);
        }
        let allocated = match length {
            0 => Err(Errno::OPNOTSUPP),
            _ => rustix::fs::fallocate(self, FallocateFlags::empty(), bytes.start, length),
        };
        match allocated {
            Err(Errno::OPNOTSUPP) if bytes.end <= self.size() => Ok(()),
            Err(Errno::OPNOTSUPP) => rustix::fs::ftruncate(self, bytes.end),
            other => other,
        }
    }
}

/// Turns direct I/O on or off, and returns the alignment that writes need.
fn choose_mode(file: &fs::File, direct: bool, block_size: usize) -> io::Result<usize> {
    if !direct {
        rustix::fs::fcntl_setfl(file, OFlags::empty())?;
        return Ok(1);
    }
    let accepted = rustix::fs::fcntl_setfl(file, OFlags::DIRECT).ok();
    match accepted.and_then(|()| direct_alignment(file)) {
        None => Err(refusal(
            "its filesystem has no direct I/O; write it buffered",
        )),
        Some(alignment) if block_size.is_multiple_of(alignment) => Ok(alignment),
        Some(alignment) => Err(refusal(&format!(
            "direct I/O on it needs a block size of at least {alignment} bytes"
        ))),
    }
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

/// The folder that holds `path`.
pub(super) fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

impl AsFd for WriteFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}

impl fmt::Debug for WriteFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_tuple("WriteFile").field(&self.path())).finish()
    }
}
