//! A thread's kernel workers: where they run, and the cap on them.
//!
//! The kernel keeps the caps for each thread, so they also bind every other ring that the thread
//! submits to, where requests may wait for each other. So the engine's cap is in force only during
//! its own system calls, unless the program says that it has no other ring.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use rustix::io::Errno;

use super::{
    parking::{Parking, WorkerPool, workers_alive},
    ring::Ring,
};
use crate::io::fork::Origin;

/// The longest wait between prods.
const PROD_AFTER: Duration = Duration::from_millis(10);

static KEEP_CAPS: AtomicBool = AtomicBool::new(false);

/// Says that this program submits to no io_uring but those of this library, from any thread that
/// has an engine or a write stream. Call it before building them.
///
/// A policy's `workers` then stays in force between the engine's calls. That makes the cap exact,
/// and saves two system calls for each submission under it.
pub fn keep_worker_caps() {
    KEEP_CAPS.store(true, Relaxed);
}

/// The workers of one thread, which all its rings share. The cap that was set last holds.
pub(super) struct IoWq {
    origin: Origin,
    /// The caps as they were found, if the engine's stay in force between its calls.
    kept: Option<[u32; 2]>,
    cap: Cell<Option<u32>>,
    /// The pool that the cap is put on for each call, if it is.
    capped: Cell<Option<WorkerPool>>,
    /// The most workers that the engine's requests may have started.
    peak: Cell<u32>,
    may_limit: Cell<bool>,
    parking: RefCell<Option<Parking>>,
    /// What has been added to the thread's own cap, to make up for the parked workers.
    added: Cell<u32>,
}

impl IoWq {
    /// The calling thread's workers. It fails before Linux 5.15, which has no cap.
    pub(super) fn of_this_thread(ring: &mut Ring) -> Result<Rc<Self>, Errno> {
        thread_local! {
            static SHARED: RefCell<Weak<IoWq>> = const { RefCell::new(Weak::new()) };
        }
        let known = SHARED.with_borrow(Weak::upgrade);
        if let Some(shared) = known.filter(|shared| !shared.origin.is_forked()) {
            return Ok(shared);
        }
        let caps = ring.swap_worker_caps([0, 0])?;
        let shared = Rc::new(Self {
            origin: Origin::here(),
            kept: KEEP_CAPS.load(Relaxed).then_some(caps),
            cap: Cell::new(None),
            capped: Cell::new(None),
            peak: Cell::new(0),
            may_limit: Cell::new(true),
            parking: RefCell::new(None),
            added: Cell::new(0),
        });
        SHARED.set(Rc::downgrade(&shared));
        shared.set_cap(ring, None);
        Ok(shared)
    }

    /// Notes a request that may need a worker, and brings those in flight to `in_flight`.
    #[inline]
    pub(super) fn note_request(&self, in_flight: u32) {
        // One that is starting, or has just finished, does not count as free, so only a cap bounds
        // them. Without one, those beyond a guess are taken for another ring's, if there may be one.
        let workers = match (self.kept, self.cap.get()) {
            (Some(_), cap) => cap.unwrap_or(u32::MAX),
            (None, cap) => in_flight.saturating_mul(2).max(cap.unwrap_or(0)),
        };
        self.peak.set(self.peak.get().max(workers));
    }

    /// Lets `cap` workers work. `None` leaves the thread's own caps.
    ///
    /// If the host refuses what parking needs, a lowered cap stops only new workers.
    pub(super) fn set_cap(&self, ring: &mut Ring, cap: Option<u32>) {
        // Workers do not inherit the thread's affinity. A refusal leaves them its cpuset.
        let _ = ring.share_affinity();
        let cap = cap.map(|cap| cap.max(1));
        if self.cap.replace(cap) != cap {
            self.apply(ring);
        }
    }

    fn apply(&self, ring: &mut Ring) {
        let cap = self.cap.get().filter(|_| self.may_limit.get());
        // Only workers that are alive are parked. Counting them is slow, so it comes last.
        let surplus = match cap {
            Some(cap) if self.peak.get() > cap => {
                self.peak.get().min(workers_alive()).saturating_sub(cap)
            }
            _ => 0,
        };
        let mut parking = self.parking.borrow_mut();
        if surplus > 0 && parking.is_none() {
            *parking = Parking::new();
        }
        if let Some(parking) = parking.as_mut() {
            // At the lowest cap, no request to sleep can start a worker.
            let pool = parking.pool;
            let Ok(caps) = ring.swap_worker_caps(pool.only(1)) else {
                return;
            };
            let more = surplus > parking.count();
            parking.hold(surplus);
            if more && self.kept.is_none() {
                parking.settle();
            }
            // With room for the parked and the working, there is progress however many are alive.
            let own = caps[pool as usize].saturating_sub(self.added.replace(surplus));
            let _ = ring.swap_worker_caps(pool.only(own.max(1).saturating_add(surplus)));
        }
        match self.kept {
            Some(own) => {
                let mut caps = self.cap.get().map_or(own, |cap| [cap; 2]);
                if let Some(parking) = parking.as_ref() {
                    caps[parking.pool as usize] += surplus;
                }
                let _ = ring.swap_worker_caps(caps);
            }
            None => self.capped.set(cap.and_then(|_| WorkerPool::for_files())),
        }
    }

    /// Submits to `ring`, some of whose requests may need a worker. With a `limit` it also waits
    /// that long for a completion, though it may return sooner without one.
    pub(super) fn enter(&self, ring: &mut Ring, limit: Option<Duration>) -> Result<(), Errno> {
        let own = self.capped.get().and_then(|pool| {
            let room = pool.only(self.cap.get()? + self.added.get());
            Some(pool.only(ring.swap_worker_caps(room).ok()?[pool as usize]))
        });
        let mut parking = self.parking.borrow_mut();
        let entered = match (limit, parking.as_mut()) {
            (None, _) => ring.enter(false),
            (Some(_), Some(parking)) if parking.count() > 0 => {
                let entered = ring.enter_for(PROD_AFTER);
                if !ring.has_completed() {
                    parking.prod();
                }
                entered
            }
            (Some(limit), _) => ring.enter_for(limit),
        };
        if let Some(own) = own {
            let _ = ring.swap_worker_caps(own);
        }
        entered
    }

    /// Whether a request that the kernel hands over unasked could be held up by the engine.
    #[inline]
    pub(super) fn has_parked(&self) -> bool {
        self.added.get() > 0
    }

    /// From now on no worker is parked, and only a cap that is kept holds. This is for a thread
    /// that waits elsewhere, and so would not notice that its requests get no worker.
    pub(super) fn stop_limiting(&self, ring: &mut Ring) {
        self.may_limit.set(false);
        self.apply(ring);
    }

    /// For when requests have had no worker for long: another ring's requests may have those that
    /// the cap allows, or the parked ones all that the host does. Returns whether it made room.
    pub(super) fn give_way(&self, ring: &mut Ring) -> bool {
        let limits = self.capped.get().is_some() || self.has_parked();
        if limits {
            self.stop_limiting(ring);
            // With no other ring to fear, the next change of the cap may park again.
            self.may_limit.set(self.kept.is_some());
        }
        limits
    }

    /// Puts the thread's caps back, since they would outlive its last ring.
    pub(super) fn restore(self, ring: &mut Ring) {
        self.stop_limiting(ring);
        if let Some(caps) = self.kept {
            let _ = ring.swap_worker_caps(caps);
        }
    }
}
