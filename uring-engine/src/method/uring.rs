//! The `io_uring` method.

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd},
    ptr::NonNull,
    rc::Rc,
    thread,
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};

use super::{Bell, Completion, Method, Op, Request, io_wq::IoWq, refusal, ring::Ring};
use crate::Error;

/// Submission entries. Any number of requests may be in flight: this only limits a batch.
const ENTRIES: u32 = 256;
/// The smallest ring worth having when locked memory is short.
const FEWEST_ENTRIES: u32 = 8;
/// Files beyond this many are named by their descriptors.
const REGISTERED_FILES: u64 = 1024;
/// How often, a millisecond apart, to try again when the kernel is short of memory.
const RETRIES: u32 = 1000;

pub(super) struct Uring {
    ring: Ring,
    /// Requests that a full submission queue keeps out of the ring for now.
    backlog: VecDeque<Request>,
    in_flight: u32,
    /// `None` if the kernel has no cap on workers.
    workers: Option<Rc<IoWq>>,
    /// The size of the file table.
    files: u32,
}

impl Uring {
    pub(super) fn new(notes: &mut Vec<String>) -> Result<Self, Error> {
        let (mut entries, mut deferred) = (ENTRIES, true);
        let mut ring = loop {
            match Ring::new(entries, deferred) {
                Ok(ring) => break ring,
                Err(Errno::INVAL) if deferred => deferred = false,
                Err(Errno::NOMEM) if entries > FEWEST_ENTRIES => entries /= 2,
                Err(errno) => return Err(refusal::explain(errno.into())),
            }
        };
        // A filter can allow the set-up and still deny the call that does the work.
        ring.probe()
            .map_err(|errno| refusal::explain(errno.into()))?;
        if !deferred {
            notes.push("using a plain ring: deferred completion needs Linux 6.1".into());
        }
        if entries < ENTRIES {
            let advice = refusal::memlock_advice();
            notes.push(format!("using a ring of {entries} entries: {advice}"));
        }
        let workers = IoWq::of_this_thread(&mut ring)
            .inspect_err(|errno| notes.push(format!("the kernel's workers have no cap: {errno}")))
            .ok();
        let open_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let files = open_limit.min(REGISTERED_FILES) as u32;
        Ok(Self {
            files: ring.create_file_table(files).map_or(0, |()| files),
            ring,
            backlog: VecDeque::new(),
            in_flight: 0,
            workers,
        })
    }

    fn enter(&mut self, wait: bool) -> io::Result<()> {
        for _ in 0..RETRIES {
            let entered = match &self.workers {
                Some(workers) if wait => workers.wait(&mut self.ring),
                _ => self.ring.enter(wait),
            };
            match entered {
                // The kernel stops short at an entry for which it has no memory.
                Ok(()) if self.ring.has_queued() => {}
                // A signal ended the wait, or the completion queue must be emptied first.
                Ok(()) | Err(Errno::INTR | Errno::BUSY) => return Ok(()),
                Err(Errno::AGAIN) => thread::sleep(Duration::from_millis(1)),
                Err(errno) => return Err(errno.into()),
            }
        }
        Err(Errno::AGAIN.into())
    }

    fn collect(&mut self, done: &mut Vec<Completion>) {
        self.ring.drain(|token, result| {
            self.in_flight -= 1;
            done.push(Completion {
                token,
                result,
                verified: false,
            });
        });
    }
}

impl Method for Uring {
    fn push(&mut self, request: Request) {
        self.in_flight += 1;
        if let Some(workers) = &self.workers
            && (request.hand_over || !matches!(request.op(), Op::Read(_)))
        {
            workers.note_request(self.in_flight);
        }
        if !self.backlog.is_empty() || !self.ring.push(&request) {
            self.backlog.push_back(request);
        }
    }

    fn submit(&mut self) -> io::Result<()> {
        loop {
            while let Some(request) = self.backlog.front()
                && self.ring.push(request)
            {
                self.backlog.pop_front();
            }
            if !self.ring.has_queued() {
                return Ok(());
            }
            self.enter(false)?;
            // Before Linux 5.19 a full completion queue refuses submissions, until the next reap.
            if self.ring.has_queued() {
                return Ok(());
            }
        }
    }

    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()> {
        let before = done.len();
        if wait && !self.backlog.is_empty() {
            self.submit()?;
        }
        self.collect(done);
        if wait {
            // Even with completions in hand, queued requests must start.
            while done.len() == before || self.ring.has_queued() {
                self.enter(done.len() == before)?;
                self.collect(done);
            }
        } else if self.ring.has_deferred() {
            self.enter(false)?;
            self.collect(done);
        }
        if done.len() > before && !self.backlog.is_empty() {
            self.submit()?;
        }
        Ok(())
    }

    fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        if let Some(workers) = &self.workers {
            workers.stop_parking(&mut self.ring);
        }
        Ok(self.ring.signal(bell.as_fd())?)
    }

    fn set_workers(&mut self, cap: Option<u32>) {
        if let Some(workers) = &self.workers {
            workers.set_cap(&mut self.ring, cap);
        }
    }

    fn register_file(&mut self, index: u32, fd: BorrowedFd<'_>) -> bool {
        index < self.files && self.ring.set_file(index, Some(fd)).is_ok()
    }

    fn unregister_file(&mut self, index: u32) {
        // If this fails, the file stays referenced until its index is reused or the ring closes.
        let _ = self.ring.set_file(index, None);
    }

    fn register_memory(&mut self, memory: NonNull<[u8]>) -> io::Result<()> {
        // Rings count against the same limit, so a pool that does not fit must not take what is left.
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        let exempt = capabilities(None)?
            .effective
            .contains(CapabilitySet::IPC_LOCK);
        if !exempt && limit < memory.len() as u64 {
            return Err(Errno::NOMEM.into());
        }
        Ok(self.ring.register_memory(memory)?)
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        if let Some(workers) = self.workers.take().and_then(Rc::into_inner) {
            workers.restore(&mut self.ring);
        }
    }
}
