//! Files and block devices that are open for streaming.

use std::{
    cell::OnceCell,
    fmt, fs, io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileTypeExt,
    },
    path::{self, Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, StatxFlags},
    io::Errno,
};

use crate::{BlockId, Engine, Error};

/// What direct I/O is aligned to when the kernel does not say.
const USUAL_ALIGNMENT: usize = 4096;

/// Why a verifier refused a block.
pub type VerifyError = Box<dyn std::error::Error + Send + Sync>;

/// What [`FileOptions::verify`] is given.
pub(crate) trait Verify: Send + Sync + 'static {
    /// Checks block `number` of the file.
    fn verify(&self, number: u64, bytes: &[u8]) -> Result<(), VerifyError>;
}

impl<F> Verify for F
where
    F: Fn(u64, &[u8]) -> Result<(), VerifyError> + Send + Sync + 'static,
{
    fn verify(&self, number: u64, bytes: &[u8]) -> Result<(), VerifyError> {
        self(number, bytes)
    }
}

/// How to open a file.
#[derive(Clone, Default)]
#[must_use]
pub struct FileOptions {
    pub(crate) direct: bool,
    pub(crate) verifier: Option<Arc<dyn Verify>>,
}

impl FileOptions {
    /// Buffered and unverified.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bypasses the page cache, with `O_DIRECT`.
    pub fn direct(mut self, direct: bool) -> Self {
        self.direct = direct;
        self
    }

    /// Checks each block once, by its number and bytes, before it enters the pool.
    ///
    /// It runs in the workers of the `worker` method, in the completion pool under `complete=pool`,
    /// and otherwise in the consumer's thread. After a failure in another thread, the blocks of that
    /// read are checked again. A panic counts as a refusal of the block.
    pub fn verify(
        mut self,
        verifier: impl Fn(u64, &[u8]) -> Result<(), VerifyError> + Send + Sync + 'static,
    ) -> Self {
        self.verifier = Some(Arc::new(verifier));
        self
    }
}

impl fmt::Debug for FileOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("FileOptions")
            .field("direct", &self.direct)
            .field("verify", &self.verifier.is_some())
            .finish()
    }
}

/// The name of an open [`File`]. No other in the process ever has it, even after a close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub(crate) std::num::NonZeroU64);

impl FileId {
    /// A number that is unique to this name.
    #[inline]
    pub const fn key(self) -> u64 {
        self.0.get()
    }
}

/// What does not change while a file is open.
pub(crate) struct FileInfo {
    pub(crate) path: PathBuf,
    /// The path that still leads to it after a change of the working folder.
    pub(crate) absolute: PathBuf,
    /// What offsets and lengths must be multiples of. It is above 1 only for direct I/O.
    pub(crate) alignment: usize,
    pub(crate) direct: bool,
    pub(crate) verifier: Option<Arc<dyn Verify>>,
}

impl FileInfo {
    pub(crate) fn open(
        path: &Path,
        options: &FileOptions,
        block_size: usize,
    ) -> io::Result<(fs::File, Self)> {
        let file = open_storage(path, options.direct)?;
        let alignment = match options.direct {
            true => direct_alignment(&file).ok_or_else(no_direct)?,
            false => 1,
        };
        if !block_size.is_multiple_of(alignment) {
            return Err(refuse(format!(
                "direct I/O on it needs a block size of at least {alignment} bytes"
            )));
        }
        let info = Self {
            path: path.to_owned(),
            absolute: path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            alignment,
            direct: options.direct,
            verifier: options.verifier.clone(),
        };
        Ok((file, info))
    }

    /// Opens whatever is at the path now.
    pub(crate) fn open_again(&self) -> io::Result<fs::File> {
        open_storage(&self.absolute, self.direct)
    }
}

fn refuse(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

fn no_direct() -> io::Error {
    refuse("its filesystem has no direct I/O; read it buffered".into())
}

fn open_storage(path: &Path, direct: bool) -> io::Result<fs::File> {
    // Opening a device can act on it, so look first. The path may change in between, so do not
    // block on a FIFO, and look again.
    require_storage(fs::metadata(path)?.file_type())?;
    let mode = match direct {
        true => OFlags::DIRECT,
        false => OFlags::empty(),
    };
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK | mode;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(Errno::INVAL) if direct => return Err(no_direct()),
        opened => fs::File::from(opened?),
    };
    require_storage(file.metadata()?.file_type())?;
    // Sparing the access time makes each read cheaper, but is for the file's owner only.
    rustix::fs::fcntl_setfl(&file, mode | OFlags::NOATIME)
        .or_else(|_| rustix::fs::fcntl_setfl(&file, mode))?;
    Ok(file)
}

fn require_storage(kind: fs::FileType) -> io::Result<()> {
    let what = match kind {
        _ if kind.is_file() || kind.is_block_device() => return Ok(()),
        _ if kind.is_dir() => "a folder",
        _ if kind.is_fifo() => "a FIFO",
        _ if kind.is_socket() => "a socket",
        _ => "a character device",
    };
    Err(refuse(format!(
        "it is {what}; give a regular file or a block device"
    )))
}

/// What direct I/O on a file must be aligned to, or `None` if the file has no direct I/O.
pub(crate) fn direct_alignment(fd: impl AsFd) -> Option<usize> {
    match rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        Ok(status) if status.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => {
            let alignment = status.stx_dio_offset_align.max(status.stx_dio_mem_align);
            (alignment > 0).then_some(alignment as usize)
        }
        _ => Some(USUAL_ALIGNMENT),
    }
}

/// A file or block device that an engine has open, read-only.
///
/// It closes, and its blocks leave the pool, when the last clone is dropped and the streams that
/// were given its blocks have moved on. A stream that is then given one reports [`Error::Closed`].
///
/// An engine may have more files than the process has descriptors. It then closes idle descriptors
/// and opens their paths again when needed, which fails if the file is no longer there.
#[derive(Clone)]
pub struct File(Rc<Handle>);

struct Handle {
    engine: Engine,
    id: FileId,
    info: Rc<FileInfo>,
    /// The descriptor, once it has been lent out.
    lent: OnceCell<Option<Rc<fs::File>>>,
}

impl File {
    pub(crate) fn new(engine: Engine, id: FileId, info: Rc<FileInfo>) -> Self {
        Self(Rc::new(Handle {
            engine,
            id,
            info,
            lent: OnceCell::new(),
        }))
    }

    /// The name by which blocks and pools know the file.
    #[inline]
    pub fn id(&self) -> FileId {
        self.0.id
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.0.info.path
    }

    /// The size in bytes, as it was at the opening or the last [`refresh`](Self::refresh).
    pub fn size(&self) -> u64 {
        let core = self.0.engine.core();
        core.files.get(self.id()).map_or(0, |file| file.size)
    }

    /// The size in blocks, with a short last one.
    pub fn blocks(&self) -> u64 {
        self.size().div_ceil(self.0.engine.block_size() as u64)
    }

    /// The name of a block of this file.
    #[inline]
    pub fn block(&self, number: u64) -> BlockId {
        BlockId {
            file: self.id(),
            number,
        }
    }

    /// Every block, in order. The iterator keeps the file open.
    pub fn all_blocks(&self) -> impl DoubleEndedIterator<Item = BlockId> + Clone + use<> {
        let file = self.clone();
        (0..self.blocks()).map(move |number| file.block(number))
    }

    /// Makes the pool forget the file, so that its blocks are read afresh.
    ///
    /// Blocks that a stream has pinned already, in its look-ahead too, keep their bytes.
    pub fn invalidate(&self) {
        let blocks = 0..self.blocks();
        self.0.engine.core().pins.invalidate(self.id(), blocks);
    }

    /// Like [`invalidate`](Self::invalidate), for one block.
    pub fn invalidate_block(&self, number: u64) {
        let blocks = number..number.saturating_add(1);
        self.0.engine.core().pins.invalidate(self.id(), blocks);
    }

    /// Takes note that the file has grown or shrunk, and returns its size.
    pub fn refresh(&self) -> Result<u64, Error> {
        let size = self.0.engine.core().measure_file(self.id());
        size.map_err(|error| Error::Open {
            path: self.path().to_owned(),
            error,
        })
    }
}

/// The descriptor then stays open for as long as the file does. If it had been closed and the file
/// cannot be opened again, every call on it fails with `EBADF`.
impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let lend = || self.0.engine.core().lend_file(self.id()).ok();
        let lent = self.0.lent.get_or_init(lend).as_ref();
        lent.map_or(rustix::fs::ABS, AsFd::as_fd)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("File").field(&self.path()).finish()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.engine.core().drop_file(self.id);
    }
}
