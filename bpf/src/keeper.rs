//! The thread that owns the programs. It sleeps until the probes ring for it, and then attaches
//! the worker signs, recycles the records of rings, or gives light probes a rest.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::budget::{Budget, REST_NS};
use crate::load::{share, take};
use crate::probes::{lock, now_ns};
use crate::rings::{GRACE_NS, Rings, unfinished};
use crate::shared::Shared;
use crate::switches::{Group, Switches};
use crate::{Error, layout};

const NEVER: u64 = u64::MAX;
/// `RINGS_TO_A_SWEEP` in `probes/submit.bpf.c`.
const RINGS_TO_A_SWEEP: u64 = 128;
/// Before a rest, the requests in flight get this long to end.
const DRAIN: Duration = Duration::from_millis(3);

/// Dropping this takes every program off.
pub struct Keeper {
    common: Arc<Common>,
    thread: Option<JoinHandle<()>>,
}

struct Common {
    stop: OwnedFd,
    /// Light probes take no rest before this time.
    held_until_ns: AtomicU64,
    rests: Mutex<Rests>,
}

#[derive(Default)]
struct Rests {
    past_ns: u64,
    since_ns: Option<u64>,
}

struct Watch {
    ebpf: Ebpf,
    switches: Switches,
    host: Shared<layout::Host>,
    tracked: Shared<layout::Tracked>,
    rings: Arc<Mutex<Rings>>,
    bell: RingBuf<MapData>,
    common: Arc<Common>,
    linger_ns: u64,
    /// Numbers the spells in which the signs are on. A request keeps it in a byte.
    spell: u8,
    /// While the signs are on: when to see whether they are still needed.
    signs_until_ns: Option<u64>,
    /// How many rings had been found at the last sweep, and when its closed records can be freed.
    swept: (u64, u64),
    budget: Option<Budget>,
}

impl Keeper {
    /// Every program must be attached. The signs come off after `linger` with no hand-over.
    pub fn start(
        mut ebpf: Ebpf,
        switches: Switches,
        rings: Arc<Mutex<Rings>>,
        linger: Duration,
        light: bool,
    ) -> Result<Self, Error> {
        let refused = |error: io::Error| Error::refused("start the probes' thread", &error);
        let common = Arc::new(Common {
            stop: eventfd(0, EventfdFlags::CLOEXEC).map_err(|error| refused(error.into()))?,
            held_until_ns: 0.into(),
            rests: Mutex::default(),
        });
        let linger_ns = linger.as_nanos().try_into().unwrap_or(NEVER);
        let watch = Watch {
            host: share(&ebpf, "rt_host")?,
            tracked: share(&ebpf, "rt_tracked")?,
            bell: take(&mut ebpf, "rt_bell")?,
            common: Arc::clone(&common),
            ebpf,
            switches,
            rings,
            linger_ns,
            spell: 1,
            signs_until_ns: Some(now_ns().saturating_add(linger_ns)),
            swept: (0, NEVER),
            budget: light.then(|| Budget::new(now_ns())),
        };
        watch.host[0].watch.store(1, SeqCst);
        let thread = thread::Builder::new().name("probes".to_owned());
        let thread = thread.spawn(move || watch.run()).map_err(refused)?;
        Ok(Self {
            common,
            thread: Some(thread),
        })
    }

    pub fn hold(&self, until_ns: u64) {
        self.common.held_until_ns.fetch_max(until_ns, SeqCst);
    }

    /// The time that the ring probes have rested, and whether they do now.
    pub fn rests(&self, now_ns: u64) -> (u64, bool) {
        let rests = lock(&self.common.rests);
        let present = rests
            .since_ns
            .map(|since_ns| now_ns.saturating_sub(since_ns));
        (rests.past_ns + present.unwrap_or(0), present.is_some())
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if rustix::io::write(&self.common.stop, &1u64.to_ne_bytes()).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Watch {
    fn run(mut self) {
        loop {
            while self.bell.next().is_some() {}
            let next_ns = self.tend_signs().min(self.sweep());
            let running = match self.spend() {
                Some(again_ns) => self.wait(next_ns.min(again_ns), true),
                None => self.rest(),
            };
            if !running {
                break;
            }
        }
    }

    /// Returns when to look again, as do the next two.
    fn tend_signs(&mut self) -> u64 {
        let now_ns = now_ns();
        let wanted = match self.signs_until_ns {
            Some(until_ns) if now_ns < until_ns => return until_ns,
            Some(_) => self.host[0].handed_over.swap(0, SeqCst) != 0,
            None => self.host[0].handed_over.load(SeqCst) != 0,
        };
        self.switch_signs(wanted);
        self.signs_until_ns.unwrap_or(NEVER)
    }

    fn switch_signs(&mut self, on: bool) {
        let was_on = self.signs_until_ns.is_some();
        self.signs_until_ns = on.then(|| now_ns().saturating_add(self.linger_ns));
        if on == was_on {
            return;
        }
        self.host[0].watch.store(0, SeqCst);
        // With a sign missing, device time could pass for dispatch latency.
        if self.switches.set(&mut self.ebpf, Group::Signs, on) && on {
            self.spell = self.spell.checked_add(1).unwrap_or(1);
            self.host[0].watch.store(self.spell.into(), SeqCst);
        }
    }

    /// Processes can come and go faster than snapshots are taken.
    fn sweep(&mut self) -> u64 {
        let (found, now_ns) = (
            self.host[0].ring_ids.load(SeqCst) / RINGS_TO_A_SWEEP,
            now_ns(),
        );
        if found != self.swept.0 || now_ns >= self.swept.1 {
            // A snapshot meets the same error, and reports it.
            let _ = lock(&self.rings).recycle(self.rings_used(), now_ns);
            let again_ns = if found == self.swept.0 {
                NEVER
            } else {
                now_ns + 2 * GRACE_NS
            };
            self.swept = (found, again_ns);
        }
        self.swept.1
    }

    /// Gives nothing if it is time to rest.
    fn spend(&mut self) -> Option<u64> {
        let Some(budget) = &mut self.budget else {
            return Some(NEVER);
        };
        let host = &self.host[0];
        while let Some(allowance) = budget.allowance(host.seen.load(SeqCst), now_ns()) {
            host.allowance.store(allowance, SeqCst);
            // The probes ring only as they pass it.
            if host.seen.load(SeqCst) < allowance {
                return Some(NEVER);
            }
        }
        Some(self.common.held_until_ns.load(SeqCst)).filter(|until_ns| *until_ns > now_ns())
    }

    /// False when it is time to stop.
    fn rest(&mut self) -> bool {
        self.switches.set(&mut self.ebpf, Group::Beginnings, false);
        let began_ns = now_ns();
        lock(&self.common.rests).since_ns = Some(began_ns);
        thread::sleep(DRAIN);
        let had_signs = self.signs_until_ns.is_some();
        self.switch_signs(false);
        self.switches.set(&mut self.ebpf, Group::Ends, false);
        // A probe that was running as it came off gets time to finish.
        thread::sleep(DRAIN);
        {
            let rings = lock(&self.rings);
            if unfinished(&rings.totals(self.rings_used())) > 0 {
                rings.write_off(&self.tracked);
            }
        }
        loop {
            if !self.wait(now_ns() + REST_NS, false) {
                return false;
            }
            // If the kernel refuses, the rest goes on, and the figures say so.
            if self.switches.set(&mut self.ebpf, Group::Ends, true) {
                let handed_over = self.host[0].handed_over.swap(0, SeqCst) != 0;
                self.switch_signs(had_signs && handed_over);
                if self.switches.set(&mut self.ebpf, Group::Beginnings, true) {
                    break;
                }
            }
        }
        let mut rests = lock(&self.common.rests);
        (rests.past_ns, rests.since_ns) = (rests.past_ns + now_ns() - began_ns, None);
        true
    }

    /// Sleeps until that time, or the bell if that is wanted. False when it is time to stop.
    fn wait(&self, until_ns: u64, for_bell: bool) -> bool {
        let left =
            (until_ns != NEVER).then(|| Duration::from_nanos(until_ns.saturating_sub(now_ns())));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let mut sources = [
            PollFd::new(&self.common.stop, PollFlags::IN),
            PollFd::new(&self.bell, PollFlags::IN),
        ];
        let sources = &mut sources[..1 + usize::from(for_bell)];
        while poll(sources, timeout.as_ref()) == Err(rustix::io::Errno::INTR) {}
        sources[0].revents().is_empty()
    }

    fn rings_used(&self) -> usize {
        self.host[0].rings_used.load(SeqCst) as usize
    }
}
