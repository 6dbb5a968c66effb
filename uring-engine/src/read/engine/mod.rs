//! One thread's I/O method, pool and files.

mod builder;
mod core;
mod files;
mod opening;
mod pins;
mod read;

use std::{
    cell::{Cell, OnceCell, RefCell, RefMut},
    fmt, io, mem,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    rc::Rc,
};

pub use builder::Builder;
pub(crate) use {
    core::{Core, Wanted},
    pins::{Failure, Status},
};

use crate::{
    BlockId, Control, Error, File, FileId, FileOptions, IndexScan, MethodKind, ReadStream, Source,
    StreamOptions, Yielding,
    io::{
        file::FileInfo,
        method::{Bell, memlock_advice},
    },
};

/// An I/O method and a pool of blocks, which any number of streams and files share.
///
/// Clones are handles to the same engine, which ends when the last of them and of its streams,
/// files and blocks is dropped. None of these can leave its thread, since the ring belongs to it:
///
/// ```compile_fail,E0277
/// # use uring_engine::{Engine, StreamOptions};
/// let engine = Engine::builder().build().unwrap();
/// let stream = engine.stream(std::iter::empty(), StreamOptions::new());
/// std::thread::spawn(move || stream.count());
/// ```
#[derive(Clone)]
pub struct Engine(Rc<Shared>);

struct Shared {
    core: RefCell<Core>,
    control: Control,
    /// Why the pool is not registered. It is worth a note only once there is direct I/O.
    unregistered: Cell<Option<io::Error>>,
    bell: OnceCell<Bell>,
}

impl Engine {
    /// The settings for a new engine.
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn new(core: Core, control: Control, unregistered: Option<io::Error>) -> Self {
        Self(Rc::new(Shared {
            core: RefCell::new(core),
            control,
            unregistered: Cell::new(unregistered),
            bell: OnceCell::new(),
        }))
    }

    /// Closing a ring does not wait for its reads. If they cannot be waited for, the kernel may yet
    /// write to the pool, so it must never be freed.
    #[cold]
    fn wind_up(&self) {
        if !self.core().queue.drain() {
            mem::forget(Rc::clone(&self.0));
        }
    }

    /// Must not be held while a source runs, or a block, file or value is dropped.
    #[inline]
    pub(crate) fn core(&self) -> RefMut<'_, Core> {
        self.0.core.borrow_mut()
    }

    /// The control that holds this engine's policy and statistics.
    pub fn control(&self) -> &Control {
        &self.0.control
    }

    /// The method in use, which is never `Auto`.
    pub fn method(&self) -> MethodKind {
        self.core().queue.kind
    }

    /// What the host has refused so far, and what the engine does instead.
    pub fn notes(&self) -> Vec<String> {
        self.core().queue.all_notes()
    }

    /// Whether it has ever done I/O inline for want of a kernel worker.
    #[doc(hidden)]
    pub fn lacked_workers(&self) -> bool {
        self.core().queue.method.lacked_workers()
    }

    /// The size of a block, in bytes.
    pub fn block_size(&self) -> usize {
        self.core().pins.block_size()
    }

    /// How many blocks of the pool are in use: by [`Block`](crate::Block)s, or by look-ahead.
    pub fn pinned(&self) -> usize {
        self.core().pins.held()
    }

    /// Opens a regular file or a block device, for buffered reading.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<File, Error> {
        self.open_with(path, FileOptions::new())
    }

    /// Opens a regular file or a block device, for reading.
    pub fn open_with(&self, path: impl AsRef<Path>, options: FileOptions) -> Result<File, Error> {
        let path = path.as_ref();
        self.core().check()?;
        self.try_open(path, options).map_err(|error| Error::Open {
            path: path.to_owned(),
            error,
        })
    }

    /// Takes over an open descriptor, which is direct or not as it was opened.
    pub fn adopt(&self, fd: impl Into<OwnedFd>, options: FileOptions) -> Result<File, Error> {
        self.core().check()?;
        let (file, info) = FileInfo::adopt(fd.into(), options, self.block_size())?;
        let path = info.path.clone();
        let entered = self.core().enter_file(file, info);
        let (id, info) = entered.map_err(|error| Error::Open { path, error })?;
        // Its path may not be ours to open, so the descriptor is never closed to make room.
        self.core().files.lend(id);
        Ok(self.file(id, info))
    }

    fn try_open(&self, path: &Path, options: FileOptions) -> io::Result<File> {
        let block_size = self.block_size();
        let open = || FileInfo::open(path, &options, block_size);
        let (id, info) = self.core().open_file(open)?;
        Ok(self.file(id, info))
    }

    fn file(&self, id: FileId, info: Rc<FileInfo>) -> File {
        if info.direct
            && let Some(error) = self.0.unregistered.take()
        {
            self.core().queue.notes.push(format!(
                "using plain buffers, since the pool cannot be registered: {error}; {}",
                memlock_advice()
            ));
        }
        File::new(self.clone(), id, info)
    }

    /// Streams the blocks that `source` names. Nothing is read before the first is asked for.
    pub fn stream<S: Source>(&self, source: S, options: StreamOptions) -> ReadStream<S> {
        ReadStream::new(self.clone(), source, options)
    }

    /// Streams the rows of an index, with the block that each needs, if any.
    ///
    /// Each item of `batches` is the entries of one leaf page, and may be costly to get.
    pub fn index_scan<I, V>(
        &self,
        batches: I,
        yielding: Yielding,
        options: StreamOptions,
    ) -> IndexScan<I, V>
    where
        I: Iterator<Item: IntoIterator<Item = (Option<BlockId>, V)>>,
    {
        IndexScan::new(self, batches, yielding, options)
    }

    /// A descriptor that becomes readable when a stream that was pending may have a block.
    ///
    /// When it does, call [`acknowledge`](Self::acknowledge) and then poll every pending stream of
    /// this engine: polling one stream may take in the completions of another.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>, Error> {
        self.core().check()?;
        if let Some(bell) = self.0.bell.get() {
            return Ok(bell.as_fd());
        }
        let bell = Bell::new()
            .and_then(|bell| self.core().queue.watch(&bell).map(|()| bell))
            .map_err(|error| Error::Host {
                action: "make a descriptor to wait on".into(),
                error,
            })?;
        // Reads may have finished before anybody watched.
        bell.ring();
        Ok(self.0.bell.get_or_init(|| bell).as_fd())
    }

    /// Makes the [`descriptor`](Self::descriptor) unreadable until the next completion.
    pub fn acknowledge(&self) {
        // After a fork, the wake-up would be the parent's.
        if let Some(bell) = self.0.bell.get()
            && self.core().is_usable()
        {
            bell.silence();
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut engine = formatter.debug_struct("Engine");
        engine
            .field("method", &self.method())
            .finish_non_exhaustive()
    }
}

impl Drop for Engine {
    #[inline]
    fn drop(&mut self) {
        if Rc::strong_count(&self.0) == 1 {
            self.wind_up();
        }
    }
}
