//! A file of a reader, and the ways to read it.

use std::{
    fmt, fs, io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{Batch, Cursor, Reader, Reading, driver::Connection};
use crate::{
    Error,
    io::file::{FileInfo, measure},
};

/// A file or block device that a [`Reader`] has open. Any thread or task may use a clone.
///
/// It has one descriptor, which closes after the last clone and the last read.
#[derive(Clone)]
pub struct SharedFile {
    pub(super) open: Arc<OpenFile>,
    _tuned: Reader,
}

pub(super) struct OpenFile {
    pub(super) connection: Arc<Connection>,
    pub(super) file: fs::File,
    pub(super) info: FileInfo,
    /// The size when it was last measured.
    size: AtomicU64,
}

impl OpenFile {
    /// The size now, or the last that was known if it cannot be had.
    pub(super) fn measure(&self) -> u64 {
        let size = measure(&self.file).inspect(|&size| self.size.store(size, Relaxed));
        size.unwrap_or_else(|_| self.size.load(Relaxed))
    }

    /// `end`, or the size if that is less. Only then is the file measured again.
    pub(super) fn clamp(&self, end: u64) -> u64 {
        match end <= self.size.load(Relaxed) {
            true => end,
            false => end.min(self.measure()),
        }
    }

    /// Whether `range` can be asked for.
    pub(super) fn check(&self, range: &Range<u64>) -> Result<(), Error> {
        self.connection.check()?;
        if range.start > range.end {
            let why = "the range ends before it starts";
            return Err(self.cannot_read(range, io::Error::new(io::ErrorKind::InvalidInput, why)));
        }
        match self.clamp(range.end) {
            size if size < range.end => Err(Error::RangePastEnd {
                path: self.info.path.clone(),
                range: range.clone(),
                size,
            }),
            _ => Ok(()),
        }
    }

    /// What must be read for `range`: direct I/O and a verifier need more than it.
    pub(super) fn extent(&self, range: &Range<u64>) -> Range<u64> {
        let unit = match self.info.verifier {
            Some(_) => self.connection.block_size,
            None => self.info.alignment,
        } as u64;
        let end = match self.info.verifier {
            Some(_) => self.clamp(range.end.next_multiple_of(unit)).max(range.end),
            None => range.end,
        };
        range.start - range.start % unit..end
    }

    pub(super) fn cannot_read(&self, range: &Range<u64>, error: io::Error) -> Error {
        Error::ReadRange {
            path: self.info.path.clone(),
            range: range.clone(),
            error,
        }
    }
}

impl SharedFile {
    pub(super) fn new(reader: &Reader, file: fs::File, info: FileInfo) -> Result<Self, Error> {
        reader.connection.check()?;
        let size = measure(&file).map_err(|error| Error::Open {
            path: info.path.clone(),
            error,
        })?;
        let open = OpenFile {
            connection: Arc::clone(&reader.connection),
            file,
            info,
            size: size.into(),
        };
        Ok(Self {
            open: Arc::new(open),
            _tuned: reader.clone(),
        })
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.open.info.path
    }

    /// The size in bytes, now.
    pub fn size(&self) -> u64 {
        self.open.measure()
    }

    /// Starts reading exactly these bytes, of any size and alignment, into a new buffer.
    pub fn read(&self, range: Range<u64>) -> Reading {
        Reading::new(&self.open, range)
    }

    /// Starts filling the whole of `buffer` from `offset` on, and gives it back when that is done.
    ///
    /// The bytes pass through another buffer only if the file has a verifier, or if it is direct and
    /// the offset, length or address is not aligned. A read that fails or is dropped drops `buffer`.
    pub fn read_into<B: AsMut<[u8]> + Send + 'static>(&self, offset: u64, buffer: B) -> Reading<B> {
        Reading::into_buffer(&self.open, offset, buffer)
    }

    /// Starts reading a list of ranges, which may be endless: it is asked only ahead of need.
    pub fn read_ranges<'a>(
        &self,
        ranges: impl IntoIterator<Item = Range<u64>, IntoIter: Send + 'a>,
    ) -> Batch<'a> {
        let (file, connection) = (Arc::clone(&self.open), Arc::clone(&self.open.connection));
        let ranges = ranges.into_iter();
        let ranges = ranges.map(move |range| (Arc::clone(&file), range));
        Batch::new(connection, Box::new(ranges))
    }

    /// A position in the file, at its start, for `Read`, `BufRead` and `Seek`.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(self.clone())
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.open.file.as_fd()
    }
}

impl fmt::Debug for SharedFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut file = formatter.debug_tuple("SharedFile");
        file.field(&self.path()).finish()
    }
}
