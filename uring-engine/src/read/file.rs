//! Files and block devices that are open for streaming.

use std::{
    cell::OnceCell,
    fmt, fs,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    rc::Rc,
};

use crate::{BlockId, Engine, Error, FileId, io::file::FileInfo};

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
