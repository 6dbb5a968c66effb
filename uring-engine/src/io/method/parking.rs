//! Takes kernel workers out of use at once.
//!
//! The kernel looks at its cap only when it would start a worker. It goes on using all that it has,
//! and a worker leaves only after 5 s without work, which under load is never. So the workers
//! beyond a lowered cap are *parked*: each is given a request that sleeps until it is cancelled.
//! The others then behave exactly as if they were alone.
//!
//! Keeping hand-overs back in user space would not do. A lone worker is fast because it finds its
//! next request queued, and any request that is queued wakes a spare worker if there is one.
//!
//! When a worker goes to sleep, the kernel now and then fails to wake another for the requests
//! behind it. That is harmless if the sleeper comes back, but a parked one does not. So a thread
//! with parked workers never waits for long without prodding the pool.

use std::{
    collections::HashMap,
    env,
    ffi::CString,
    fs, io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    fs::{CWD, MemfdFlags, Mode, OFlags, memfd_create},
    pipe::{PipeFlags, pipe_with},
    thread::gettid,
};

use super::ring::{Chore, Ring};

/// Submission entries of the ring that parks workers.
const ENTRIES: u32 = 8;
/// The longest wait for workers to take their requests to sleep.
const SETTLING: Duration = Duration::from_millis(50);

/// One of a thread's two pools of workers, as an index into its caps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WorkerPool {
    Bounded,
    Unbounded,
}

impl WorkerPool {
    /// The pool that takes forced file I/O, which differs between kernels of one version. It is
    /// found in a thread of its own, so that the workers which that takes end at once.
    pub(super) fn for_files() -> Option<Self> {
        static FOUND: OnceLock<WorkerPool> = OnceLock::new();
        if let Some(&found) = FOUND.get() {
            return Some(found);
        }
        let builder = thread::Builder::new().name("ringtune-probe".into());
        let found = builder.spawn(Self::find).ok()?.join().ok()??;
        Some(*FOUND.get_or_init(|| found))
    }

    /// With one worker in each pool and the unbounded one asleep, a request on a file ends before a
    /// later bounded request only if it is bounded too.
    fn find() -> Option<Self> {
        let file = memfd_create("ringtune-probe", MemfdFlags::CLOEXEC).ok()?;
        let (pipes, mut ring) = (EmptyPipes::new().ok()?, small_ring()?);
        ring.swap_worker_caps([1, 1]).ok()?;
        let chores = [pipes.sleep(), Chore::Poll(file.as_fd()), Chore::Nothing];
        for (number, chore) in (0..).zip(chores) {
            ring.push_chore(chore, number);
        }
        let mut ended = Vec::new();
        for _ in 0..20 {
            let _ = ring.enter_for(Duration::from_millis(100));
            ring.drain(|number, result| ended.push((number, result.is_ok())));
            match ended[..] {
                [] | [(1, true)] => {}
                [(1, true), (2, true)] | [(2, true), (1, true)] => return Some(Self::Bounded),
                [(2, true)] => return Some(Self::Unbounded),
                _ => break,
            }
        }
        None
    }

    /// The argument that sets this pool's cap, and leaves the other's.
    pub(super) fn only(self, cap: u32) -> [u32; 2] {
        let mut caps = [0; 2];
        caps[self as usize] = cap;
        caps
    }
}

/// How many workers the calling thread has, in both pools.
pub(super) fn workers_alive() -> u32 {
    let mut by_owner = HashMap::<String, u32>::new();
    let tasks = fs::read_dir("/proc/self/task").into_iter().flatten();
    for task in tasks.flatten() {
        let name = fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        if let Some(owner) = name.trim_end().strip_prefix("iou-wrk-") {
            *by_owner.entry(owner.into()).or_default() += 1;
        }
    }
    // Inside a PID namespace the names hold ids from outside it. The smallest count is then safe.
    let own = by_owner.get(&gettid().as_raw_nonzero().to_string());
    own.or(by_owner.values().min()).copied().unwrap_or(0)
}

fn small_ring() -> Option<Ring> {
    (Ring::new(ENTRIES, true).or_else(|_| Ring::new(ENTRIES, false))).ok()
}

/// The requests that keep workers asleep, on a ring of their own.
pub(super) struct Parking {
    ring: Ring,
    pub(super) pool: WorkerPool,
    dead_end: DeadEnd,
    /// The user data of those requests.
    parked: Vec<u64>,
    /// The latest user data. None is used twice, since a cancelled request lingers for a moment.
    serial: u64,
}

impl Parking {
    pub(super) fn new() -> Option<Self> {
        let pool = WorkerPool::for_files()?;
        Some(Self {
            dead_end: DeadEnd::new(pool).ok()?,
            ring: small_ring()?,
            pool,
            parked: Vec::new(),
            serial: 0,
        })
    }

    pub(super) fn count(&self) -> u32 {
        self.parked.len() as u32
    }

    /// Queues a request and takes it back, since any new request wakes a worker.
    pub(super) fn prod(&mut self) {
        let count = self.count();
        self.hold(count + 1);
        self.hold(count);
    }

    /// Parks or wakes workers, until `count` are parked.
    pub(super) fn hold(&mut self, count: u32) {
        self.flush();
        for _ in self.count()..count {
            self.serial += 1;
            self.parked.push(self.serial);
            self.ring.push_chore(self.dead_end.sleep(), self.serial);
            self.flush();
        }
        while self.count() > count
            && let Some(serial) = self.parked.pop()
        {
            self.ring.push_chore(Chore::Cancel(serial), 0);
            self.flush();
        }
    }

    /// Waits until the requests to sleep have left the queue, as one that is queued behind them
    /// shows. A worker that falls asleep before that makes the kernel start another, if it may.
    pub(super) fn settle(&mut self) {
        let (last, deadline, mut passed) = (self.serial, Instant::now() + SETTLING, false);
        while !passed && Instant::now() < deadline {
            // Each of these wakes a worker that the kernel may have failed to.
            self.serial += 1;
            self.ring.push_chore(self.dead_end.pass(), self.serial);
            let _ = self.ring.enter_for(Duration::from_millis(1));
            self.ring.drain(|ended, _| {
                passed |= ended > last;
                self.parked.retain(|&serial| serial != ended);
            });
        }
    }

    /// Submits, and forgets the requests that have ended, as a stop signal makes them do.
    fn flush(&mut self) {
        let _ = self.ring.enter(false);
        (self.ring).drain(|ended, _| self.parked.retain(|&serial| serial != ended));
    }
}

/// Something on which a worker of one pool can wait for ever.
enum DeadEnd {
    /// The path that still leads to a FIFO that has no name and no writer.
    Fifo(&'static CString),
    Pipes(&'static EmptyPipes),
}

impl DeadEnd {
    /// The whole process shares them, and never closes them: a request may look its descriptor up
    /// at any time.
    fn new(pool: WorkerPool) -> io::Result<Self> {
        static FIFO: OnceLock<(OwnedFd, CString)> = OnceLock::new();
        static PIPES: OnceLock<EmptyPipes> = OnceLock::new();
        Ok(match pool {
            WorkerPool::Bounded => Self::Fifo(&once(&FIFO, fifo_and_path)?.1),
            WorkerPool::Unbounded => Self::Pipes(once(&PIPES, EmptyPipes::new)?),
        })
    }

    fn sleep(&self) -> Chore<'static> {
        match *self {
            Self::Fifo(path) => Chore::Open(path),
            Self::Pipes(pipes) => pipes.sleep(),
        }
    }

    /// A request for the same pool that ends at once.
    fn pass(&self) -> Chore<'static> {
        match *self {
            Self::Fifo(_) => Chore::Nothing,
            Self::Pipes(EmptyPipes([(_, writable), _])) => Chore::Poll(writable.as_fd()),
        }
    }
}

fn once<T>(cell: &OnceLock<T>, make: fn() -> io::Result<T>) -> io::Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

/// Two pipes, each as its reading and its writing end.
struct EmptyPipes([(OwnedFd, OwnedFd); 2]);

impl EmptyPipes {
    fn new() -> io::Result<Self> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        Ok(Self([pipe()?, pipe()?]))
    }

    fn sleep(&self) -> Chore<'_> {
        let [(from, _), (_, to)] = &self.0;
        Chore::Tee(from.as_fd(), to.as_fd())
    }
}

fn fifo_and_path() -> io::Result<(OwnedFd, CString)> {
    let fifo = nameless_fifo("/dev/shm").or_else(|_| nameless_fifo(env::temp_dir()))?;
    let path = format!("/proc/self/fd/{}", fifo.as_raw_fd());
    fs::metadata(&path)?;
    Ok((fifo, CString::new(path)?))
}

fn nameless_fifo(folder: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let name = format!("ringtune-{:016x}", fastrand::u64(..));
    let path = folder.as_ref().join(name);
    rustix::fs::mkfifoat(CWD, &path, Mode::RUSR)?;
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let fifo = rustix::fs::open(&path, flags, Mode::empty());
    fs::remove_file(&path)?;
    Ok(fifo?)
}
