//! One write, sync or unlink, from its first request to its outcome.
#![expect(
    unsafe_code,
    reason = "lends buffers and descriptors to the I/O method"
)]

use std::{
    collections::VecDeque,
    ffi::{CString, OsStr},
    io,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    sync::Arc,
};

use rustix::io::Errno;

use super::{WriteFile, buffer::Buffer};
use crate::{
    Error,
    io::{
        method::{Check, Method, Op, Request, Transfer},
        progress::{Progress, Stop},
        queue::Job,
    },
};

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
    fn verify(&self) -> Result<(), Error> {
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

impl Work {
    /// The error for work that ended with `errno`, after `written` bytes.
    fn failure(&self, errno: Errno, written: usize) -> Error {
        let error = io::Error::from(errno);
        match self {
            Work::Write(run) => {
                let block = run.first + (written / run.block_size()) as u64;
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

/// The work that is over, and how it went.
pub(super) type Outcomes = VecDeque<(Work, Result<(), Error>)>;

#[derive(Default)]
pub(super) struct WriteJob {
    /// `None` between two uses.
    work: Option<Work>,
    progress: Progress,
    failed: Option<Errno>,
    vectors: Vec<libc::iovec>,
}

impl WriteJob {
    pub(super) fn begin(&mut self, work: Work) {
        (self.work, self.progress) = (Some(work), Progress::default());
    }
}

impl Job for WriteJob {
    type Context<'a> = Outcomes;

    fn request(&mut self, token: usize, _: &mut Outcomes) -> Request {
        let work = self.work.as_ref().expect("a job in flight has work");
        let op = match work {
            Work::Write(run) => Op::Write(run.transfer(self.progress.done, &mut self.vectors)),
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
        // SAFETY: the job owns the descriptor and the memory, which do not move when it does. The
        // queue leaves the job alone until the completion.
        let mut request = unsafe { Request::new(token as u64, op) };
        request.hand_over = matches!(work, Work::Write(run) if run.hand_over);
        request
    }

    /// A sync is never made again: the kernel reports lost data once, and then succeeds.
    fn advance(&mut self, result: Result<usize, Errno>, _: &mut Outcomes) -> bool {
        let Some(Work::Write(run)) = &self.work else {
            self.failed = result.err();
            return false;
        };
        let length = run.padded_length();
        self.failed = match self.progress.advance(result, length, run.file.0.alignment) {
            Ok(()) => None,
            Err(Stop::Empty) => Some(Errno::IO),
            Err(Stop::Failed(errno)) => Some(errno),
        };
        self.failed.is_none() && self.progress.done < length
    }

    fn is_pooled(&self) -> bool {
        self.failed.is_none() && matches!(&self.work, Some(Work::Write(run)) if run.pooled)
    }

    fn verification(&mut self, token: usize, _: &mut Outcomes) -> Option<Request> {
        let Some(Work::Write(run)) = &self.work else {
            return None;
        };
        let check = run.check()?;
        let op = Op::Verify(run.transfer(0, &mut self.vectors));
        // SAFETY: as in `request`.
        let mut request = unsafe { Request::new(token as u64, op) };
        request.check = Some(check);
        Some(request)
    }

    fn finish(&mut self, verified: bool, outcomes: &mut Outcomes, _: &mut dyn Method) {
        let work = self.work.take().expect("a job in flight has work");
        let outcome = match (self.failed.take(), &work) {
            (Some(errno), _) => Err(work.failure(errno, self.progress.done)),
            (None, Work::Write(run)) if !verified => run.verify(),
            (None, _) => Ok(()),
        };
        outcomes.push_back((work, outcome));
    }
}
