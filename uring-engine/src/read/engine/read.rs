//! One read of consecutive blocks, from its first submission to the fate of each block.
#![expect(unsafe_code, reason = "lends pinned slots to the I/O method")]

use std::{os::fd::AsRawFd, sync::Arc};

use rustix::io::Errno;

use super::{
    files::{Files, OpenFile},
    pins::{Failure, Pins, Status},
};
use crate::{
    BlockId, Slot,
    io::{
        method::{Check, Method, Op, Request, Transfer},
        progress::{Progress, Stop},
        queue::Job,
    },
};

/// A read in flight. Its vectors are used again by the next, so that reads do not allocate.
pub(crate) struct Read {
    pub(super) first: BlockId,
    pub(super) slots: Vec<Slot>,
    pub(super) hand_over: bool,
    /// Its verification is to run in the completion pool.
    pub(super) pooled: bool,
    buffers: Vec<libc::iovec>,
    /// The bytes wanted.
    length: usize,
    progress: Progress,
    /// The blocks that could not be read, by index, in ascending order.
    failures: Vec<(usize, Failure)>,
    /// After an error, blocks are read one at a time, to find which of them are bad.
    singly: bool,
    reissued: bool,
}

impl Read {
    pub(super) fn new(first: BlockId) -> Self {
        Self {
            first,
            slots: Vec::new(),
            hand_over: false,
            pooled: false,
            buffers: Vec::new(),
            length: 0,
            progress: Progress::default(),
            failures: Vec::new(),
            singly: false,
            reissued: false,
        }
    }

    /// Sets out to fill `slots`, which are claimed, from `first` on.
    pub(super) fn begin(&mut self, first: BlockId, file: &OpenFile, block_size: usize) {
        let left = file.size - first.number * block_size as u64;
        self.first = first;
        self.length = left.min((self.slots.len() * block_size) as u64) as usize;
        self.progress = Progress::default();
        (self.singly, self.reissued) = (false, false);
    }

    /// Where the present submission ends.
    fn target(&self, block_size: usize) -> usize {
        match self.singly {
            true => self
                .length
                .min((self.progress.done / block_size + 1) * block_size),
            false => self.length,
        }
    }

    fn check(&self, file: &OpenFile, pins: &Pins) -> Option<Check> {
        Some(Check {
            verifier: Arc::clone(file.info.verifier.as_ref()?),
            first_block: self.first.number,
            block_size: pins.block_size(),
            bytes: self.length,
        })
    }

    /// Describes bytes `start..end` of the read, with one buffer for each run of adjacent slots.
    fn transfer(&mut self, start: usize, end: usize, file: &OpenFile, pins: &Pins) -> Transfer {
        let block_size = pins.block_size();
        let shift = block_size.trailing_zeros();
        self.buffers.clear();
        let mut position = start;
        let slots = &self.slots[start >> shift..=(end - 1) >> shift];
        for run in slots.chunk_by(|left, right| left.0 + 1 == right.0) {
            let skip = position & (block_size - 1);
            let length = (run.len() * block_size - skip).min(end - position);
            let base = pins.bytes(run[0], 0).cast::<u8>().as_ptr();
            self.buffers.push(libc::iovec {
                iov_base: base.wrapping_add(skip).cast(),
                iov_len: length,
            });
            position += length;
        }
        Transfer {
            fd: file.descriptor().as_raw_fd(),
            registered: file.descriptor().registered,
            offset: (self.first.number << shift) + start as u64,
            buffers: &raw mut self.buffers[..],
            direct: file.info.direct,
        }
    }

    /// Verifies the blocks unless that is done, and makes each ready or failed.
    fn settle(&mut self, verified: bool, file: &OpenFile, pins: &mut Pins) {
        let check = match verified {
            true => None,
            false => self.check(file, pins),
        };
        let mut status = match self.reissued {
            true => Status::Late,
            false => Status::Ready,
        };
        if check.is_none() && self.failures.is_empty() && !self.reissued {
            return self
                .slots
                .iter()
                .for_each(|&slot| pins.settle(slot, status));
        }
        let block_size = pins.block_size();
        let mut failures = self.failures.drain(..).peekable();
        for (index, &slot) in self.slots.iter().enumerate() {
            let unread = failures.next_if(|(at, _)| *at == index);
            let failure = unread.map(|(_, failure)| failure).or_else(|| {
                let length = block_size.min(self.length - index * block_size);
                // SAFETY: the slot is held, and the method has given it back.
                let bytes = unsafe { pins.bytes(slot, length).as_ref() };
                check
                    .as_ref()?
                    .block(index, bytes)
                    .err()
                    .map(Failure::Verify)
            });
            match failure {
                Some(failure) => pins.fail(slot, self.first.plus(index as u64), failure),
                None => pins.settle(slot, status),
            }
            status = Status::Ready;
        }
    }
}

impl Job for Read {
    type Context<'a> = (&'a mut Pins, &'a mut Files);

    fn request(&mut self, token: usize, (pins, files): &mut Self::Context<'_>) -> Request {
        let file = files.in_use(self.first.file);
        let end = self.target(pins.block_size());
        let end = end.next_multiple_of(file.info.alignment);
        let transfer = self.transfer(self.progress.done, end, file, pins);
        // SAFETY: the slots are `Reading`, so they are neither shown nor claimed again, and the file
        // keeps its descriptor, until `finish`. `buffers` changes only after a completion.
        // The engine waits for its reads before it drops the pool, or else leaks it.
        let mut request = unsafe { Request::new(token as u64, Op::Read(transfer)) };
        request.hand_over = self.hand_over;
        if !self.reissued {
            request.check = self.check(file, pins);
        }
        request
    }

    fn advance(
        &mut self,
        result: Result<usize, Errno>,
        (pins, files): &mut Self::Context<'_>,
    ) -> bool {
        let block_size = pins.block_size();
        let (index, target) = (self.progress.done / block_size, self.target(block_size));
        let alignment = files.in_use(self.first.file).info.alignment;
        match self.progress.advance(result, target, alignment) {
            Ok(()) => {}
            Err(Stop::Empty) => {
                let lost = index..self.slots.len();
                (self.failures).extend(lost.map(|at| (at, Failure::Truncated)));
                self.progress.done = self.length;
            }
            Err(Stop::Failed(errno)) if index == (target - 1) / block_size => {
                self.failures.push((index, Failure::Io(errno)));
                self.progress.done = target;
            }
            Err(Stop::Failed(_)) => self.singly = true,
        }
        self.reissued |= self.progress.done < self.length;
        self.progress.done < self.length
    }

    fn is_pooled(&self) -> bool {
        self.pooled && self.failures.is_empty()
    }

    fn verification(
        &mut self,
        token: usize,
        (pins, files): &mut Self::Context<'_>,
    ) -> Option<Request> {
        let file = files.in_use(self.first.file);
        let check = self.check(file, pins)?;
        let transfer = self.transfer(0, self.length, file, pins);
        // SAFETY: as in `request`.
        let mut request = unsafe { Request::new(token as u64, Op::Verify(transfer)) };
        request.check = Some(check);
        Some(request)
    }

    fn finish(
        &mut self,
        verified: bool,
        (pins, files): &mut Self::Context<'_>,
        method: &mut dyn Method,
    ) {
        self.settle(verified, files.in_use(self.first.file), pins);
        files.end_read(self.first.file, method);
    }
}
