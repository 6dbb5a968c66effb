//! An engine in a thread that also submits to a ring of its own.
#![expect(unsafe_code, reason = "calls liburing")]

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::{mem, ptr};

use liburing_rs as sys;
use ringtune_tests::product;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use rustix::pipe::pipe;
use uring_engine::{Direction, Engine, MethodKind, Policy, StreamOptions};

use crate::rig::{self, Data, policy};

/// A ring whose requests all go to workers. It is never closed, and lives in a child.
struct OwnRing(Box<sys::io_uring>);

impl OwnRing {
    fn new() -> Self {
        // SAFETY: it is a plain C structure, which liburing fills in.
        let mut raw = Box::new(unsafe { mem::zeroed() });
        // SAFETY: the pointer is valid.
        assert_eq!(unsafe { sys::io_uring_queue_init(64, &mut *raw, 0) }, 0);
        Self(raw)
    }

    fn submit(&mut self, prepare: impl FnOnce(*mut sys::io_uring_sqe)) {
        // SAFETY: the ring is set up and has room, since each entry is submitted at once.
        unsafe {
            let sqe = sys::io_uring_get_sqe(&mut *self.0);
            prepare(sqe);
            (*sqe).flags |= sys::IOSQE_ASYNC as u8;
            assert_eq!(sys::io_uring_submit(&mut *self.0), 1);
        }
    }

    fn splice(&mut self, from: &impl AsRawFd, to: &impl AsRawFd) {
        let (from, to) = (from.as_raw_fd(), to.as_raw_fd());
        // SAFETY: the entry is ours, and points to nothing.
        self.submit(|sqe| unsafe { sys::io_uring_prep_splice(sqe, from, -1, to, -1, 1, 0) });
    }

    fn open(&mut self, path: &CString, flags: OFlags) {
        let (folder, flags) = (CWD.as_raw_fd(), flags.bits() as i32);
        // SAFETY: the entry is ours, and the kernel copies the path as it is submitted.
        self.submit(|sqe| unsafe {
            sys::io_uring_prep_openat(sqe, folder, path.as_ptr(), flags, 0)
        });
    }

    /// Waits for `count` successes.
    fn reap(&mut self, count: usize) {
        let mut limit = sys::__kernel_timespec {
            tv_sec: 20,
            tv_nsec: 0,
        };
        for _ in 0..count {
            let mut cqe = ptr::null_mut();
            // SAFETY: the ring is set up, and the entry is read only if the wait gave one.
            unsafe {
                let waited = sys::io_uring_wait_cqe_timeout(&mut *self.0, &mut cqe, &mut limit);
                assert_eq!(waited, 0, "the thread's own ring is starved");
                assert!((*cqe).res >= 0);
                sys::io_uring_cqe_seen(&mut *self.0, cqe);
            }
        }
    }

    /// Passes a byte down a row of pipes. Each splice waits for one that is submitted after it.
    fn splice_a_row(&mut self, length: usize) {
        let pipes = Vec::from_iter((0..=length).map(|_| pipe().unwrap()));
        rustix::io::write(&pipes[0].1, b"x").unwrap();
        for pair in pipes.windows(2).rev() {
            self.splice(&pair[0].0, &pair[1].1);
        }
        self.reap(length);
    }
}

fn fifo(folder: &tempfile::TempDir) -> CString {
    let path = folder.path().join("fifo");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

fn hand_over(engine: &Engine, cap: &str) {
    let settings = format!("ramp=fixed combine=2 workers={cap}");
    (engine.control()).set_policy(Direction::Read, policy(Policy::ASYNC, &settings));
}

#[test]
fn no_cap_starves_a_ring_that_waits_on_itself() {
    let (data, folder) = (Data::of_blocks(256), product::scratch());
    let fifo = fifo(&folder);
    for caps in [&["1"][..], &["kernel"], &["40", "1"]] {
        rig::in_a_child(|| {
            let engine = rig::engine(MethodKind::IoUring, Policy::ASYNC);
            let file = data.open(&engine, false);
            let blocks = file.all_blocks().cycle();
            let mut stream = engine.stream(blocks, StreamOptions::new().bulk(true));
            for cap in caps {
                hand_over(&engine, cap);
                assert_eq!(stream.by_ref().take(500).flatten().count(), 500);
            }
            // The ring is new, and the stream is half way.
            let mut own = OwnRing::new();
            own.splice_a_row(2);
            own.splice_a_row(40);
            // These take workers of the other pool.
            own.open(&fifo, OFlags::RDONLY);
            own.open(&fifo, OFlags::WRONLY);
            own.reap(2);
            assert_eq!(stream.take(500).flatten().count(), 500);
        });
    }
}

#[test]
fn reads_end_though_another_ring_has_every_worker_that_the_cap_allows() {
    let (data, folder) = (Data::of_blocks(256), product::scratch());
    let fifo = fifo(&folder);
    rig::in_a_child(|| {
        let (mut own, empty, other) = (OwnRing::new(), pipe().unwrap(), pipe().unwrap());
        own.open(&fifo, OFlags::RDONLY);
        own.splice(&empty.0, &other.1);
        let engine = rig::engine(MethodKind::IoUring, Policy::ASYNC);
        hand_over(&engine, "1");
        data.scan(&engine, false);
    });
}
