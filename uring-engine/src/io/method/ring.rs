//! The seam to liburing.
#![expect(unsafe_code, reason = "calls liburing")]

use std::{
    ffi::CStr,
    mem,
    os::fd::{AsRawFd, BorrowedFd},
    ptr::{self, NonNull},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use liburing_rs as sys;
use rustix::{
    event::PollFlags,
    fs::{CWD, OFlags},
    io::Errno,
};

use super::{Op, Request, Transfer, chunks::Chunks};

/// Completion entries for each submission entry. The kernel keeps any that do not fit.
const COMPLETIONS_PER_ENTRY: u32 = 8;

/// One io_uring, for use by the thread that made it.
pub(super) struct Ring {
    raw: Box<sys::io_uring>,
    /// The memory that may be registered.
    chunks: Option<Chunks>,
}

/// A request that moves no data, and points to no memory that could go away.
#[derive(Clone, Copy)]
pub(super) enum Chore<'a> {
    /// Does nothing, in a bounded worker.
    Nothing,
    /// Waits until a descriptor can be read or written, in a worker of the pool that would take
    /// forced I/O on it.
    Poll(BorrowedFd<'a>),
    /// Opens a path for reading, in a bounded worker.
    Open(&'static CStr),
    /// Copies a byte from one pipe to another, in an unbounded worker.
    Tee(BorrowedFd<'a>, BorrowedFd<'a>),
    /// Cancels the request that has this user data.
    Cancel(u64),
}

fn checked(result: i32) -> Result<(), Errno> {
    match result {
        0.. => Ok(()),
        _ => Err(Errno::from_raw_os_error(-result)),
    }
}

impl Ring {
    /// A `deferred` ring does completion work only when asked for completions (Linux 6.1).
    pub(super) fn new(entries: u32, deferred: bool) -> Result<Self, Errno> {
        // SAFETY: both are plain C structures, which liburing expects zeroed.
        let (mut raw, mut parameters) = unsafe {
            (
                Box::new(mem::zeroed::<sys::io_uring>()),
                mem::zeroed::<sys::io_uring_params>(),
            )
        };
        parameters.cq_entries = entries * COMPLETIONS_PER_ENTRY;
        parameters.flags = sys::IORING_SETUP_CQSIZE;
        if deferred {
            parameters.flags |= sys::IORING_SETUP_SINGLE_ISSUER
                | sys::IORING_SETUP_DEFER_TASKRUN
                | sys::IORING_SETUP_TASKRUN_FLAG
                | sys::IORING_SETUP_SUBMIT_ALL;
        }
        // SAFETY: the pointers are valid, and the ring is used only if it was set up. Registering
        // its descriptor saves a look-up in each call, and nothing is lost if that fails.
        unsafe {
            checked(sys::io_uring_queue_init_params(
                entries,
                &mut *raw,
                &mut parameters,
            ))?;
            sys::io_uring_register_ring_fd(&mut *raw);
        }
        Ok(Self { raw, chunks: None })
    }

    /// Queues `request`. Returns false if the submission queue is full.
    pub(super) fn push(&mut self, request: &Request, user_data: u64) -> bool {
        // SAFETY: the ring is set up, and the entry is ours until it is submitted. What it points
        // to lives until the completion, by the contract of `Request::new`.
        unsafe {
            let sqe = sys::io_uring_get_sqe(&mut *self.raw);
            if sqe.is_null() {
                return false;
            }
            match *request.op() {
                Op::Read(at) => {
                    let opcodes = [
                        sys::IORING_OP_READ,
                        sys::IORING_OP_READ_FIXED,
                        sys::IORING_OP_READV,
                    ];
                    self.describe(&mut *sqe, opcodes, &at, request.buffers());
                }
                Op::Write(at) => {
                    let opcodes = [
                        sys::IORING_OP_WRITE,
                        sys::IORING_OP_WRITE_FIXED,
                        sys::IORING_OP_WRITEV,
                    ];
                    self.describe(&mut *sqe, opcodes, &at, request.buffers());
                }
                Op::Sync { fd, data_only } => {
                    let flags = u32::from(data_only) * sys::IORING_FSYNC_DATASYNC;
                    sys::io_uring_prep_fsync(sqe, fd, flags);
                }
                Op::Unlink { dir, name } => sys::io_uring_prep_unlinkat(sqe, dir, name, 0),
                Op::Verify(_) => sys::io_uring_prep_nop(sqe),
            }
            if request.hand_over {
                (*sqe).flags |= sys::IOSQE_ASYNC as u8;
            }
            (*sqe).user_data = user_data;
        }
        true
    }

    /// Like `push`, for a chore.
    pub(super) fn push_chore(&mut self, chore: Chore<'_>, user_data: u64) -> bool {
        // SAFETY: the ring is set up, and the entry is ours until it is submitted. What it points
        // to is static.
        unsafe {
            let sqe = sys::io_uring_get_sqe(&mut *self.raw);
            if sqe.is_null() {
                return false;
            }
            match chore {
                Chore::Nothing => sys::io_uring_prep_nop(sqe),
                Chore::Poll(file) => {
                    let events = (PollFlags::IN | PollFlags::OUT).bits();
                    sys::io_uring_prep_poll_add(sqe, file.as_raw_fd(), events.into());
                }
                Chore::Open(path) => {
                    let flags = (OFlags::RDONLY | OFlags::CLOEXEC).bits() as i32;
                    sys::io_uring_prep_openat(sqe, CWD.as_raw_fd(), path.as_ptr(), flags, 0);
                }
                Chore::Tee(from, to) => {
                    sys::io_uring_prep_tee(sqe, from.as_raw_fd(), to.as_raw_fd(), 1, 0);
                }
                Chore::Cancel(target) => sys::io_uring_prep_cancel64(sqe, target, 0),
            }
            if !matches!(chore, Chore::Cancel(_)) {
                (*sqe).flags |= sys::IOSQE_ASYNC as u8;
            }
            (*sqe).user_data = user_data;
        }
        true
    }

    /// Fills in a read or write, in the cheapest of its three forms that fits.
    fn describe(
        &mut self,
        sqe: &mut sys::io_uring_sqe,
        [plain, fixed, vectored]: [u32; 3],
        transfer: &Transfer,
        buffers: &[libc::iovec],
    ) {
        let fd = transfer
            .registered
            .map_or(transfer.fd, |index| index as i32);
        let (opcode, address, length) = match buffers {
            [only] => match self.registered_index(only) {
                Some(index) => {
                    sqe.__liburing_anon_4.buf_index = index;
                    (fixed, only.iov_base.cast_const(), only.iov_len)
                }
                None => (plain, only.iov_base.cast_const(), only.iov_len),
            },
            _ => (vectored, buffers.as_ptr().cast(), buffers.len()),
        };
        // SAFETY: only stores its arguments in the entry.
        unsafe { sys::io_uring_prep_rw(opcode, sqe, fd, address, length as u32, transfer.offset) };
        if transfer.registered.is_some() {
            sqe.flags |= sys::IOSQE_FIXED_FILE as u8;
        }
    }

    fn registered_index(&mut self, buffer: &libc::iovec) -> Option<u16> {
        let buffer = buffer.iov_base.addr()..buffer.iov_base.addr() + buffer.iov_len;
        self.chunks.as_mut()?.index(buffer, |index, chunk| {
            let chunk = sys::iovec {
                iov_base: ptr::without_provenance_mut(chunk.start),
                iov_len: chunk.len(),
            };
            // SAFETY: the call reads one vector. It takes its own references to the pages, and
            // touches them only for requests that name their addresses.
            let updated = unsafe {
                let (ring, no_tags) = (&mut *self.raw, ptr::null());
                sys::io_uring_register_buffers_update_tag(ring, index.into(), &chunk, no_tags, 1)
            };
            updated == 1
        })
    }

    /// Whether entries are waiting to be submitted.
    pub(super) fn has_queued(&mut self) -> bool {
        // SAFETY: the ring is set up.
        unsafe { sys::io_uring_sq_ready(&mut *self.raw) > 0 }
    }

    /// Whether the kernel holds completions that only `enter` brings into the queue.
    pub(super) fn has_deferred(&self) -> bool {
        // SAFETY: the flags are an aligned word in the ring's mapping, which the kernel writes
        // atomically.
        let flags = unsafe { AtomicU32::from_ptr(self.raw.sq.kflags) }.load(Ordering::Relaxed);
        flags & (sys::IORING_SQ_TASKRUN | sys::IORING_SQ_CQ_OVERFLOW) != 0
    }

    /// In one system call: submits, gathers deferred completions and, if asked, waits for one.
    pub(super) fn enter(&mut self, wait: bool) -> Result<(), Errno> {
        // SAFETY: the ring is set up, and `push` vouches for its entries.
        checked(unsafe { sys::io_uring_submit_and_wait(&mut *self.raw, wait.into()) })
    }

    /// Like `enter` with a wait, but gives up after `limit`. Then the queue is still empty.
    pub(super) fn enter_for(&mut self, limit: Duration) -> Result<(), Errno> {
        let mut limit = sys::__kernel_timespec {
            tv_sec: limit.as_secs() as i64,
            tv_nsec: limit.subsec_nanos().into(),
        };
        let (mut first, no_mask) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: as in `enter`, and the other pointers are to locals that outlive the call.
        let entered = checked(unsafe {
            sys::io_uring_submit_and_wait_timeout(
                &mut *self.raw,
                &mut first,
                1,
                &mut limit,
                no_mask,
            )
        });
        match entered {
            Err(Errno::TIME) => Ok(()),
            entered => entered,
        }
    }

    /// Whether the queue holds a completion.
    pub(super) fn has_completed(&mut self) -> bool {
        // SAFETY: the ring is set up.
        unsafe { sys::io_uring_cq_ready(&mut *self.raw) > 0 }
    }

    /// Enters the kernel with nothing to do, to learn whether that is allowed.
    pub(super) fn probe(&mut self) -> Result<(), Errno> {
        // SAFETY: the ring is set up.
        checked(unsafe { sys::io_uring_get_events(&mut *self.raw) })
    }

    /// Takes every completion in the queue, as its user data and result.
    pub(super) fn drain(&mut self, mut take: impl FnMut(u64, Result<usize, Errno>)) {
        let mut count = 0;
        // SAFETY: the ring is set up, and each entry is read before the queue moves past it.
        unsafe {
            sys::io_uring_for_each_cqe(&mut *self.raw, |cqe| {
                let result = (*cqe).res;
                take((*cqe).user_data, checked(result).map(|()| result as usize));
                count += 1;
            });
            sys::io_uring_cq_advance(&mut *self.raw, count);
        }
    }

    /// Sets this thread's caps on bounded and unbounded workers, and returns the earlier ones.
    /// Zero leaves a cap alone.
    pub(super) fn swap_worker_caps(&mut self, mut caps: [u32; 2]) -> Result<[u32; 2], Errno> {
        // SAFETY: the call reads and writes two words.
        checked(unsafe {
            sys::io_uring_register_iowq_max_workers(&mut *self.raw, caps.as_mut_ptr())
        })?;
        Ok(caps)
    }

    /// Confines the workers that this thread starts from now on to the CPUs that it may use.
    pub(super) fn share_affinity(&mut self) -> Result<(), Errno> {
        let cpus = rustix::thread::sched_getaffinity(None)?;
        // SAFETY: the call reads a mask of that size, and a `CpuSet` is a transparent one.
        checked(unsafe {
            let mask = (&raw const cpus).cast();
            let (ring, bytes) = (self.raw.ring_fd as u32, size_of_val(&cpus) as u32);
            sys::io_uring_register(ring, sys::IORING_REGISTER_IOWQ_AFF, mask, bytes)
        })
    }

    pub(super) fn create_file_table(&mut self, entries: u32) -> Result<(), Errno> {
        let vacant = vec![-1; entries as usize];
        // SAFETY: the call reads `entries` descriptors.
        checked(unsafe { sys::io_uring_register_files(&mut *self.raw, vacant.as_ptr(), entries) })
    }

    pub(super) fn set_file(&mut self, index: u32, fd: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        let fd = fd.map_or(-1, |fd| fd.as_raw_fd());
        // SAFETY: the call reads one descriptor.
        checked(unsafe { sys::io_uring_register_files_update(&mut *self.raw, index, &fd, 1) })
    }

    /// Makes an empty table of buffers, which parts of `memory` enter as they come into use.
    pub(super) fn register_memory(&mut self, memory: NonNull<[u8]>) -> Result<(), Errno> {
        let start = memory.addr().get();
        let chunks = Chunks::new(start..start + memory.len());
        // SAFETY: the ring is set up.
        checked(unsafe { sys::io_uring_register_buffers_sparse(&mut *self.raw, chunks.count()) })?;
        self.chunks = Some(chunks);
        Ok(())
    }

    pub(super) fn signal(&mut self, eventfd: BorrowedFd<'_>) -> Result<(), Errno> {
        // SAFETY: the ring is set up, and takes its own reference to the descriptor.
        checked(unsafe { sys::io_uring_register_eventfd(&mut *self.raw, eventfd.as_raw_fd()) })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the ring is set up and is not used again. The kernel tears a ring down later, in
        // the background, so its locked memory is given back first for the next ring to use.
        unsafe {
            if self.chunks.is_some() {
                sys::io_uring_unregister_buffers(&mut *self.raw);
            }
            sys::io_uring_queue_exit(&mut *self.raw);
        }
    }
}
