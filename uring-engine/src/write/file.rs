//! Files that are open for writing.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    fmt, fs, io,
    ops::Range,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    rc::{Rc, Weak},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use rustix::{
    fs::{FallocateFlags, Mode, OFlags},
    io::Errno,
};

use crate::{Error, FileOptions, Verify, io::file::direct_alignment};

/// A device and an inode: the same for every name of a file.
pub(super) type Identity = (u64, u64);

pub(super) fn identity(metadata: &fs::Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// The files of one stream.
#[derive(Default)]
pub(super) struct Files {
    /// A file has one handle, and so one size and one set of dirty blocks.
    open: RefCell<HashMap<Identity, Weak<Open>>>,
    /// What the next checkpoint syncs, by serial number. It includes the file of every dirty block.
    pub(super) changed: RefCell<BTreeMap<u64, WriteFile>>,
}

/// A regular file that a [`WriteStream`](super::WriteStream) has open. Other streams refuse it.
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
    /// Its stream's files, and its key among them.
    owner: Option<(Weak<Files>, Identity)>,
}

impl Open {
    fn new(file: fs::File, path: &Path, options: FileOptions) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            file,
            path: path.to_owned(),
            alignment: 1,
            direct: options.direct,
            verifier: options.verifier,
            size: Cell::new(0),
            padded: Cell::new(false),
            owner: None,
        }
    }

    fn files(&self) -> Option<Rc<Files>> {
        self.owner.as_ref()?.0.upgrade()
    }

    fn has(&self, options: &FileOptions) -> bool {
        let address = |verifier: &Arc<dyn Verify>| Arc::as_ptr(verifier).cast::<()>();
        self.direct == options.direct
            && self.verifier.as_ref().map(address) == options.verifier.as_ref().map(address)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let (Some(files), Some((_, key))) = (self.files(), &self.owner) {
            files.open.borrow_mut().remove(key);
        }
    }
}

impl WriteFile {
    pub(super) fn open(
        files: &Rc<Files>,
        path: &Path,
        create: bool,
        options: FileOptions,
        block_size: usize,
    ) -> io::Result<Self> {
        let only_regular = |metadata: fs::Metadata| match metadata.is_file() {
            true => Ok(metadata),
            false => Err(refusal("only a regular file can be written")),
        };
        let flags = match create {
            true => OFlags::CREATE | OFlags::EXCL,
            // Opening a device can act on it, so look first.
            false => only_regular(fs::metadata(path)?).map(|_| OFlags::NONBLOCK)?,
        };
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        let open = |access| rustix::fs::open(path, flags | access, Mode::from(0o666));
        // Only a change to part of a block reads the file.
        let file = fs::File::from(match open(OFlags::RDWR) {
            Err(Errno::ACCESS) => open(OFlags::WRONLY),
            opened => opened,
        }?);
        let metadata = only_regular(file.metadata()?)?;
        let key = identity(&metadata);
        if let Some(known) = files.open.borrow().get(&key).and_then(Weak::upgrade) {
            let known = Self(known);
            known.measure()?;
            return known.0.has(&options).then_some(known).ok_or_else(|| {
                refusal(
                    "this stream has it open with other options; \
                     use that handle, or drop it and checkpoint first",
                )
            });
        }
        let alignment = choose_mode(&file, options.direct, block_size).inspect_err(|_| {
            if create {
                let _ = fs::remove_file(path);
            }
        })?;
        let mut open = Open::new(file, path, options);
        (open.alignment, open.owner) = (alignment, Some((Rc::downgrade(files), key)));
        open.size.set(metadata.len());
        let open = Rc::new(open);
        files.open.borrow_mut().insert(key, Rc::downgrade(&open));
        Ok(Self(open))
    }

    /// A descriptor that serves only for syncing a file or a folder.
    pub(super) fn for_sync(file: fs::File, path: &Path) -> Self {
        Self(Rc::new(Open::new(file, path, FileOptions::new())))
    }

    pub(super) fn require_among(&self, files: &Rc<Files>) -> Result<(), Error> {
        match &self.0.owner {
            Some((owner, _)) if owner.as_ptr() == Rc::as_ptr(files) => Ok(()),
            _ => Err(self.cannot_open(refusal(
                "it belongs to another write stream; open it with this one",
            ))),
        }
    }

    pub(super) fn cannot_open(&self, error: io::Error) -> Error {
        let path = self.path().to_owned();
        Error::Open { path, error }
    }

    pub(super) fn cannot_write(&self, block: u64, error: io::Error) -> Error {
        let path = self.path().to_owned();
        Error::Write { path, block, error }
    }

    /// Has the next checkpoint sync it.
    pub(super) fn mark_changed(&self) {
        if let Some(files) = self.0.files() {
            let mut changed = files.changed.borrow_mut();
            changed.entry(self.0.serial).or_insert_with(|| self.clone());
        }
    }

    /// Takes note of what others have added to the file, so that it is never cut off. Returns the
    /// length on the disk.
    pub(super) fn measure(&self) -> io::Result<u64> {
        let length = self.0.file.metadata()?.len();
        let ours = match self.0.padded.get() {
            true => self.size().next_multiple_of(self.0.alignment as u64),
            false => self.size(),
        };
        if length > ours {
            self.0.size.set(length);
        }
        Ok(length)
    }

    /// Fills `block` from the file, and with zeros past its end.
    pub(super) fn read(&self, block: &mut [u8], offset: u64) -> io::Result<()> {
        block.fill(0);
        let stored = self.measure()?.saturating_sub(offset);
        let mut filled = 0;
        while (filled as u64) < stored.min(block.len() as u64) {
            match self
                .0
                .file
                .read_at(&mut block[filled..], offset + filled as u64)
            {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Cuts off the padding of direct writes, once they are over.
    pub(super) fn trim(&self) -> io::Result<()> {
        if self.0.padded.get() && self.measure()? != self.size() {
            self.0.file.set_len(self.size())?;
        }
        self.0.padded.set(false);
        Ok(())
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
    /// Filesystems run direct writes that extend a file one at a time, so reserve ahead of them. The
    /// next checkpoint makes it durable.
    pub fn reserve(&self, bytes: Range<u64>) -> Result<(), Error> {
        self.mark_changed();
        self.allocate(&bytes).map_err(|error| Error::Reserve {
            path: self.path().to_owned(),
            bytes: bytes.end.saturating_sub(bytes.start),
            error,
        })?;
        self.0.size.set(self.size().max(bytes.end));
        Ok(())
    }

    fn allocate(&self, bytes: &Range<u64>) -> io::Result<()> {
        let stored = self.measure()?;
        let length = bytes.end.saturating_sub(bytes.start);
        // The kernel would fill the disk before it gave up, and other programs would suffer.
        let room = rustix::fs::fstatvfs(self)?;
        let growth = length.min(bytes.end.saturating_sub(self.size()));
        if room.f_blocks > 0 && growth > room.f_bfree.saturating_mul(room.f_frsize) {
            return Err(Errno::NOSPC.into());
        }
        let allocated = match length {
            0 => Err(Errno::OPNOTSUPP),
            _ => rustix::fs::fallocate(self, FallocateFlags::empty(), bytes.start, length),
        };
        match allocated {
            Err(Errno::OPNOTSUPP) if bytes.end <= stored => Ok(()),
            Err(Errno::OPNOTSUPP) => self.0.file.set_len(bytes.end),
            other => Ok(other?),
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

pub(super) fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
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
