//! A bare ring, for the requests that neither the engine nor fio will make.
#![expect(unsafe_code, reason = "calls liburing")]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::LazyLock;
use std::{io, mem, ptr};

use liburing_rs as sys;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

pub use sys::{IORING_SETUP_SQPOLL as SQPOLL, IOSQE_ASYNC, IOSQE_CQE_SKIP_SUCCESS, IOSQE_IO_LINK};

/// The set-up flags of a ring that does completion work only when it is asked for completions.
pub const DEFERRED: u32 = sys::IORING_SETUP_SINGLE_ISSUER | sys::IORING_SETUP_DEFER_TASKRUN;
/// The most that one request may move.
pub const BUFFER_BYTES: u32 = 1 << 20;

/// The address of the one buffer that every request uses. It is never unmapped and never
/// referred to from Rust, so the kernel may write to it at any time.
static BUFFER: LazyLock<usize> = LazyLock::new(|| {
    let (bytes, access) = (BUFFER_BYTES as usize, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel picks the address, so no memory in use is replaced.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
    start.expect("a mapping").expose_provenance()
});

/// One submission.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    opcode: u32,
    fd: RawFd,
    address: usize,
    length: u32,
    offset: u64,
    flags: u32,
    /// The descriptor that a splice reads.
    source: RawFd,
}

impl Request {
    /// A read of a file or a pipe.
    pub fn read(file: &impl AsRawFd, bytes: u32, offset: u64) -> Self {
        assert!(bytes <= BUFFER_BYTES);
        Self {
            opcode: sys::IORING_OP_READ,
            fd: file.as_raw_fd(),
            address: *BUFFER,
            length: bytes,
            offset,
            flags: 0,
            source: 0,
        }
    }

    /// A read into several pieces of these sizes. It leaks their list.
    pub fn read_vectored(file: &impl AsRawFd, pieces: &[u32], offset: u64) -> Self {
        assert!(pieces.iter().all(|bytes| *bytes <= BUFFER_BYTES));
        let iovecs: Vec<_> = pieces.iter().map(|&n| [*BUFFER, n as usize]).collect();
        Self {
            opcode: sys::IORING_OP_READV,
            address: iovecs.leak().as_ptr().expose_provenance(),
            ..Self::read(file, pieces.len() as u32, offset)
        }
    }

    /// A write of whatever was read last.
    pub fn write(file: &impl AsRawFd, bytes: u32, offset: u64) -> Self {
        Self {
            opcode: sys::IORING_OP_WRITE,
            ..Self::read(file, bytes, offset)
        }
    }

    /// A receive of one byte.
    pub fn receive(socket: &impl AsRawFd) -> Self {
        Self {
            opcode: sys::IORING_OP_RECV,
            ..Self::read(socket, 1, 0)
        }
    }

    /// An fsync.
    pub fn sync(file: &impl AsRawFd) -> Self {
        Self {
            opcode: sys::IORING_OP_FSYNC,
            address: 0,
            ..Self::read(file, 0, 0)
        }
    }

    /// A splice from a file to a pipe.
    pub fn splice(file: &impl AsRawFd, pipe: &impl AsRawFd, bytes: u32) -> Self {
        Self {
            opcode: sys::IORING_OP_SPLICE,
            address: 0,
            source: file.as_raw_fd(),
            ..Self::read(pipe, bytes, u64::MAX)
        }
    }

    /// A timeout that fires at once.
    pub fn timeout() -> Self {
        static NOW: [u64; 2] = [0, 1];
        Self {
            opcode: sys::IORING_OP_TIMEOUT,
            address: NOW.as_ptr().expose_provenance(),
            ..Self::read(&-1, 1, 0)
        }
    }

    /// A request with an opcode that no kernel has.
    pub fn unknown() -> Self {
        Self {
            opcode: 250,
            ..Self::read(&-1, 0, 0)
        }
    }

    /// The same, with these `IOSQE_` flags as well.
    #[must_use]
    pub fn with(mut self, flags: u32) -> Self {
        self.flags |= flags;
        self
    }

    /// The same, on the file that was given to [`Ring::register`].
    #[must_use]
    pub fn on_registered_file(self) -> Self {
        Self { fd: 0, ..self }.with(sys::IOSQE_FIXED_FILE)
    }
}

/// One io_uring. Any failure of the ring itself is a panic.
pub struct Ring(Box<sys::io_uring>);

fn checked(result: i32) -> u32 {
    u32::try_from(result)
        .unwrap_or_else(|_| panic!("io_uring: {}", io::Error::from_raw_os_error(-result)))
}

impl Ring {
    /// A ring with these set-up flags. Its completion queue has twice as many entries.
    pub fn new(entries: u32, setup: u32) -> Self {
        // SAFETY: it is a plain C structure, which liburing fills in.
        let mut raw = Box::new(unsafe { mem::zeroed() });
        // SAFETY: the pointer is valid, and the ring is used only if it was set up.
        checked(unsafe { sys::io_uring_queue_init(entries, &mut *raw, setup) });
        Self(raw)
    }

    /// Runs one request in a new process, which then ends, as a backend of PostgreSQL might.
    pub fn run_in_child(&mut self, request: Request) {
        // SAFETY: the child takes no lock and allocates nothing, and ends without unwinding.
        unsafe {
            match libc::fork() {
                0 => {
                    self.run(1, 1, |_| request);
                    libc::_exit(0)
                }
                child => assert_eq!(libc::waitpid(child, ptr::null_mut(), 0), child),
            }
        }
        // SAFETY: the ring is set up, so this points into its mapping, and nobody is submitting.
        let tail = unsafe { self.0.sq.ktail.read_volatile() };
        (self.0.sq.sqe_head, self.0.sq.sqe_tail) = (tail, tail);
    }

    /// Registers one file.
    pub fn register(&mut self, file: &impl AsRawFd) {
        // SAFETY: the ring is set up, and the kernel reads the one descriptor during the call.
        checked(unsafe { sys::io_uring_register_files(&mut *self.0, &file.as_raw_fd(), 1) });
    }

    /// Sets both of this thread's worker caps.
    pub fn cap_workers(&mut self, cap: u32) {
        let mut caps = [cap; 2];
        // SAFETY: the ring is set up, and the kernel uses the two numbers during the call.
        checked(unsafe {
            sys::io_uring_register_iowq_max_workers(&mut *self.0, caps.as_mut_ptr())
        });
    }

    /// Submits the requests in one call. They must fit in the submission queue.
    pub fn submit(&mut self, requests: impl IntoIterator<Item = Request>) {
        for request in requests {
            // SAFETY: the ring is set up, and the entry is ours until it is submitted. A request
            // points only into `BUFFER` or to memory that is never freed.
            unsafe {
                let sqe = sys::io_uring_get_sqe(&mut *self.0);
                assert!(!sqe.is_null(), "the submission queue is full");
                let Request {
                    opcode,
                    fd,
                    length,
                    offset,
                    ..
                } = request;
                let address = ptr::with_exposed_provenance(request.address);
                sys::io_uring_prep_rw(opcode, sqe, fd, address, length, offset);
                (*sqe).flags = request.flags as u8;
                (*sqe).__liburing_anon_5.splice_fd_in = request.source;
            }
        }
        // SAFETY: the ring is set up.
        checked(unsafe { sys::io_uring_submit(&mut *self.0) });
    }

    /// Waits for one completion, and returns its result.
    pub fn reap(&mut self) -> i32 {
        let mut cqe = ptr::null_mut();
        loop {
            // SAFETY: the ring is set up, and the entry is read only if the wait gave one.
            unsafe {
                let waited = sys::io_uring_wait_cqe(&mut *self.0, &mut cqe);
                if waited != -libc::EINTR {
                    checked(waited);
                    let result = (*cqe).res;
                    sys::io_uring_cqe_seen(&mut *self.0, cqe);
                    return result;
                }
            }
        }
    }

    /// Runs `count` requests in batches of `batch`, each submitted in one call.
    pub fn run_batched(&mut self, count: u64, batch: u64, request: impl Fn(u64) -> Request) {
        for first in (0..count).step_by(batch as usize) {
            self.submit((first..first + batch).map(&request));
            self.reap_all(batch);
        }
    }

    /// Waits for `count` completions, which must be successes, and adds up their results.
    pub fn reap_all(&mut self, count: u64) -> u64 {
        (0..count).map(|_| u64::from(checked(self.reap()))).sum()
    }

    /// Runs `count` requests, made from their numbers, with `depth` of them kept in flight.
    /// Returns the bytes that they moved.
    pub fn run(&mut self, count: u64, depth: u64, request: impl Fn(u64) -> Request) -> u64 {
        let depth = depth.min(count);
        self.submit((0..depth).map(&request));
        let mut bytes = 0;
        for number in depth..count {
            bytes += self.reap_all(1);
            self.submit([request(number)]);
        }
        bytes + self.reap_all(depth)
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until the ring is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0.ring_fd) }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the ring is set up, and is not used again.
        unsafe { sys::io_uring_queue_exit(&mut *self.0) };
    }
}
