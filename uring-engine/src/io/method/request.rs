//! One I/O operation, and how to run it as a plain blocking call.
#![expect(unsafe_code, reason = "requests lend raw buffers to the kernel")]

use std::{
    ffi::{CStr, c_char},
    io::{IoSlice, IoSliceMut},
    num::NonZeroU64,
    os::fd::{BorrowedFd, RawFd},
    panic::{self, AssertUnwindSafe},
    slice,
    sync::Arc,
};

use rustix::{
    fs::{self, Advice, AtFlags},
    io::{self, Errno},
};

use crate::{Verify, VerifyError};

/// Bytes to move between a file and memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) fd: RawFd,
    /// The index under which the method registered `fd`.
    pub(crate) registered: Option<u32>,
    pub(crate) offset: u64,
    pub(crate) buffers: *const [libc::iovec],
    /// Whether the file is open with `O_DIRECT`.
    pub(crate) direct: bool,
}

/// What a request does.
#[derive(Clone, Copy, Debug)]
#[allow(dead_code, reason = "read streams use only some operations")]
pub(crate) enum Op {
    Read(Transfer),
    Write(Transfer),
    Sync {
        fd: RawFd,
        data_only: bool,
    },
    Unlink {
        dir: RawFd,
        name: *const c_char,
    },
    /// Moves nothing, and only runs the request's check over the buffers.
    Verify(Transfer),
}

/// The verification of a whole transfer, whose buffers begin and end between blocks.
#[derive(Clone)]
pub(crate) struct Check {
    pub(crate) verifier: Arc<dyn Verify>,
    pub(crate) first_block: u64,
    pub(crate) block_size: usize,
    /// The length of the transfer without padding.
    pub(crate) bytes: usize,
}

impl Check {
    /// Verifies the transfer's `index`-th block. A panic is a failure, so the I/O still ends.
    pub(crate) fn block(&self, index: usize, bytes: &[u8]) -> Result<(), VerifyError> {
        let number = self.first_block + index as u64;
        panic::catch_unwind(AssertUnwindSafe(|| self.verifier.verify(number, bytes)))
            .unwrap_or_else(|_| Err("the verifier panicked".into()))
    }
}

/// An operation whose memory and descriptor are known to outlive it.
pub(crate) struct Request {
    token: u64,
    op: Op,
    /// Sets `IOSQE_ASYNC`. Only the io_uring method has that choice.
    pub(crate) hand_over: bool,
    /// Run by the methods that make blocking calls, in the thread that made the call.
    pub(crate) check: Option<Check>,
}

// SAFETY: `Request::new` makes its caller give up what the pointers refer to until the completion.
unsafe impl Send for Request {}

/// The outcome of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Completion {
    pub(crate) token: u64,
    /// The bytes moved.
    pub(crate) result: Result<usize, Errno>,
    /// The request's check ran, and every block passed.
    pub(crate) verified: bool,
}

impl Request {
    /// Describes an operation. `token` comes back in its completion.
    ///
    /// # Safety
    ///
    /// Until that completion is reaped, the descriptor must stay open and everything that `op`
    /// points to must stay valid and unchanged. Nothing else may look at the buffers of a read,
    /// whose list must come from a mutable borrow.
    pub(crate) unsafe fn new(token: u64, op: Op) -> Self {
        Self {
            token,
            op,
            hand_over: false,
            check: None,
        }
    }

    pub(crate) fn token(&self) -> u64 {
        self.token
    }

    pub(crate) fn op(&self) -> &Op {
        &self.op
    }

    /// The memory that the request reads or fills.
    pub(crate) fn buffers(&self) -> &[libc::iovec] {
        match self.op {
            // SAFETY: valid and unchanged until the completion, by the contract of `new`.
            Op::Read(transfer) | Op::Write(transfer) | Op::Verify(transfer) => unsafe {
                &*transfer.buffers
            },
            Op::Sync { .. } | Op::Unlink { .. } => &[],
        }
    }

    /// The length of all buffers together.
    pub(crate) fn bytes(&self) -> usize {
        self.buffers().iter().map(|buffer| buffer.iov_len).sum()
    }

    /// Runs the request as one blocking call, and then its check.
    pub(crate) fn run(self) -> Completion {
        let result = self.call();
        let verified = match (&self.check, result) {
            (Some(check), Ok(bytes)) => bytes >= check.bytes && self.passes(check),
            _ => false,
        };
        Completion {
            token: self.token,
            result,
            verified,
        }
    }

    fn call(&self) -> Result<usize, Errno> {
        // SAFETY: the descriptors and pointers are valid by the contract of `new`. `IoSlice` and
        // `IoSliceMut` have the layout of `iovec`, and a read changes only what its list points to.
        unsafe {
            let fd = |fd| BorrowedFd::borrow_raw(fd);
            match self.op {
                Op::Read(at) => {
                    let list = at.buffers.cast_mut() as *mut [IoSliceMut<'_>];
                    io::preadv(fd(at.fd), &mut *list, at.offset)
                }
                Op::Write(at) => {
                    io::pwritev(fd(at.fd), &*(at.buffers as *const [IoSlice<'_>]), at.offset)
                }
                Op::Sync { fd: raw, data_only } if data_only => fs::fdatasync(fd(raw)).map(|()| 0),
                Op::Sync { fd: raw, .. } => fs::fsync(fd(raw)).map(|()| 0),
                Op::Unlink { dir, name } => {
                    fs::unlinkat(fd(dir), CStr::from_ptr(name), AtFlags::empty()).map(|()| 0)
                }
                Op::Verify(_) => Ok(self.bytes()),
            }
        }
    }

    fn passes(&self, check: &Check) -> bool {
        let mut left = check.bytes;
        self.buffers()
            .iter()
            .flat_map(|buffer| {
                let length = buffer.iov_len.min(left);
                left -= length;
                // SAFETY: the call has returned, and nobody else writes here until the completion.
                unsafe { slice::from_raw_parts(buffer.iov_base.cast::<u8>(), length) }
                    .chunks(check.block_size)
            })
            .enumerate()
            .all(|(index, block)| check.block(index, block).is_ok())
    }

    /// Asks the kernel to start fetching what a read will want.
    pub(crate) fn hint(&self) {
        if let Op::Read(at) = self.op {
            // SAFETY: the descriptor is open by the contract of `new`.
            let fd = unsafe { BorrowedFd::borrow_raw(at.fd) };
            let length = NonZeroU64::new(self.bytes() as u64);
            // A refused hint costs only speed.
            let _ = fs::fadvise(fd, at.offset, length, Advice::WillNeed);
        }
    }
}
