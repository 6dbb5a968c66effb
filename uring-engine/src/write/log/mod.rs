//! A write-ahead log, with group commit and several flushes in flight.

mod commit;
mod file;
mod format;
mod reader;
pub(super) mod server;
mod shared;

use std::{collections::VecDeque, fmt, fs, io, mem, ops::Range};

pub use self::{
    commit::Commit,
    reader::{LogReader, Record},
    shared::SharedLog,
};
use self::{
    file::LogFile,
    format::{FRAME_BYTES, Frame, Pass, SECTOR_BYTES},
};
use super::{WriteFile, WriteStream, file::refusal, job::Work};
use crate::Error;

/// The most syncs in flight.
const SYNCS: usize = 4;

/// Records that are on their way to the disk together.
struct Flush {
    /// The block after their last.
    end: u64,
    bytes: u64,
    /// The offset after their last byte.
    records_end: u64,
}

/// What the next frame says of the records before it.
struct Framing {
    pass: Pass,
    previous_end: u64,
    durable_end: u64,
}

impl Framing {
    /// For a log whose records are all durable, and end at `end`.
    fn after(pass: Pass, end: u64) -> Self {
        Self {
            pass,
            previous_end: end,
            durable_end: end,
        }
    }

    fn next(&mut self, place: Range<u64>, record: &[u8]) -> [u8; FRAME_BYTES] {
        let frame = Frame {
            checksum: crc32fast::hash(record),
            previous_end: mem::replace(&mut self.previous_end, place.end),
            durable_end: self.durable_end,
            place,
        };
        frame.encode(self.pass)
    }
}

/// Appends records to one file, and acknowledges them strictly in order once they are durable.
///
/// A record that finds the log idle is flushed at once. Others gather in a group, until it has
/// `combine` blocks or somebody waits. Up to `depth` flushes are in flight. Each is padded with
/// zeros to the end of its block, so no block is written twice, and a torn write cannot damage an
/// acknowledged record. Any failure is final.
///
/// A [`framed`](Self::framed) log adds checksums, and recovers by itself. Any other stores records as
/// they are, with only zeros after the last, and the caller must tell them from zeros and from a torn
/// write. A log belongs to one thread, and moves only during its calls; a [`SharedLog`] has neither
/// limit.
///
/// A log holds an exclusive `flock` on its file. Commits are fastest in a file that has been filled
/// with zeros to its full size before.
///
/// ```
/// use uring_engine::{FileOptions, write::{Log, WriteStream}};
///
/// let folder = tempfile::tempdir()?;
/// let mut stream = WriteStream::builder().build()?;
/// let file = stream.create(folder.path().join("log"), FileOptions::new())?;
/// let mut log = Log::new(stream, file)?;
/// let place = log.append(b"a commit")?;
/// while log.wait()? < place.end {}
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Log {
    stream: WriteStream,
    /// It is unlocked only after the stream has waited for its writes.
    file: LogFile,
    /// The kernel reports lost data once to each descriptor. If two syncs shared one, the first
    /// could succeed because the second had taken its error. These are the ones not in use.
    descriptors: Vec<WriteFile>,
    framing: Option<Framing>,
    group: Vec<u8>,
    flushes: VecDeque<Flush>,
    /// In blocks: where the group will go, how far syncs have been started, and what is durable.
    next: u64,
    syncing: u64,
    durable: u64,
    /// The first failure.
    failed: Option<Error>,
}

impl Log {
    /// Checkpoints `stream`, and goes on with the framed log in `file` after the last record that a
    /// [`LogReader`] gives. What lies after that, such as a torn write, is erased.
    ///
    /// In a file that is empty or holds only zeros it starts a log. Any other file, and a damaged
    /// log, is refused and left as it is.
    pub fn framed(mut stream: WriteStream, file: WriteFile) -> Result<Self, Error> {
        let file = Self::take_over(&mut stream, file)?;
        let (pass, end) = file.recover()?;
        file.write_header(&mut stream, pass)?;
        file.erase(&mut stream, end..file.used_bytes()?)?;
        let next = end.div_ceil(stream.block_size as u64);
        let mut log = Self::start(stream, file, next)?;
        log.framing = Some(Framing::after(pass, end));
        Ok(log)
    }

    /// Checkpoints `stream`, and starts a log in a `file` that is empty or holds only zeros.
    ///
    /// Any other file is refused: [`resume`](Self::resume) or [`overwrite`](Self::overwrite) it.
    pub fn new(mut stream: WriteStream, file: WriteFile) -> Result<Self, Error> {
        let file = Self::take_over(&mut stream, file)?;
        if file.used_bytes()? > 0 {
            return Err(file.0.cannot_open(refusal(
                "it holds data, which a new log would overwrite; \
                 go on after it with Log::resume, or erase it with Log::overwrite",
            )));
        }
        Self::start(stream, file, 0)
    }

    /// Checkpoints `stream`, and goes on with the log in `file`, from the first block boundary at
    /// or after `end`.
    ///
    /// `end` is where the caller's recovery found the last whole record to end. What lies after it,
    /// such as a torn write, is erased. With [`file.size()`](WriteFile::size) nothing is.
    ///
    /// ```
    /// # use uring_engine::{FileOptions, write::{Log, WriteStream}};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("log");
    /// # std::fs::write(&path, "a commit")?;
    /// let mut stream = WriteStream::builder().build()?;
    /// let file = stream.open(&path, FileOptions::new())?;
    /// let end = file.size();
    /// let mut log = Log::resume(stream, file, end)?;
    /// assert!(log.append(b"the next")?.start >= end);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn resume(mut stream: WriteStream, file: WriteFile, end: u64) -> Result<Self, Error> {
        let file = Self::take_over(&mut stream, file)?;
        let size = file.0.size();
        if end > size {
            let why = format!("a log cannot resume at byte {end} of its {size}");
            return Err(file.0.cannot_open(refusal(&why)));
        }
        if end > 0 && file.is_framed() {
            let why = "it holds a framed log; go on with it by Log::framed";
            return Err(file.0.cannot_open(refusal(why)));
        }
        if end < size {
            file.erase(&mut stream, end..file.used_bytes()?)?;
        }
        let next = end.div_ceil(stream.block_size as u64);
        Self::start(stream, file, next)
    }

    /// Checkpoints `stream`, erases all that `file` holds, and starts a log at its beginning.
    pub fn overwrite(stream: WriteStream, file: WriteFile) -> Result<Self, Error> {
        Self::resume(stream, file, 0)
    }

    /// Locks the file, and makes it and its name durable, which an earlier writer may not have.
    fn take_over(stream: &mut WriteStream, file: WriteFile) -> Result<LogFile, Error> {
        file.require_among(&stream.files)?;
        let file = LogFile::lock(file)?;
        (file.0.measure()).map_err(|error| file.0.cannot_open(error))?;
        file.0.mark_changed();
        // The folder may have been renamed, or be one that this user cannot read.
        let _ = stream.folders.add(file.0.path());
        stream.checkpoint().map(|()| file)
    }

    fn start(mut stream: WriteStream, file: LogFile, next: u64) -> Result<Self, Error> {
        stream.synced = Some(Vec::new());
        let reopen = |_| {
            let again = file.reopen(fs::File::options().write(true))?;
            Ok(WriteFile::for_sync(again, file.0.path()))
        };
        Ok(Self {
            descriptors: (0..SYNCS).map(reopen).collect::<Result<_, Error>>()?,
            stream,
            file,
            framing: None,
            group: Vec::new(),
            flushes: VecDeque::new(),
            next,
            syncing: next,
            durable: next,
            failed: None,
        })
    }

    /// Every record that ends at or before this offset is durable.
    pub fn acknowledged(&self) -> u64 {
        self.durable * self.stream.block_size as u64
    }

    /// Adds a record, and returns the bytes of the file that it takes, with its frame if it has one.
    /// It waits only if the group is full while `depth` flushes are in flight.
    pub fn append(&mut self, record: &[u8]) -> Result<Range<u64>, Error> {
        let place = self.gather(record)?;
        if self.flushes.is_empty() {
            self.guarded(|log| log.flush().and_then(|_| log.advance(false)))?;
        }
        Ok(place)
    }

    /// Adds a record to the group, after flushing that if it has no room.
    fn gather(&mut self, record: &[u8]) -> Result<Range<u64>, Error> {
        if self.framing.is_some() && u32::try_from(record.len()).is_err() {
            let why = format!(
                "a record cannot be {} bytes; keep it under 4 GiB",
                record.len()
            );
            return Err(Error::Invalid(why));
        }
        self.guarded(|log| {
            log.stream.begin();
            let block_size = log.stream.block_size;
            let most = log.stream.queue.meter.policy().combine as usize * block_size;
            let length = record.len() + log.framing.as_ref().map_or(0, |_| FRAME_BYTES);
            if log.group.len() + length > most {
                while !log.flush()? {
                    log.advance(true)?;
                }
                log.advance(false)?;
            }
            let start = log.next * block_size as u64 + log.group.len() as u64;
            let place = start..start + length as u64;
            if let Some(framing) = &mut log.framing {
                log.group.extend(framing.next(place.clone(), record));
            }
            log.group.extend_from_slice(record);
            Ok(place)
        })
    }

    /// Waits until more records are durable, unless all are, and returns
    /// [`acknowledged`](Self::acknowledged).
    pub fn wait(&mut self) -> Result<u64, Error> {
        self.guarded(|log| {
            let before = log.durable;
            log.flush()?;
            while log.durable == before && !log.flushes.is_empty() {
                log.advance(true)?;
            }
            Ok(log.acknowledged())
        })
    }

    /// Waits until every record is durable, discards them all, and starts again at the beginning.
    ///
    /// The file keeps its size. A framed log rewrites only its header, and after a power cut in
    /// between it is whole or empty. Any other is erased, and is then whole or begins with zeros.
    pub fn rewind(&mut self) -> Result<(), Error> {
        self.guarded(|log| {
            // A sync that a later one has overtaken must not be taken for one of the next round.
            while !log.flush()? || !log.flushes.is_empty() || log.descriptors.len() < SYNCS {
                log.advance(true)?;
            }
            let used = 0..log.acknowledged();
            let first = match &mut log.framing {
                Some(framing) => {
                    *framing = Framing::after(framing.pass.next(), SECTOR_BYTES as u64);
                    log.file.write_header(&mut log.stream, framing.pass)?;
                    1
                }
                None => log.file.erase(&mut log.stream, used).map(|()| 0)?,
            };
            // The syncs of that vouch for no record.
            log.stream.synced = Some(Vec::new());
            (log.next, log.syncing, log.durable) = (first, first, first);
            Ok(())
        })
    }

    fn guarded<T>(&mut self, act: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if let Some(failure) = &self.failed {
            return Err(self.repeat(failure));
        }
        act(self).inspect_err(|error| self.failed = Some(self.repeat(error)))
    }

    /// The same failure for another caller, with the kernel's answer if there was one.
    fn repeat(&self, failure: &Error) -> Error {
        let copy = |error: &io::Error| match error.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::new(error.kind(), error.to_string()),
        };
        match failure {
            Error::Sync { path, error } => Error::Sync {
                path: path.clone(),
                error: copy(error),
            },
            Error::Write { block, error, .. } => self.file.0.cannot_write(*block, copy(error)),
            other => {
                let error = io::Error::other(format!("the log has failed: {other}"));
                self.file.0.cannot_write(self.durable, error)
            }
        }
    }

    /// Queues the group's writes if `depth` allows. Returns whether the group is empty now.
    fn flush(&mut self) -> Result<bool, Error> {
        let depth = self.stream.queue.meter.policy().depth as usize;
        if self.group.is_empty() || self.flushes.len() >= depth {
            return Ok(self.group.is_empty());
        }
        let bytes = self.group.len() as u64;
        let records_end = self.next * self.stream.block_size as u64 + bytes;
        for part in self.group.chunks(self.stream.block_size) {
            self.stream.buffer(&self.file.0, self.next)?[..part.len()].copy_from_slice(part);
            self.next += 1;
        }
        self.group.clear();
        self.flushes.push_back(Flush {
            end: self.next,
            bytes,
            records_end,
        });
        Ok(true)
    }

    /// Starts the writes and the sync that can start, and takes in those that are over.
    fn advance(&mut self, wait: bool) -> Result<(), Error> {
        while self.stream.start_run() {}
        self.start_sync();
        self.stream.turn(wait)?;
        for (descriptor, mark) in self
            .stream
            .synced
            .iter_mut()
            .flat_map(|done| done.drain(..))
        {
            self.descriptors.push(descriptor);
            self.durable = self.durable.max(mark);
        }
        while let Some(flush) = self.flushes.pop_front_if(|flush| flush.end <= self.durable) {
            self.stream.queue.meter.bytes.add(flush.bytes);
            if let Some(framing) = &mut self.framing {
                framing.durable_end = flush.records_end;
            }
        }
        if self.flushes.is_empty() && self.group.is_empty() {
            self.stream.rest();
        }
        Ok(())
    }

    /// A sync vouches for the flushes that were written, with all before them, when it started.
    fn start_sync(&mut self) {
        let written = self
            .stream
            .dirty
            .lowest()
            .map_or(self.next, |place| place.1);
        let covered = self.flushes.partition_point(|flush| flush.end <= written);
        let mark = covered
            .checked_sub(1)
            .map_or(0, |last| self.flushes[last].end);
        if mark > self.syncing
            && let Some(file) = self.descriptors.pop()
        {
            self.syncing = mark;
            self.stream.start(Work::Sync {
                file,
                data_only: true,
                mark,
            });
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut log = formatter.debug_struct("Log");
        log.field("path", &self.file.0.path());
        log.field("acknowledged", &self.acknowledged());
        log.finish_non_exhaustive()
    }
}
