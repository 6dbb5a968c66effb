//! The threads of a uringlet: the owner, those that are blocked or asleep, and the watchdog.
//!
//! No request is left without a worker. The submitter publishes a request and then looks at the
//! owner; whoever gives the queue up then looks for requests. One of the two sees the other.

use std::{
    collections::VecDeque,
    hint, io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::owner::{Apart, Call, Owner};
use crate::{
    io::{
        method::{Bell, Completion, Op, Request},
        threading::{
            Instant, Mutex,
            atomic::{AtomicBool, AtomicU64, Ordering::*},
            mpsc::{self, Receiver, SyncSender},
            thread::{self, Thread},
        },
    },
    lock,
};

/// A call that lasts this long counts as blocked. Nobody spins for longer.
const PATIENCE: Duration = Duration::from_micros(50);
/// How often the watchdog looks. Each look costs a wake-up.
const WATCH_PERIOD: Duration = Duration::from_millis(1);
/// How long a spare worker stays.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// The most workers when the policy names no cap.
const DEFAULT_CAP: usize = 256;

/// The room in each queue, which is allocated once.
const ENTRIES: usize = 1024;

pub(super) struct Threads {
    owner: Owner,
    submitted: Apart<AtomicU64>,
    taken: Apart<AtomicU64>,
    /// Only the owner locks it, so nobody ever waits.
    requests: Apart<Mutex<Receiver<Request>>>,
    completions: SyncSender<Completion>,
    bell: OnceLock<Bell>,
    /// The latest call to be timed had blocked, so the next is expected to.
    blocking: AtomicBool,
    workers: Mutex<Workers>,
    watchdog: OnceLock<Thread>,
    watchdog_sleeps: AtomicBool,
    stopped: AtomicBool,
    /// Whether a thread that spins keeps the one that it waits for from running.
    one_core: bool,
}

struct Workers {
    /// The latest to fall asleep is the first to be woken, so that spare workers time out.
    asleep: Vec<Thread>,
    count: usize,
    cap: usize,
}

/// The submitting end of the queue.
pub(super) struct Submitter {
    requests: SyncSender<Request>,
    /// Requests wait here while both queues could be full, so that nobody ever blocks on one.
    backlog: VecDeque<Request>,
    pushed: u64,
    submitted: u64,
    reaped: u64,
}

impl Submitter {
    /// An owner that is awake starts on the request at once.
    pub(super) fn push(&mut self, request: Request) {
        if self.pushed - self.reaped == ENTRIES as u64 {
            return self.backlog.push_back(request);
        }
        // `Threads` holds the other end, and outlives this one.
        let _ = self.requests.send(request);
        self.pushed += 1;
    }

    /// Notes that `count` completions have been taken, and fills the room that they leave.
    pub(super) fn reaped(&mut self, count: usize, threads: &Arc<Threads>) {
        self.reaped += count as u64;
        for _ in 0..count.min(self.backlog.len()) {
            if let Some(request) = self.backlog.pop_front() {
                self.push(request);
                self.submit(threads);
            }
        }
    }

    /// Makes a system call only if nobody owns the queue.
    pub(super) fn submit(&mut self, threads: &Arc<Threads>) {
        if self.submitted < self.pushed {
            self.submitted = self.pushed;
            threads.submitted.0.store(self.pushed, SeqCst);
            if threads.owner.may_be_vacant() {
                threads.wake_worker();
            }
        }
    }
}

impl Threads {
    pub(super) fn start() -> io::Result<(Arc<Self>, Submitter, Receiver<Completion>)> {
        let (push, requests) = mpsc::sync_channel(ENTRIES);
        let (completions, reap) = mpsc::sync_channel(ENTRIES);
        let threads = Arc::new(Self {
            owner: Owner::default(),
            submitted: Apart::default(),
            taken: Apart::default(),
            requests: Apart(Mutex::new(requests)),
            completions,
            bell: OnceLock::new(),
            blocking: AtomicBool::new(false),
            workers: Mutex::new(Workers {
                asleep: Vec::new(),
                count: 1,
                cap: DEFAULT_CAP,
            }),
            watchdog: OnceLock::new(),
            watchdog_sleeps: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            one_core: thread::available_parallelism().is_ok_and(|cores| cores.get() == 1),
        });
        let watchdog = threads.spawn("uringlet-watch", Self::keep_watch)?;
        threads.watchdog.get_or_init(|| watchdog);
        (threads.spawn("uringlet", Self::work)).inspect_err(|_| threads.stop())?;
        let submitter = Submitter {
            requests: push,
            backlog: VecDeque::new(),
            reaped: 0,
            pushed: 0,
            submitted: 0,
        };
        Ok((threads, submitter, reap))
    }

    fn spawn(self: &Arc<Self>, name: &str, body: fn(&Arc<Self>)) -> io::Result<Thread> {
        let (threads, builder) = (Arc::clone(self), thread::Builder::new().name(name.into()));
        Ok(builder.spawn(move || body(&threads))?.thread().clone())
    }

    pub(super) fn ring_from_now_on(&self, bell: &Bell) {
        self.bell.get_or_init(|| bell.clone());
    }

    /// Workers beyond a lowered cap leave as soon as their calls end.
    pub(super) fn set_cap(&self, cap: Option<u32>) {
        let mut workers = lock(&self.workers);
        workers.cap = cap.map_or(DEFAULT_CAP, |cap| cap.max(1) as usize);
        if workers.count > workers.cap {
            workers.asleep.drain(..).for_each(|worker| worker.unpark());
        }
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        let workers = lock(&self.workers);
        let everybody = workers.asleep.iter().chain(self.watchdog.get());
        everybody.for_each(Thread::unpark);
    }

    /// Spins for what the owner's call will bring. If it does not come, the call has blocked.
    pub(super) fn watch_for<T>(self: &Arc<Self>, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(found) = look() {
            return Some(found);
        }
        if self.blocking.load(Relaxed) {
            return None;
        }
        let found = self.spin(look);
        if found.is_none()
            && let Some(call) = self.owner.call()
        {
            self.relieve(call);
        }
        found
    }

    fn spin<T>(&self, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        let mut deadline = None;
        loop {
            if let Some(found) = look() {
                return Some(found);
            }
            let now = Instant::now();
            if now >= *deadline.get_or_insert(now + PATIENCE) {
                return None;
            }
            match self.one_core {
                true => thread::yield_now(),
                // Looking less often leaves the other thread its cache lines, and its half of a core.
                false => (0..16).for_each(|_| hint::spin_loop()),
            }
        }
    }

    fn relieve(self: &Arc<Self>, call: Call) {
        if self.owner.revoke(call) {
            self.wake_worker();
        }
    }

    /// Sends for a worker, if requests wait and nobody owns the queue.
    ///
    /// If none can be had, the offer stands, and the first whose call ends takes it up.
    fn wake_worker(self: &Arc<Self>) {
        if !(self.owner.is_vacant() && self.has_requests() && self.owner.offer()) {
            return;
        }
        let mut workers = lock(&self.workers);
        if let Some(worker) = workers.asleep.pop() {
            drop(workers);
            worker.unpark();
        } else if workers.count < workers.cap {
            workers.count += usize::from(self.spawn("uringlet", Self::work).is_ok());
        }
    }

    fn has_requests(&self) -> bool {
        self.taken.0.load(SeqCst) < self.submitted.0.load(SeqCst)
    }

    fn work(self: &Arc<Self>) {
        let me = thread::current();
        let mut workers = lock(&self.workers);
        let mut expired = false;
        while workers.count <= workers.cap && !self.stopped.load(SeqCst) {
            if (self.has_requests() || self.owner.is_offered()) && self.owner.take() {
                drop(workers);
                self.own();
                (workers, expired) = (lock(&self.workers), false);
            } else if expired && workers.count > 1 {
                break;
            } else {
                workers.asleep.push(me.clone());
                drop(workers);
                let since = Instant::now();
                thread::park_timeout(IDLE_LIMIT);
                expired = since.elapsed() >= IDLE_LIMIT;
                workers = lock(&self.workers);
                workers.asleep.retain(|worker| worker.id() != me.id());
            }
        }
        workers.count -= 1;
        // This worker may be the one that was sent for.
        if let Some(other) = workers
            .asleep
            .pop_if(|_| self.has_requests() || self.owner.is_offered())
        {
            other.unpark();
        }
    }

    /// Runs requests for as long as this worker owns the queue.
    fn own(self: &Arc<Self>) {
        while let Some(request) = self.spin(|| lock(&self.requests.0).try_recv().ok()) {
            let number = self.taken.0.load(Relaxed);
            self.taken.0.store(number + 1, Release);
            if self.blocking.load(Relaxed) || always_blocks(request.op()) {
                self.owner.leave();
                self.wake_worker();
                let start = Instant::now();
                let completion = request.run();
                self.blocking.store(start.elapsed() >= PATIENCE, Relaxed);
                return self.post(completion);
            }
            let call = self.owner.begin(number);
            if self.watchdog_sleeps.load(SeqCst) && self.watchdog_sleeps.swap(false, SeqCst) {
                self.watchdog.wait().unpark();
            }
            let completion = request.run();
            if !self.owner.end(call) {
                self.blocking.store(true, Relaxed);
                return self.post(completion);
            }
            self.post(completion);
        }
        self.owner.leave();
    }

    fn post(&self, completion: Completion) {
        // This fails only once the method is dropped, when nobody wants to know.
        let _ = self.completions.send(completion);
        if let Some(bell) = self.bell.get() {
            bell.ring();
        }
    }

    /// Relieves an owner that is in the same call a period later. It sleeps while none are made.
    fn keep_watch(self: &Arc<Self>) {
        while !self.stopped.load(SeqCst) {
            let call = self.owner.call();
            thread::sleep(WATCH_PERIOD);
            if let Some(call) = call {
                self.relieve(call);
            } else if self.owner.is_vacant() {
                self.watchdog_sleeps.store(true, SeqCst);
                if self.owner.call().is_none() {
                    thread::park();
                }
                self.watchdog_sleeps.store(false, SeqCst);
            }
        }
    }
}

fn always_blocks(op: &Op) -> bool {
    match op {
        Op::Read(transfer) | Op::Write(transfer) => transfer.direct,
        Op::Sync { .. } => true,
        Op::Unlink { .. } | Op::Verify(_) => false,
    }
}
