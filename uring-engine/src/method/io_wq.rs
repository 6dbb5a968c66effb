//! A thread's kernel workers: where they run, and a cap on them that takes hold at once.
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
//! with parked workers never waits for long without prodding the pools.

use std::{
    cell::{Cell, RefCell},
    env,
    ffi::CString,
    fs, io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
    rc::{Rc, Weak},
    sync::OnceLock,
    time::Duration,
};

use rustix::{
    fs::{CWD, Mode, OFlags},
    io::Errno,
    pipe::{PipeFlags, pipe_with},
};

use super::ring::{Chore, Ring};

/// Submission entries of the ring that parks workers.
const ENTRIES: u32 = 8;
/// The longest wait between prods.
const PROD_AFTER: Duration = Duration::from_millis(10);

/// The workers of one thread, which all its rings share. The cap that was set last holds.
///
/// There are two pools, bounded and unbounded. Which takes forced file I/O differs between kernels
/// of one version, so both are treated alike.
pub(super) struct IoWq {
    /// The caps as they were found.
    first_caps: [u32; 2],
    cap: Cell<u32>,
    /// The most workers that a pool may have alive.
    peak: Cell<u32>,
    may_park: Cell<bool>,
    parking: RefCell<Option<Parking>>,
}

impl IoWq {
    /// The calling thread's workers. It fails before Linux 5.15, which has no cap.
    pub(super) fn of_this_thread(ring: &mut Ring) -> Result<Rc<Self>, Errno> {
        thread_local! {
            static SHARED: RefCell<Weak<IoWq>> = const { RefCell::new(Weak::new()) };
        }
        if let Some(shared) = SHARED.with_borrow(Weak::upgrade) {
            return Ok(shared);
        }
        let shared = Rc::new(Self {
            first_caps: ring.swap_worker_caps([0, 0])?,
            cap: Cell::new(0),
            peak: Cell::new(0),
            may_park: Cell::new(true),
            parking: RefCell::new(None),
        });
        SHARED.set(Rc::downgrade(&shared));
        shared.set_cap(ring, None);
        Ok(shared)
    }

    /// Notes a request that may need a worker, and brings those in flight to `in_flight`.
    #[inline]
    pub(super) fn note_request(&self, in_flight: u32) {
        // A worker that has just finished does not count as free yet, so another may be started.
        let workers = in_flight.saturating_mul(2).min(self.cap.get());
        self.peak.set(self.peak.get().max(workers));
    }

    /// Lets `cap` workers work. `None` is the kernel's own cap for file I/O.
    ///
    /// If the host refuses what parking needs, a lowered cap stops only new workers.
    pub(super) fn set_cap(&self, ring: &mut Ring, cap: Option<u32>) {
        // Workers do not inherit the thread's affinity. A refusal leaves them its cpuset.
        let _ = ring.share_affinity();
        let cap = cap.unwrap_or(self.first_caps[0]).max(1);
        if self.cap.replace(cap) == cap {
            return;
        }
        let surplus = self.peak.get().saturating_sub(cap);
        let mut parking = self.parking.borrow_mut();
        if surplus > 0 && parking.is_none() && self.may_park.get() {
            *parking = Parking::new();
        }
        // With room for the parked and the working, there is progress however many are alive.
        let room = cap + parking.as_ref().map_or(0, |_| surplus);
        let _ = ring.swap_worker_caps([room; 2]);
        if let Some(parking) = parking.as_mut() {
            parking.hold(surplus as usize);
        }
    }

    /// Submits to `ring` and waits for a completion, though it may return without one.
    pub(super) fn wait(&self, ring: &mut Ring) -> Result<(), Errno> {
        let mut parking = self.parking.borrow_mut();
        let Some(parking) = parking.as_mut().filter(|parking| parking.count() > 0) else {
            return ring.enter(true);
        };
        ring.enter_for(PROD_AFTER)?;
        if !ring.has_completed() {
            parking.prod();
        }
        Ok(())
    }

    /// For a thread that waits elsewhere, and so would never prod. From now on a lowered cap stops
    /// only new workers.
    pub(super) fn stop_parking(&self, ring: &mut Ring) {
        self.may_park.set(false);
        if let Some(mut parking) = self.parking.take() {
            parking.hold(0);
            let _ = ring.swap_worker_caps([self.cap.get(); 2]);
        }
    }

    /// Puts the thread's caps back, since they would outlive its last ring.
    pub(super) fn restore(self, ring: &mut Ring) {
        if let Some(mut parking) = self.parking.into_inner() {
            parking.hold(0);
        }
        let _ = ring.swap_worker_caps(self.first_caps);
    }
}

/// The requests that keep workers asleep, on a ring of their own.
struct Parking {
    ring: Ring,
    dead_ends: &'static DeadEnds,
    /// The user data of those requests, by pool.
    parked: [Vec<u64>; 2],
    /// The latest user data. None is used twice, since a cancelled request lingers for a moment.
    serial: u64,
}

impl Parking {
    fn new() -> Option<Self> {
        static DEAD_ENDS: OnceLock<io::Result<DeadEnds>> = OnceLock::new();
        Some(Self {
            dead_ends: DEAD_ENDS.get_or_init(DeadEnds::new).as_ref().ok()?,
            ring: (Ring::new(ENTRIES, true).or_else(|_| Ring::new(ENTRIES, false))).ok()?,
            parked: Default::default(),
            serial: 0,
        })
    }

    fn count(&self) -> usize {
        self.parked.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// Queues a request in each pool and takes it back, since any new request wakes a worker.
    fn prod(&mut self) {
        let count = self.count();
        self.hold(count + 1);
        self.hold(count);
    }

    /// Parks or wakes workers, until `count` of each pool are parked.
    fn hold(&mut self, count: usize) {
        self.flush();
        for (pool, sleep) in self.dead_ends.sleeps().into_iter().enumerate() {
            for _ in self.parked[pool].len()..count {
                self.serial += 1;
                self.parked[pool].push(self.serial);
                self.queue(sleep, self.serial);
            }
            while self.parked[pool].len() > count
                && let Some(serial) = self.parked[pool].pop()
            {
                self.queue(Chore::Cancel(serial), 0);
            }
        }
        self.flush();
    }

    fn queue(&mut self, chore: Chore, user_data: u64) {
        if !self.ring.push_chore(chore, user_data) {
            self.flush();
            self.ring.push_chore(chore, user_data);
        }
    }

    /// Submits, and forgets the requests that have ended, as a stop signal makes them do.
    fn flush(&mut self) {
        let _ = self.ring.enter(false);
        self.ring.drain(|ended, _| {
            for parked in &mut self.parked {
                parked.retain(|&serial| serial != ended);
            }
        });
    }
}

/// Things to wait on for ever, which the whole process shares.
struct DeadEnds {
    /// A FIFO that has no name and no writer, and the path that still leads to it.
    fifo: (OwnedFd, CString),
    /// Pipes that stay empty, each as its reading and its writing end.
    pipes: [(OwnedFd, OwnedFd); 2],
}

impl DeadEnds {
    fn new() -> io::Result<Self> {
        let fifo = nameless_fifo("/dev/shm").or_else(|_| nameless_fifo(env::temp_dir()))?;
        let path = format!("/proc/self/fd/{}", fifo.as_raw_fd());
        fs::metadata(&path)?;
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        Ok(Self {
            fifo: (fifo, CString::new(path)?),
            pipes: [pipe()?, pipe()?],
        })
    }

    /// A request that puts a bounded worker to sleep, and one for an unbounded worker.
    fn sleeps(&'static self) -> [Chore; 2] {
        let [(from, _), (_, to)] = &self.pipes;
        [
            Chore::Open(&self.fifo.1),
            Chore::Tee(from.as_fd(), to.as_fd()),
        ]
    }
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
