//! The `io_uring` method.

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd},
    ptr::NonNull,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};

use super::{Bell, Completion, Method, Request, refusal, ring::Ring};
use crate::Error;

/// Submission entries. Any number of requests may be in flight: this only limits a batch.
const ENTRIES: u32 = 256;
/// The smallest ring worth having when locked memory is short.
const FEWEST_ENTRIES: u32 = 8;
/// Files beyond this many are named by their descriptors.
const REGISTERED_FILES: u64 = 1024;
/// The kernel stops a worker after 5 s without work, by a timer that may be 0.5 s late.
const WORKER_LINGER: Duration = Duration::from_millis(5600);
/// How often, a millisecond apart, to try again when the kernel is short of memory.
const RETRIES: u32 = 1000;

pub(super) struct Uring {
    ring: Ring,
    /// Requests that the cap, or a full submission queue, keeps out of the ring for now.
    backlog: VecDeque<Request>,
    hand_overs: HandOvers,
    /// This thread's worker caps before the ring changed them, if the kernel has such caps.
    first_caps: Option<[u32; 2]>,
    /// The size of the file table.
    files: u32,
}

/// Makes a lowered worker cap take hold at once.
///
/// The kernel checks its cap only when it would start a worker, and goes on using all that it has.
/// So while there may be too many, no more hand-overs are let in than the cap allows. That also
/// leaves the spare workers idle, until they leave.
struct HandOvers {
    in_flight: u32,
    cap: u32,
    /// The most workers that may be alive.
    peak: u32,
    /// When the workers beyond the cap will have left.
    surplus_until: Option<Instant>,
    held_back: u64,
}

impl HandOvers {
    fn set_cap(&mut self, cap: u32, now: Instant) {
        self.expire(now);
        self.cap = cap;
        self.surplus_until = (self.peak > cap).then(|| now + WORKER_LINGER);
    }

    fn expire(&mut self, now: Instant) {
        if self.surplus_until.take_if(|until| *until <= now).is_some() {
            self.peak = self.cap;
        }
    }

    fn is_full(&self) -> bool {
        self.surplus_until.is_some() && self.in_flight >= self.cap
    }

    fn add(&mut self) {
        self.in_flight += 1;
        self.peak = self.peak.max(self.in_flight.min(self.cap));
    }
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
        let first_caps = ring
            .swap_worker_caps([0, 0])
            .inspect_err(|errno| notes.push(format!("the kernel's workers have no cap: {errno}")))
            .ok();
        let open_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let files = open_limit.min(REGISTERED_FILES) as u32;
        Ok(Self {
            files: ring.create_file_table(files).map_or(0, |()| files),
            ring,
            backlog: VecDeque::new(),
            hand_overs: HandOvers {
                in_flight: 0,
                cap: first_caps.map_or(u32::MAX, |[bounded, _]| bounded),
                peak: 0,
                surplus_until: None,
                held_back: 0,
            },
            first_caps,
        })
    }

    /// Puts a request into the ring, unless the cap or a full queue forbids it.
    fn admit(ring: &mut Ring, hand_overs: &mut HandOvers, request: &Request) -> bool {
        let user_data = request.token() << 1 | u64::from(request.hand_over);
        if (request.hand_over && hand_overs.is_full()) || !ring.push(request, user_data) {
            return false;
        }
        if request.hand_over {
            hand_overs.add();
        }
        true
    }

    /// Moves what it can from the backlog into the ring. Returns whether anything moved.
    fn admit_backlog(&mut self) -> bool {
        let before = self.backlog.len();
        if before > 0 && self.hand_overs.surplus_until.is_some() {
            self.hand_overs.expire(Instant::now());
        }
        while let Some(request) = self.backlog.front()
            && Self::admit(&mut self.ring, &mut self.hand_overs, request)
        {
            self.backlog.pop_front();
        }
        self.backlog.len() < before
    }

    fn enter(&mut self, wait: bool) -> io::Result<()> {
        for _ in 0..RETRIES {
            match self.ring.enter(wait) {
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
        self.ring.drain(|user_data, result| {
            self.hand_overs.in_flight -= (user_data & 1) as u32;
            done.push(Completion {
                token: user_data >> 1,
                result,
                verified: false,
            });
        });
    }
}

impl Method for Uring {
    fn push(&mut self, request: Request) {
        let behind_others = request.hand_over && !self.backlog.is_empty();
        if behind_others || !Self::admit(&mut self.ring, &mut self.hand_overs, &request) {
            self.hand_overs.held_back += u64::from(request.hand_over && self.hand_overs.is_full());
            self.backlog.push_back(request);
        }
    }

    fn submit(&mut self) -> io::Result<()> {
        if self.ring.has_queued() {
            self.enter(false)?;
        }
        while self.admit_backlog() {
            self.enter(false)?;
        }
        Ok(())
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
        Ok(self.ring.signal(bell.as_fd())?)
    }

    fn set_workers(&mut self, cap: Option<u32>) {
        let Some(first_caps) = self.first_caps else {
            return;
        };
        // Which of the two pools takes forced file I/O differs between kernels.
        let caps = cap.map_or(first_caps, |cap| [cap.max(1); 2]);
        if let Ok(earlier) = self.ring.swap_worker_caps(caps)
            && earlier != caps
        {
            self.hand_overs.set_cap(caps[0], Instant::now());
        }
    }

    fn held_back(&self) -> u64 {
        self.hand_overs.held_back
    }

    fn register_file(&mut self, index: u32, fd: BorrowedFd<'_>) -> bool {
        index < self.files && self.ring.set_file(index, Some(fd)).is_ok()
    }

    fn unregister_file(&mut self, index: u32) {
        // If this fails, the file stays referenced until its index is reused or the ring closes.
        let _ = self.ring.set_file(index, None);
    }

    fn register_memory(&mut self, memory: NonNull<[u8]>) -> io::Result<()> {
        self.ring.register_memory(memory)
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // The caps belong to the thread, and would outlive the ring.
        self.set_workers(None);
    }
}
