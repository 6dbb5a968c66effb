//! Tests when the kernel looks up the descriptor of a read that is handed to a worker.
//!
//! Some kernels leave that to the worker, by when the program may have closed the descriptor and
//! opened another file. The fix was backported, so a version number does not tell.

#![expect(unsafe_code, reason = "calls liburing")]

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use anyhow::Result;
use liburing_rs as sys;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{DupFlags, Errno, dup3};

use crate::os;

const SPLICE: u64 = 0;
const READ: u64 = 1;
const PATIENCE_SECONDS: i64 = 5;

/// Whether the lookup is left to the worker.
pub fn is_late() -> Result<bool> {
    // Workers and their caps belong to a thread, and go with it.
    let tested = os::thread::spawn("lookup", test)?.join();
    Ok(tested.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
}

/// A read whose file is not known yet has to queue behind a splice that holds the only worker.
/// Meanwhile its descriptor becomes one that cannot be read.
fn test() -> io::Result<bool> {
    let mut file = memfd_create("ringtune", MemfdFlags::CLOEXEC)?;
    let ((from, mut release), (_unread, to)) = (io::pipe()?, io::pipe()?);
    let mut ring = Ring::new()?;
    // SAFETY: the ring is set up with room for both requests, and neither refers to any memory.
    unsafe {
        let ring = &raw mut *ring.0;
        checked(sys::io_uring_register_iowq_max_workers(
            ring,
            [1, 1].as_mut_ptr(),
        ))?;
        let splice = sys::io_uring_get_sqe(ring);
        sys::io_uring_prep_splice(splice, from.as_raw_fd(), -1, to.as_raw_fd(), -1, 1, 0);
        sys::io_uring_sqe_set_data64(splice, SPLICE);
        let read = sys::io_uring_get_sqe(ring);
        sys::io_uring_prep_read(read, file.as_raw_fd(), ptr::null_mut(), 0, 0);
        sys::io_uring_sqe_set_flags(read, sys::IOSQE_ASYNC);
        sys::io_uring_sqe_set_data64(read, READ);
        checked(sys::io_uring_submit(ring))?;
    }
    dup3(&to, &mut file, DupFlags::CLOEXEC)?;
    release.write_all(&[0])?;
    let mut late = false;
    for _ in [SPLICE, READ] {
        match ring.wait()? {
            (READ, result) if result == -Errno::BADF.raw_os_error() => late = true,
            (_, result) => checked(result)?,
        }
    }
    Ok(late)
}

struct Ring(Box<sys::io_uring>);

impl Ring {
    fn new() -> io::Result<Self> {
        // SAFETY: it is a plain C structure, which liburing fills in.
        let mut ring = Box::new(unsafe { mem::zeroed() });
        // SAFETY: the pointer is valid, and the ring is used only if it was set up.
        checked(unsafe { sys::io_uring_queue_init(2, &raw mut *ring, 0) })?;
        Ok(Self(ring))
    }

    /// The next completion's request and result. Some kernels try for ever to start a worker.
    fn wait(&mut self) -> io::Result<(u64, i32)> {
        let mut completion = ptr::null_mut();
        let mut patience = sys::__kernel_timespec {
            tv_sec: PATIENCE_SECONDS,
            tv_nsec: 0,
        };
        // SAFETY: the ring is set up, and the completion is read only if there is one.
        unsafe {
            let ring = &raw mut *self.0;
            checked(sys::io_uring_wait_cqe_timeout(
                ring,
                &raw mut completion,
                &raw mut patience,
            ))?;
            let found = ((*completion).user_data, (*completion).res);
            sys::io_uring_cqe_seen(ring, completion);
            Ok(found)
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the ring was set up, and is not used again.
        unsafe { sys::io_uring_queue_exit(&raw mut *self.0) };
    }
}

fn checked(result: i32) -> io::Result<()> {
    match result {
        ..0 => Err(io::Error::from_raw_os_error(-result)),
        _ => Ok(()),
    }
}
