//! The `io_uring` method.
//!
//! No request depends on a kernel worker. One for which the host allows none ends with `ECANCELED`,
//! and one that gets none for long is cancelled. Either is then run as a blocking call.

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd},
    ptr::NonNull,
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};

use super::{
    Bell, Completion, Method, Op, Request,
    io_wq::IoWq,
    refusal,
    ring::{Chore, Ring},
};
use crate::Error;

/// Submission entries. Any number of requests may be in flight: this only limits a batch.
const ENTRIES: u32 = 256;
/// The smallest ring worth having when locked memory is short.
const FEWEST_ENTRIES: u32 = 8;
/// Files beyond this many are named by their descriptors.
const REGISTERED_FILES: u64 = 1024;
/// How often, a millisecond apart, to try again when the kernel is short of memory.
const RETRIES: u32 = 1000;
/// How long a wait may bring nothing before requests are taken back from the workers' queue.
const STALL: Duration = Duration::from_millis(500);
/// How long to do without workers after a request has had none. Each failed try takes some 30 ms.
const SHORTAGE: Duration = Duration::from_secs(1);
/// The user data of a chore.
const CHORE: u64 = u64::MAX;

/// A time in which requests get no worker.
#[derive(Clone, Copy)]
struct Shortage {
    until: Instant,
    /// The kernel hands even inline reads over, as it does on tmpfs.
    reads_too: bool,
}

/// Whether the kernel is likely to give a request to a worker.
fn needs_worker(request: &Request) -> bool {
    request.hand_over || !matches!(request.op(), Op::Read(_))
}

pub(super) struct Uring {
    ring: Ring,
    /// The requests in flight, indexed by their user data.
    requests: Vec<Option<Request>>,
    vacant: Vec<usize>,
    /// How many of them need a worker.
    handed_over: u32,
    /// Those that a full submission queue keeps out of the ring for now.
    backlog: VecDeque<usize>,
    /// Requests that are to be run as blocking calls, at the next reap.
    blocking: Vec<Request>,
    /// The latest shortage.
    shortage: Option<Shortage>,
    bell: Option<Bell>,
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
        ring.register_self();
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
            requests: Vec::new(),
            vacant: Vec::new(),
            handed_over: 0,
            backlog: VecDeque::new(),
            blocking: Vec::new(),
            shortage: None,
            bell: None,
            workers,
        })
    }

    fn enter(&mut self, wait: bool) -> io::Result<()> {
        for _ in 0..RETRIES {
            let entered = match &self.workers {
                Some(workers) if self.handed_over > 0 || workers.has_parked() => {
                    workers.enter(&mut self.ring, wait.then_some(STALL))
                }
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

    #[inline]
    fn shortage(&self) -> Option<Shortage> {
        (self.shortage).filter(|shortage| Instant::now() < shortage.until)
    }

    /// Puts a request in the ring. Returns false if the submission queue is full.
    fn queue(&mut self, index: usize) -> bool {
        let request = self.requests[index].as_ref();
        (self.ring).push(request.expect("a request in flight"), index as u64)
    }

    fn collect(&mut self, done: &mut Vec<Completion>) {
        self.ring.drain(|user_data, result| {
            if user_data == CHORE {
                return;
            }
            let request = self.requests[user_data as usize].take();
            let request = request.expect("each request completes once");
            self.vacant.push(user_data as usize);
            self.handed_over -= u32::from(needs_worker(&request));
            match result {
                Err(Errno::CANCELED) => {
                    self.shortage = Some(Shortage {
                        until: Instant::now() + SHORTAGE,
                        reads_too: !needs_worker(&request)
                            || self.shortage.is_some_and(|earlier| earlier.reads_too),
                    });
                    self.blocking.push(request);
                }
                // Cancelling interrupts a request that has started.
                Err(Errno::INTR) => self.blocking.push(request),
                result => done.push(Completion {
                    token: request.token(),
                    result,
                    verified: false,
                }),
            }
        });
        if !self.blocking.is_empty() {
            done.extend(self.blocking.drain(..).map(Request::run));
        }
    }

    /// Submits, and waits until there is a completion in `done`.
    fn wait(&mut self, done: &mut Vec<Completion>) -> io::Result<()> {
        let (before, mut stalled_at) = (done.len(), None);
        while done.len() == before {
            // The first wait is nearly always the last, and reads no clock.
            self.enter(true)?;
            self.collect(done);
            if done.len() == before {
                let now = Instant::now();
                if now >= *stalled_at.get_or_insert(now + STALL) {
                    self.take_back();
                    stalled_at = None;
                }
            }
        }
        Ok(())
    }

    /// Lifts the engine's limits on workers, and cancels the requests that the policy gave to them.
    #[cold]
    fn take_back(&mut self) {
        if (self.workers.as_ref()).is_some_and(|workers| workers.give_way(&mut self.ring)) {
            // The kernel starts a worker only for a new request.
            self.ring.push_chore(Chore::Nothing, CHORE);
        }
        for (index, request) in (0..).zip(&self.requests) {
            if request.as_ref().is_some_and(|request| request.hand_over) {
                // What does not fit is cancelled at the next stall.
                self.ring.push_chore(Chore::Cancel(index), CHORE);
            }
        }
    }
}

impl Method for Uring {
    fn push(&mut self, mut request: Request) {
        // The policy's `complete` says where to verify, even after a blocking call.
        request.check = None;
        if let Some(shortage) = self.shortage() {
            request.hand_over = false;
            if shortage.reads_too || needs_worker(&request) {
                self.bell.iter().for_each(Bell::ring);
                return self.blocking.push(request);
            }
        }
        if needs_worker(&request) {
            self.handed_over += 1;
            if let Some(workers) = &self.workers {
                workers.note_request(self.handed_over);
            }
        }
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.requests.push(None);
            self.requests.len() - 1
        });
        self.requests[index] = Some(request);
        if !self.backlog.is_empty() || !self.queue(index) {
            self.backlog.push_back(index);
        }
    }

    fn submit(&mut self) -> io::Result<()> {
        loop {
            while let Some(&index) = self.backlog.front()
                && self.queue(index)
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
            if done.len() == before {
                self.wait(done)?;
            }
            // Even with completions in hand, queued requests must start.
            while self.ring.has_queued() {
                self.enter(false)?;
                self.collect(done);
            }
        } else if self.ring.has_deferred() {
            self.enter(false)?;
            self.collect(done);
            // A call does only so many pieces of deferred work, and a buffered read takes one for each
            // page that it waits for, so they may all end no request. The kernel rings only for a
            // completion, or when its list of such work stops being empty.
            if self.ring.has_deferred() && self.requests.len() > self.vacant.len() {
                self.bell.iter().for_each(Bell::ring);
            }
        }
        if done.len() > before && !self.backlog.is_empty() {
            self.submit()?;
        }
        Ok(())
    }

    fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        if let Some(workers) = &self.workers {
            workers.stop_limiting(&mut self.ring);
        }
        self.bell = Some(bell.clone());
        Ok(self.ring.signal(bell.as_fd())?)
    }

    fn has_workers(&self) -> bool {
        self.shortage().is_none()
    }

    fn lacked_workers(&self) -> bool {
        self.shortage.is_some()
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
