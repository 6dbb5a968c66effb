//! Reads the whole records of a framed log.

use std::{
    fmt, fs,
    io::{self, Read, Seek},
    iter::FusedIterator,
    ops::Range,
    path::{Path, PathBuf},
};

use ringtune_model::text;
use rustix::{fs::SeekFrom, io::Errno};

use super::{
    file::last_used,
    format::{FRAME_BYTES, Frame, Pass, SECTOR_BYTES},
};
use crate::{Error, FileOptions, io::file::FileInfo};

const SECTOR: u64 = SECTOR_BYTES as u64;
const WINDOW_BYTES: usize = 256 << 10;

/// One record of a framed log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The bytes of the file that it takes with its frame, as its append gave them.
    pub place: Range<u64>,
    /// What was appended.
    pub bytes: Vec<u8>,
}

/// The records of a framed log, in order. [`SharedLog`](super::SharedLog) has an example.
///
/// After a power cut it gives every acknowledged record, then perhaps some of the next ones, each
/// whole and with none left out. If a record is broken though a later one shows that it had been
/// durable, it ends with [`Error::DamagedLog`]. It takes no lock, and changes nothing.
pub struct LogReader {
    path: PathBuf,
    window: Window,
    /// `None` in a file where no log was started.
    pub(super) pass: Option<Pass>,
    /// Where the last record that it gave ends.
    pub(super) end: u64,
    finished: bool,
}

enum Found {
    Record(Record),
    End,
    Damage,
}

impl LogReader {
    /// Opens a log. A file that is empty or all zeros has no records, and any other is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        match FileInfo::open(path, &FileOptions::new(), SECTOR_BYTES) {
            Ok((file, _)) => Self::of(file, path),
            Err(error) => Err(Error::Open {
                path: path.to_owned(),
                error,
            }),
        }
    }

    pub(super) fn of(file: fs::File, path: &Path) -> Result<Self, Error> {
        let (path, bytes) = (path.to_owned(), Vec::new());
        let mut window = Window {
            file,
            start: 0,
            bytes,
        };
        // The second look is for a log that was started during the first.
        match window.pass().or_else(|_| window.pass()) {
            Ok(pass) => Ok(Self {
                path,
                window,
                pass,
                end: SECTOR,
                finished: false,
            }),
            Err(error) => Err(Error::Open { path, error }),
        }
    }

    /// The next record follows the last directly, or else begins a flush, and so a sector.
    fn search(&mut self, pass: Pass) -> io::Result<Found> {
        let mut offset = self.end;
        while let Some(bytes) = self.window.get(offset, FRAME_BYTES)? {
            match Frame::decode(pass, offset, bytes) {
                Some(frame) if frame.durable_end > self.end => return Ok(Found::Damage),
                Some(frame) if frame.previous_end == self.end => {
                    let start = offset + FRAME_BYTES as u64;
                    let bytes = self.window.get(start, (frame.place.end - start) as usize)?;
                    if let Some(bytes) = bytes.filter(|it| crc32fast::hash(it) == frame.checksum) {
                        let (place, bytes) = (frame.place, bytes.to_vec());
                        return Ok(Found::Record(Record { place, bytes }));
                    }
                }
                _ => {}
            }
            offset = (self.window).skip_hole((offset + 1).next_multiple_of(SECTOR))?;
        }
        Ok(Found::End)
    }

    fn find(&mut self, pass: Pass) -> io::Result<Found> {
        let mut found = self.search(pass)?;
        if matches!(found, Found::Damage) {
            // A writer may have filled the gap since it was read, or have rewound the log.
            self.window.bytes.clear();
            found = self.search(pass)?;
        }
        match found {
            Found::Damage if self.window.pass()? != Some(pass) => Ok(Found::End),
            found => Ok(found),
        }
    }
}

impl Iterator for LogReader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let found = self.find(self.pass.filter(|_| !self.finished)?);
        self.finished = !matches!(found, Ok(Found::Record(_)));
        match found {
            Ok(Found::Record(record)) => {
                self.end = record.place.end;
                Some(Ok(record))
            }
            Ok(Found::End) => None,
            Ok(Found::Damage) => Some(Err(Error::DamagedLog {
                path: self.path.clone(),
                offset: self.end,
            })),
            Err(error) => Some(Err(Error::Host {
                action: format!("read {} after byte {}", text::path(&self.path), self.end),
                error,
            })),
        }
    }
}

impl FusedIterator for LogReader {}

impl fmt::Debug for LogReader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reader = formatter.debug_struct("LogReader");
        reader.field("path", &self.path).field("end", &self.end);
        reader.finish_non_exhaustive()
    }
}

/// A file, and the part of it that was read last.
struct Window {
    file: fs::File,
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn holds(&self, offset: u64, length: usize) -> bool {
        offset >= self.start && offset + length as u64 <= self.start + self.bytes.len() as u64
    }

    fn load(&mut self, offset: u64, length: usize) -> io::Result<()> {
        self.start = offset;
        self.bytes.clear();
        self.file.seek(io::SeekFrom::Start(offset))?;
        let mut part = (&self.file).take(length as u64);
        part.read_to_end(&mut self.bytes).map(drop)
    }

    /// These bytes of the file, unless it ends before they do.
    fn get(&mut self, offset: u64, length: usize) -> io::Result<Option<&[u8]>> {
        if !self.holds(offset, length) {
            self.load(offset, length.max(WINDOW_BYTES))?;
        }
        Ok(self.bytes[(offset - self.start) as usize..].get(..length))
    }

    /// Reads the header anew, and forgets all that was read before.
    fn pass(&mut self) -> io::Result<Option<Pass>> {
        self.load(0, SECTOR_BYTES)?;
        let mut header = [0; SECTOR_BYTES];
        header[..self.bytes.len()].copy_from_slice(&self.bytes);
        Pass::of(&header, || last_used(&self.file))
    }

    /// The first sector from `offset` on that may hold data, or one past the end of the file.
    fn skip_hole(&self, offset: u64) -> io::Result<u64> {
        if self.holds(offset, FRAME_BYTES) {
            return Ok(offset);
        }
        match rustix::fs::seek(&self.file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => Ok(offset.max(self.file.metadata()?.len())),
            data => Ok(data? / SECTOR * SECTOR),
        }
    }
}
