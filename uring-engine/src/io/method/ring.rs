//! The seam to the kernel's ring.
#![expect(unsafe_code, reason = "lends memory to the kernel")]

use std::{
    ffi::CStr,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd},
    ptr::{self, NonNull},
    rc::Rc,
    time::Duration,
};

use io_uring::{
    CompletionQueue, EnterFlags, IoUring, SubmissionQueue, Submitter, opcode,
    squeue::{Entry, Flags},
    types::{Fd, Fixed, FsyncFlags, SubmitArgs, Timespec},
};
use rustix::{
    event::PollFlags,
    fs::{CWD, OFlags},
    io::Errno,
    thread::CpuSet,
};

use super::{Op, Request, Transfer, chunks::Chunks};

/// Completion entries for each submission entry. The kernel keeps any that do not fit.
const COMPLETIONS_PER_ENTRY: u32 = 8;

/// One io_uring, for use by the thread that made it.
pub(super) struct Ring {
    /// Enters the ring. It borrows `raw`, which is therefore shared, and dropped after it.
    door: Submitter<'static>,
    raw: Rc<IoUring>,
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

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn checked<T>(result: io::Result<T>) -> Result<(), Errno> {
    result.map(drop).map_err(errno)
}

impl Ring {
    /// A `deferred` ring does completion work only when asked for completions (Linux 6.1).
    pub(super) fn new(entries: u32, deferred: bool) -> Result<Self, Errno> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(entries * COMPLETIONS_PER_ENTRY);
        if deferred {
            builder.setup_single_issuer().setup_defer_taskrun();
            builder.setup_taskrun_flag().setup_submit_all();
        }
        let raw = Rc::new(builder.build(entries).map_err(errno)?);
        // SAFETY: the ring does not move, and outlives this, which is never given out.
        let door = unsafe { mem::transmute::<Submitter<'_>, Submitter<'static>>(raw.submitter()) };
        Ok(Self {
            door,
            raw,
            chunks: None,
        })
    }

    /// Saves the look-up of its descriptor in each call, if the thread has room for that.
    pub(super) fn register_self(&mut self) {
        let _ = self.door.register_ring_fd();
    }

    #[inline]
    fn submission(&mut self) -> SubmissionQueue<'_> {
        // SAFETY: it borrows all of `self`, so it is the only one.
        unsafe { self.raw.submission_shared() }
    }

    #[inline]
    fn completion(&mut self) -> CompletionQueue<'_> {
        // SAFETY: as above.
        unsafe { self.raw.completion_shared() }
    }

    /// Queues `request`. Returns false if the submission queue is full.
    pub(super) fn push(&mut self, request: &Request, user_data: u64) -> bool {
        let entry = match *request.op() {
            Op::Read(at) => self.describe(false, &at, request.buffers()),
            Op::Write(at) => self.describe(true, &at, request.buffers()),
            Op::Sync { fd, data_only } => {
                let mut flags = FsyncFlags::empty();
                flags.set(FsyncFlags::DATASYNC, data_only);
                opcode::Fsync::new(Fd(fd)).flags(flags).build()
            }
            Op::Unlink { dir, name } => opcode::UnlinkAt::new(Fd(dir), name).build(),
            Op::Verify(_) => opcode::Nop::new().build(),
        };
        // SAFETY: what it points to lives until the completion, by the contract of `Request::new`.
        unsafe { self.push_entry(entry, request.hand_over, user_data) }
    }

    /// Like `push`, for a chore.
    pub(super) fn push_chore(&mut self, chore: Chore<'_>, user_data: u64) -> bool {
        let fd = |fd: BorrowedFd<'_>| Fd(fd.as_raw_fd());
        let entry = match chore {
            Chore::Nothing => opcode::Nop::new().build(),
            Chore::Poll(file) => {
                let events = (PollFlags::IN | PollFlags::OUT).bits();
                opcode::PollAdd::new(fd(file), events.into()).build()
            }
            Chore::Open(path) => {
                let flags = (OFlags::RDONLY | OFlags::CLOEXEC).bits() as i32;
                let open = opcode::OpenAt::new(fd(CWD), path.as_ptr());
                open.flags(flags).build()
            }
            Chore::Tee(from, to) => opcode::Tee::new(fd(from), fd(to), 1).build(),
            Chore::Cancel(target) => opcode::AsyncCancel::new(target).build(),
        };
        // SAFETY: what it points to is static.
        unsafe { self.push_entry(entry, !matches!(chore, Chore::Cancel(_)), user_data) }
    }

    /// # Safety
    ///
    /// What `entry` points to must live until its completion.
    unsafe fn push_entry(&mut self, entry: Entry, hand_over: bool, user_data: u64) -> bool {
        let mut flags = Flags::empty();
        flags.set(Flags::ASYNC, hand_over);
        let entry = entry.flags(flags).user_data(user_data);
        // SAFETY: the caller's promise is passed on.
        unsafe { self.submission().push(&entry).is_ok() }
    }

    /// A read or write, in the cheapest of its three forms that fits.
    fn describe(&mut self, write: bool, transfer: &Transfer, buffers: &[libc::iovec]) -> Entry {
        macro_rules! entry {
            ($read:ident, $write:ident, $($argument:expr),*) => {
                match (write, transfer.registered) {
                    (false, None) => entry!($read(Fd(transfer.fd) $(, $argument)*)),
                    (false, Some(index)) => entry!($read(Fixed(index) $(, $argument)*)),
                    (true, None) => entry!($write(Fd(transfer.fd) $(, $argument)*)),
                    (true, Some(index)) => entry!($write(Fixed(index) $(, $argument)*)),
                }
            };
            ($name:ident($($argument:expr),*)) => {
                opcode::$name::new($($argument),*).offset(transfer.offset).build()
            };
        }
        let [only] = buffers else {
            return entry!(Readv, Writev, buffers.as_ptr(), buffers.len() as u32);
        };
        let (address, length) = (only.iov_base.cast::<u8>(), only.iov_len as u32);
        match self.registered_index(only) {
            Some(index) => entry!(ReadFixed, WriteFixed, address, length, index),
            None => entry!(Read, Write, address, length),
        }
    }

    fn registered_index(&mut self, buffer: &libc::iovec) -> Option<u16> {
        let buffer = buffer.iov_base.addr()..buffer.iov_base.addr() + buffer.iov_len;
        self.chunks.as_mut()?.index(buffer, |index, chunk| {
            let chunk = libc::iovec {
                iov_base: ptr::without_provenance_mut(chunk.start),
                iov_len: chunk.len(),
            };
            let ring = self.raw.submitter();
            // SAFETY: the kernel takes its own references to the pages, and touches them only for
            // requests that name their addresses.
            unsafe { ring.register_buffers_update(index.into(), &[chunk], None) }.is_ok()
        })
    }

    /// Whether entries are waiting to be submitted.
    pub(super) fn has_queued(&mut self) -> bool {
        !self.submission().is_empty()
    }

    /// Whether the kernel holds completions that only `enter` brings into the queue.
    pub(super) fn has_deferred(&mut self) -> bool {
        let queue = self.submission();
        queue.taskrun() || queue.cq_overflow()
    }

    /// In one system call: submits, gathers deferred completions and, if asked, waits for one.
    pub(super) fn enter(&mut self, wait: bool) -> Result<(), Errno> {
        match wait || self.has_queued() || self.has_deferred() {
            true => checked(self.door.submit_and_wait(wait.into())),
            false => Ok(()),
        }
    }

    /// Like `enter` with a wait, but gives up after `limit`. Then the queue is still empty.
    pub(super) fn enter_for(&mut self, limit: Duration) -> Result<(), Errno> {
        let limit = Timespec::from(limit);
        let arguments = SubmitArgs::new().timespec(&limit);
        match checked(self.door.submit_with_args(1, &arguments)) {
            Err(Errno::TIME) => Ok(()),
            entered => entered,
        }
    }

    /// Whether the queue holds a completion.
    pub(super) fn has_completed(&mut self) -> bool {
        !self.completion().is_empty()
    }

    /// Enters the kernel with nothing to do, to learn whether that is allowed.
    pub(super) fn probe(&mut self) -> Result<(), Errno> {
        let (ring, flags) = (self.raw.submitter(), EnterFlags::GETEVENTS.bits());
        // SAFETY: it submits nothing, and passes no argument.
        checked(unsafe { ring.enter::<libc::sigset_t>(0, 0, flags, None) })
    }

    /// Takes every completion in the queue, as its user data and result.
    pub(super) fn drain(&mut self, mut take: impl FnMut(u64, Result<usize, Errno>)) {
        for entry in self.completion() {
            let result = usize::try_from(entry.result());
            let result = result.map_err(|_| Errno::from_raw_os_error(-entry.result()));
            take(entry.user_data(), result);
        }
    }

    /// Sets this thread's caps on bounded and unbounded workers, and returns the earlier ones.
    /// Zero leaves a cap alone.
    pub(super) fn swap_worker_caps(&mut self, mut caps: [u32; 2]) -> Result<[u32; 2], Errno> {
        checked(self.raw.submitter().register_iowq_max_workers(&mut caps)).map(|()| caps)
    }

    /// Confines the workers that this thread starts from now on to the CPUs that it may use.
    pub(super) fn share_affinity(&mut self) -> Result<(), Errno> {
        let cpus = rustix::thread::sched_getaffinity(None)?;
        // SAFETY: both are plain masks of bits, and a `CpuSet` is a transparent one.
        let cpus = unsafe { mem::transmute::<CpuSet, libc::cpu_set_t>(cpus) };
        checked(self.raw.submitter().register_iowq_aff(&cpus))
    }

    pub(super) fn create_file_table(&mut self, entries: u32) -> Result<(), Errno> {
        let vacant = vec![-1; entries as usize];
        checked(self.raw.submitter().register_files(&vacant))
    }

    pub(super) fn set_file(&mut self, index: u32, fd: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        let fd = fd.map_or(-1, |fd| fd.as_raw_fd());
        checked(self.raw.submitter().register_files_update(index, &[fd]))
    }

    /// Makes an empty table of buffers, which parts of `memory` enter as they come into use.
    pub(super) fn register_memory(&mut self, memory: NonNull<[u8]>) -> Result<(), Errno> {
        let start = memory.addr().get();
        let chunks = Chunks::new(start..start + memory.len());
        checked(self.raw.submitter().register_buffers_sparse(chunks.count()))?;
        self.chunks = Some(chunks);
        Ok(())
    }

    pub(super) fn signal(&mut self, eventfd: BorrowedFd<'_>) -> Result<(), Errno> {
        checked(self.raw.submitter().register_eventfd(eventfd.as_raw_fd()))
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The kernel tears a ring down later, in the background, so its locked memory is given back
        // first for the next ring to use.
        if self.chunks.is_some() {
            let _ = self.raw.submitter().unregister_buffers();
        }
        // A registered ring would last as long as its thread.
        let _ = self.door.unregister_ring_fd();
    }
}
