//! One write, sync or unlink, from its first request to its outcome.
#![expect(
    unsafe_code,
    reason = "lends buffers and descriptors to the I/O method"
)]

use std::{
    ffi::{CString, OsStr},
    io,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    sync::Arc,
    time::Instant,
};

use rustix::io::Errno;

use super::{WriteFile, buffer::Buffer};
use crate::{
    Error,
    method::{Check, Op, Request, Transfer},
};

/// How many `EINTR`s and `EAGAIN`s make an error.
const MOST_INTERRUPTIONS: u32 = 1000;

/// Neighbouring blocks, of which only the last may be short.
pub(super) struct Run {
    pub(super) file: WriteFile,
    pub(super) first: u64,
    pub(super) buffers: Vec<Buffer>,
    pub(super) hand_over: bool,
    /// It is to be verified in the completion pool.
    pub(super) pooled: bool,
    /// It is the caller's data, which the file's verifier knows how to check.
    pub(super) verifying: bool,
}

impl Run {
    fn block_size(&self) -> usize {
        self.buffers[0].bytes().len()
    }

    pub(super) fn length(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.length).sum()
    }

    pub(super) fn padded_length(&self) -> usize {
        self.length().next_multiple_of(self.file.0.alignment)
    }

    fn check(&self) -> Option<Check> {
        let verifier = self.file.0.verifier.as_ref().filter(|_| self.verifying)?;
        Some(Check {
            verifier: Arc::clone(verifier),
            first_block: self.first,
            block_size: self.block_size(),
            bytes: self.length(),
        })
    }

    /// Runs the file's verifier, if it has one, in this thread.
    pub(super) fn verify(&self) -> Result<(), Error> {
        let Some(check) = self.check() else {
            return Ok(());
        };
        (self.buffers.iter().enumerate()).try_for_each(|(index, buffer)| {
            let checked = check.block(index, &buffer.bytes()[..buffer.length]);
            checked.map_err(|error| Error::Verify {
                path: self.file.path().to_owned(),
                block: self.first + index as u64,
                error,
            })
        })
    }

    /// Describes the run from byte `start`, with one vector for each stretch of adjacent memory.
    fn transfer(&self, start: usize, vectors: &mut Vec<libc::iovec>) -> Transfer {
        let (block_size, end) = (self.block_size(), self.padded_length());
        vectors.clear();
        let mut position = start;
        for buffer in &self.buffers[start / block_size..] {
            let skip = position % block_size;
            let iov_base = buffer.address().wrapping_add(skip).cast();
            let iov_len = (block_size - skip).min(end - position);
            match vectors.last_mut() {
                Some(last) if last.iov_base.wrapping_byte_add(last.iov_len) == iov_base => {
                    last.iov_len += iov_len;
                }
                _ => vectors.push(libc::iovec { iov_base, iov_len }),
            }
            position += iov_len;
        }
        Transfer {
            fd: self.file.0.file.as_raw_fd(),
            registered: None,
            offset: self.first * block_size as u64 + start as u64,
            buffers: vectors.as_slice(),
            direct: self.file.0.direct,
        }
    }
}

pub(super) enum Work {
    Write(Run),
    /// `mark` is the caller's own. A `data_only` sync leaves times and modes unsynced.
    Sync {
        file: WriteFile,
        data_only: bool,
        mark: u64,
    },
    Unlink(CString),
}

pub(super) struct Job {
    pub(super) work: Work,
    /// When it was queued, if it is in the sample.
    pub(super) started: Option<Instant>,
    written: usize,
    interruptions: u32,
}

impl Job {
    pub(super) fn new(work: Work, started: Option<Instant>) -> Self {
        Self {
            work,
            started,
            written: 0,
            interruptions: 0,
        }
    }

    /// The request for what is left.
    ///
    /// # Safety
    ///
    /// The job and `vectors` may move, but must not change or be dropped before the completion.
    pub(super) unsafe fn request(&self, token: usize, vectors: &mut Vec<libc::iovec>) -> Request {
        let op = match &self.work {
            Work::Write(run) => Op::Write(run.transfer(self.written, vectors)),
            Work::Sync {
                file, data_only, ..
            } => Op::Sync {
                fd: file.0.file.as_raw_fd(),
                data_only: *data_only,
            },
            Work::Unlink(path) => Op::Unlink {
                dir: libc::AT_FDCWD,
                name: path.as_ptr(),
            },
        };
        // SAFETY: the job owns the descriptor and the memory, which do not move when it does.
        let mut request = unsafe { Request::new(token as u64, op) };
        request.hand_over = matches!(&self.work, Work::Write(run) if run.hand_over);
        request
    }

    /// The request that verifies a finished write in the completion pool, if that is wanted.
    ///
    /// # Safety
    ///
    /// As for [`Self::request`].
    pub(super) unsafe fn verification(
        &self,
        token: usize,
        vectors: &mut Vec<libc::iovec>,
    ) -> Option<Request> {
        let run = match &self.work {
            Work::Write(run) if run.pooled => run,
            _ => return None,
        };
        let check = run.check()?;
        // SAFETY: as in `request`.
        let mut request =
            unsafe { Request::new(token as u64, Op::Verify(run.transfer(0, vectors))) };
        request.check = Some(check);
        Some(request)
    }

    /// Takes in a request's result. Gives the job's outcome, or `None` if another is needed.
    ///
    /// A sync is never made again: the kernel reports lost data once, and then succeeds.
    pub(super) fn advance(&mut self, result: Result<usize, Errno>) -> Option<Result<(), Errno>> {
        let Work::Write(run) = &self.work else {
            return Some(result.map(drop));
        };
        let alignment = run.file.0.alignment;
        match result {
            Ok(bytes) if self.written + bytes >= run.padded_length() => return Some(Ok(())),
            Ok(bytes) if bytes >= alignment => self.written += bytes - bytes % alignment,
            Ok(_) => return Some(Err(Errno::IO)),
            Err(Errno::INTR | Errno::AGAIN) if self.interruptions < MOST_INTERRUPTIONS => {
                self.interruptions += 1;
            }
            Err(errno) => return Some(Err(errno)),
        }
        None
    }

    /// The error for a job that ended with `errno`.
    pub(super) fn failure(&self, errno: Errno) -> Error {
        let error = io::Error::from(errno);
        match &self.work {
            Work::Write(run) => {
                let block = run.first + (self.written / run.block_size()) as u64;
                run.file.cannot_write(block, error)
            }
            Work::Sync { file, .. } => Error::Sync {
                path: file.path().to_owned(),
                error,
            },
            Work::Unlink(path) => Error::Remove {
                path: OsStr::from_bytes(path.as_bytes()).into(),
                error,
            },
        }
    }
}
