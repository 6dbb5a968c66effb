//! What a log does to its file outside its commits: locks it, looks for records, and erases them.

use std::{
    fs, io, mem,
    ops::Range,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

use rustix::{
    fs::{Advice, FlockOperation, SeekFrom, fadvise, flock, seek},
    io::Errno,
};

use super::{
    LogReader,
    format::{self, Pass, SECTOR_BYTES},
};
use crate::{
    Error,
    io::fork::Origin,
    write::{WriteFile, WriteStream, file::refusal},
};

const SCAN_BYTES: usize = 64 << 10;

/// A file that no other log can use while this lives, and the process that locked it.
pub(super) struct LogFile(pub(super) WriteFile, Origin);

impl LogFile {
    pub(super) fn lock(file: WriteFile) -> Result<Self, Error> {
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Err(file.cannot_open(refusal(
                "another log or program has it locked; close that one first",
            ))),
            // Some filesystems have no locks.
            _ => Ok(Self(file, Origin::here())),
        }
    }

    /// A buffered descriptor of its own. The path may name another file by now.
    pub(super) fn reopen(&self, options: &fs::OpenOptions) -> Result<fs::File, Error> {
        let same = format!("/proc/self/fd/{}", self.0.0.file.as_raw_fd());
        (options.open(same)).map_err(|error| self.0.cannot_open(error))
    }

    /// The offset after the last byte that is not zero, or 0.
    pub(super) fn used_bytes(&self) -> Result<u64, Error> {
        let file = self.reopen(fs::File::options().read(true))?;
        let used = last_used(&file).map_err(|error| self.0.cannot_open(error))?;
        if self.0.0.direct {
            // Each direct write would have to evict what the scan has cached.
            let _ = fadvise(&file, 0, None, Advice::DontNeed);
        }
        Ok(used)
    }

    /// Whether it is known to hold a framed log.
    pub(super) fn is_framed(&self) -> bool {
        let mut start = [0; SECTOR_BYTES];
        let file = self.reopen(fs::File::options().read(true));
        file.is_ok_and(|file| file.read_at(&mut start, 0).is_ok()) && format::is_framed(&start)
    }

    /// The pass of its framed log, and where the last whole record ends. It must have been synced.
    pub(super) fn recover(&self) -> Result<(Pass, u64), Error> {
        let file = self.reopen(fs::File::options().read(true))?;
        // After a failed sync the cache may hold records that the disk does not.
        let _ = fadvise(&file, 0, None, Advice::DontNeed);
        let mut reader = LogReader::of(file, self.0.path())?;
        reader.try_for_each(|record| record.map(drop))?;
        Ok((reader.pass.unwrap_or_else(Pass::random), reader.end))
    }

    /// Makes `pass` the current one, durably. The records of any other are no longer in the log.
    pub(super) fn write_header(&self, stream: &mut WriteStream, pass: Pass) -> Result<(), Error> {
        let verifying = mem::replace(&mut stream.verifying, false);
        stream.patch(&self.0, 0, &pass.header())?;
        stream.checkpoint()?;
        stream.verifying = verifying;
        Ok(())
    }

    /// Overwrites `bytes` with zeros, durably. A sector at the first block boundary goes first, so
    /// that after a power cut a reader finds all of the old records or none.
    pub(super) fn erase(&self, stream: &mut WriteStream, bytes: Range<u64>) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        let block_size = stream.block_size as u64;
        let (first, end) = (
            bytes.start.div_ceil(block_size),
            bytes.end.div_ceil(block_size),
        );
        let verifying = mem::replace(&mut stream.verifying, false);
        if first < end {
            stream.patch(&self.0, first * block_size, &[0; SECTOR_BYTES])?;
            stream.checkpoint()?;
        }
        (first..end).try_for_each(|number| stream.buffer(&self.0, number).map(drop))?;
        if !bytes.start.is_multiple_of(block_size) {
            let zeros = vec![0; (first * block_size - bytes.start) as usize];
            stream.patch(&self.0, bytes.start, &zeros)?;
        }
        stream.checkpoint()?;
        stream.verifying = verifying;
        Ok(())
    }
}

impl Drop for LogFile {
    /// A clone of the file, or a forked child, may keep the descriptor open.
    fn drop(&mut self) {
        if !self.1.is_forked() {
            let _ = flock(&self.0, FlockOperation::Unlock);
        }
    }
}

pub(super) fn last_used(file: &fs::File) -> io::Result<u64> {
    let (mut chunk, zeros) = (vec![0; SCAN_BYTES], vec![0; SCAN_BYTES]);
    let (mut next, mut last) = (0, None);
    loop {
        let start = match seek(file, SeekFrom::Data(next)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        let count = file.read_at(&mut chunk, start)?;
        if count == 0 {
            break;
        }
        if chunk[..count] != zeros[..count] {
            let index = chunk[..count].iter().rposition(|&byte| byte != 0);
            last = index.map(|index| start + index as u64);
        }
        next = start + count as u64;
    }
    Ok(last.map_or(0, |last| last + 1))
}
