//! Opening files and block devices, and the names of them and their blocks.

use std::{
    fmt, fs, io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::FileTypeExt,
    },
    path::{self, Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, SeekFrom, StatxFlags},
    io::Errno,
};

use crate::Error;

/// What direct I/O is aligned to when the kernel does not say.
const USUAL_ALIGNMENT: usize = 4096;

/// Why a verifier refused a block.
pub type VerifyError = Box<dyn std::error::Error + Send + Sync>;

/// A check of each block, for [`FileOptions::verify_with`]. Any fitting closure is one.
pub trait Verify: Send + Sync + 'static {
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
        self,
        verifier: impl Fn(u64, &[u8]) -> Result<(), VerifyError> + Send + Sync + 'static,
    ) -> Self {
        self.verify_with(verifier)
    }

    /// Like [`verify`](Self::verify), for a type of your own.
    pub fn verify_with(mut self, verifier: impl Verify) -> Self {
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

/// The name of an open [`File`](crate::File). No other in the process ever has it, even after a close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub(crate) std::num::NonZeroU64);

impl FileId {
    /// A number that is unique to this name.
    #[inline]
    pub const fn key(self) -> u64 {
        self.0.get()
    }
}

/// The name of a block. [`File::block`](crate::File::block) makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    /// The file that it is in.
    pub file: FileId,
    /// Its position there, counted in blocks from 0.
    pub number: u64,
}

impl BlockId {
    /// The block that is `count` further on in the same file.
    #[inline]
    #[must_use]
    pub const fn plus(self, count: u64) -> Self {
        Self {
            file: self.file,
            number: self.number.wrapping_add(count),
        }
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
        let info = Self::of(&file, path, options, block_size)?;
        Ok((file, info))
    }

    /// Takes over an open descriptor, which is direct or not as it was opened.
    pub(crate) fn adopt(
        fd: OwnedFd,
        options: FileOptions,
        block_size: usize,
    ) -> Result<(fs::File, Self), Error> {
        let name = PathBuf::from(format!("/proc/self/fd/{}", fd.as_raw_fd()));
        let (path, file) = (fs::read_link(&name).unwrap_or(name), fs::File::from(fd));
        let inspect = || {
            require_storage(file.metadata()?.file_type())?;
            let flags = rustix::fs::fcntl_getfl(&file)?;
            if flags.intersects(OFlags::WRONLY | OFlags::PATH) {
                return Err(refuse("its descriptor is not open for reading".into()));
            }
            let direct = flags.contains(OFlags::DIRECT);
            if options.direct && !direct {
                let why = "its descriptor is buffered; open it with O_DIRECT, or read it buffered";
                return Err(refuse(why.into()));
            }
            Self::of(&file, &path, &options.direct(direct), block_size)
        };
        match inspect() {
            Ok(info) => Ok((file, info)),
            Err(error) => Err(Error::Open { path, error }),
        }
    }

    fn of(
        file: &fs::File,
        path: &Path,
        options: &FileOptions,
        block_size: usize,
    ) -> io::Result<Self> {
        let alignment = match options.direct {
            true => direct_alignment(file).ok_or_else(no_direct)?,
            false => 1,
        };
        if !block_size.is_multiple_of(alignment) {
            return Err(refuse(format!(
                "direct I/O on it needs a block size of at least {alignment} bytes"
            )));
        }
        Ok(Self {
            path: path.to_owned(),
            absolute: path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            alignment,
            direct: options.direct,
            verifier: options.verifier.clone(),
        })
    }

    /// Opens whatever is at the path now.
    pub(crate) fn open_again(&self) -> io::Result<fs::File> {
        open_storage(&self.absolute, self.direct)
    }
}

/// The size of a file or block device now. The position of its descriptor is kept.
pub(crate) fn measure(file: &fs::File) -> io::Result<u64> {
    let status = file.metadata()?;
    if status.is_file() {
        return Ok(status.len());
    }
    let position = rustix::fs::tell(file)?;
    let size = rustix::fs::seek(file, SeekFrom::End(0))?;
    rustix::fs::seek(file, SeekFrom::Start(position))?;
    Ok(size)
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
