//! The handle that threads share, and how it is set up.

use std::{
    fmt,
    ops::Range,
    os::fd::OwnedFd,
    path::Path,
    sync::{Arc, mpsc},
    thread,
};

use super::{
    Batch, SharedFile,
    driver::{Connection, Driver},
};
use crate::{
    Control, Error, FileOptions, MethodKind,
    io::{
        file::FileInfo,
        method::{self, Opened},
        settings::{Settings, setters},
    },
};

/// Reads byte ranges of files. Clones share one I/O thread, and any thread or task may use one.
///
/// The thread ends when the last clone, file and read is gone.
#[derive(Clone)]
pub struct Reader {
    pub(super) connection: Arc<Connection>,
    /// Unlike the connection's, this one keeps a tuner running.
    control: Control,
}

/// The settings of a [`Reader`]. By default its method is `Auto`, and its control
/// [tunes itself](Control::tuned).
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    settings: Settings,
}

impl ReaderBuilder {
    setters!();

    /// Makes the reader, and starts its thread.
    pub fn build(self) -> Result<Reader, Error> {
        self.build_with(method::open, |_| {})
    }

    /// `open` runs in the reader's thread, to which a ring belongs.
    pub(crate) fn build_with(
        self,
        open: impl FnOnce(MethodKind) -> Result<Opened, Error> + Send + 'static,
        adjust: impl FnOnce(&mut Connection),
    ) -> Result<Reader, Error> {
        self.settings.check()?;
        let control = self.settings.control.map_or_else(Control::tuned, Ok)?;
        let settings = Settings {
            control: Some(control.plain()),
            ..self.settings
        };
        let (started, start) = mpsc::channel();
        let run = move || match open(settings.method).and_then(|at| Driver::new(&settings, at)) {
            Ok((driver, connection)) => {
                drop(started.send(Ok(connection)));
                driver.run();
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let cannot = |error| Error::Host {
            action: "start a reader".into(),
            error: crate::no_thread("its I/O", error),
        };
        let thread = thread::Builder::new().name("ringtune-reader".into());
        thread.spawn(run).map_err(cannot)?;
        let started = start.recv().map_err(std::io::Error::other);
        let mut connection = started.map_err(cannot)??;
        adjust(&mut connection);
        Ok(Reader::connected(connection, control))
    }
}

impl Reader {
    /// A reader that tunes itself.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// The settings for a new reader.
    pub fn builder() -> ReaderBuilder {
        let settings = Settings {
            method: MethodKind::Auto,
            ..Settings::default()
        };
        ReaderBuilder { settings }
    }

    pub(crate) fn connected(connection: Connection, control: Control) -> Self {
        Self {
            connection: Arc::new(connection),
            control,
        }
    }

    /// The control that holds this reader's policy and statistics.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// The method in use, which is never `Auto`.
    pub fn method(&self) -> MethodKind {
        self.connection.method
    }

    /// What the host refused when the reader was built, and what it does instead.
    pub fn notes(&self) -> Vec<String> {
        self.connection.notes.clone()
    }

    /// Opens a regular file or a block device, for buffered reading.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<SharedFile, Error> {
        self.open_with(path, FileOptions::new())
    }

    /// Opens a regular file or a block device, for reading.
    pub fn open_with(
        &self,
        path: impl AsRef<Path>,
        options: FileOptions,
    ) -> Result<SharedFile, Error> {
        let path = path.as_ref();
        let opened = FileInfo::open(path, &options, self.connection.block_size);
        let (file, info) = opened.map_err(|error| Error::Open {
            path: path.to_owned(),
            error,
        })?;
        SharedFile::new(self, file, info)
    }

    /// Takes over an open descriptor, which is direct or not as it was opened.
    pub fn adopt(&self, fd: impl Into<OwnedFd>, options: FileOptions) -> Result<SharedFile, Error> {
        let (file, info) = FileInfo::adopt(fd.into(), options, self.connection.block_size)?;
        SharedFile::new(self, file, info)
    }

    /// Like [`SharedFile::read_ranges`], across any of this reader's files.
    pub fn read_ranges<'a>(
        &self,
        ranges: impl IntoIterator<Item = (SharedFile, Range<u64>), IntoIter: Send + 'a>,
    ) -> Batch<'a> {
        let ranges = ranges.into_iter().map(|(file, range)| (file.open, range));
        Batch::new(Arc::clone(&self.connection), Box::new(ranges))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reader = formatter.debug_struct("Reader");
        reader.field("method", &self.method());
        reader.finish_non_exhaustive()
    }
}
