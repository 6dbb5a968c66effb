//! What the host's tuners do together, at each tick of its clock: they time lone I/Os, and then
//! either cut their depth or try twice as much.
//!
//! Alone, a stream cannot tell the others' queue from the device's latency, nor the rate that it
//! takes from them from rate that the device had to spare.

use super::{BEYOND_DOUBT, Knee, LONG_SLICE, LOST_RATE, PAST_KNEE, QUEUEING, Terms};
use super::{reason, slice, wants_more};
use crate::tune::{MS, load::Load};

/// Ticks fall on the multiples of this.
const TICK_NS: u64 = 1 << 30;
/// While the device shows no queue, one tick in this many is enough.
const CALM_TICKS: u64 = 16;
/// No trial starts within this many turns of the queue before a tick.
const LULL_TURNS: f64 = 30.0;
/// A tuner that wakes later than this has missed the others.
const TICK_WIDTH_NS: u64 = 10 * MS;
/// At twice the depth, latency grows by this much on a device that has no more to give. The
/// turns that it saved up during the tick can hide some of that, so less keeps the verdict.
const CAPPED: f64 = 1.8;
const STILL_CAPPED: f64 = 1.55;
/// How often a cut on such a device may prove wrong before no more are tried.
const MOST_RETRIES: u32 = 4;

/// What a tuner does after a tick.
pub(in crate::tune) enum Sequel {
    /// It takes less depth, for this reason.
    Cut(u32, String),
    /// It tries twice the depth, on a queue of this latency.
    Double { latency_ns: f64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Lone {
    latency_ns: f64,
    blocks: f64,
}

impl Lone {
    fn is_like(&self, blocks: f64) -> bool {
        (0.4..2.5).contains(&(self.blocks / blocks))
    }
}

impl Knee {
    pub(in crate::tune) fn lone_ns(&self) -> Option<f64> {
        self.lone.map(|lone| lone.latency_ns)
    }

    /// Whether a lone I/O of about the size of `load`'s has been timed.
    pub(in crate::tune) fn is_gauged_for(&self, load: &Load) -> bool {
        self.lone
            .is_some_and(|lone| lone.is_like(load.blocks_per_io()))
    }

    /// Takes in the time of a lone I/O, which off a tick may include other tuners' queues. Returns
    /// whether the device turns out to be much faster than it seemed.
    pub(in crate::tune) fn gauged(&mut self, seen_ns: f64, blocks: f64, on_tick: bool) -> bool {
        let old = self.lone.filter(|lone| lone.is_like(blocks));
        let was_slower = self.slower_ns.take_if(|_| on_tick);
        let latency_ns = match old.map(|old| old.latency_ns) {
            Some(old_ns) if seen_ns > QUEUEING * old_ns => {
                // Whatever disturbs a few I/Os makes them slower, so two ticks must agree.
                self.slower_ns = self.slower_ns.or(on_tick.then_some(seen_ns));
                was_slower.map_or(old_ns, |was_ns| was_ns.min(seen_ns))
            }
            Some(old_ns) if seen_ns * QUEUEING > old_ns => old_ns + (seen_ns - old_ns) / 3.0,
            _ => seen_ns.max(1.0),
        };
        self.lone = Some(Lone { latency_ns, blocks });
        self.has_ticked = on_tick || self.has_ticked && old.is_some();
        self.is_excused &= !on_tick;
        self.is_capped &= self.queued_ns().is_some();
        self.slice = None;
        let change = old.map_or(1.0, |old| latency_ns / old.latency_ns);
        self.rest_ns
            .take_if(|_| !(1.0 / QUEUEING..QUEUEING).contains(&change));
        if change < 0.4 {
            self.useful_ns = 0.0;
        }
        change < 0.4
    }

    /// The latency under the incumbent, if the device has a queue.
    pub(in crate::tune) fn queued_ns(&self) -> Option<f64> {
        let latency_ns = self.latest.0.queue_latency_ns();
        (latency_ns > QUEUEING * self.lone_ns()?).then_some(latency_ns)
    }

    /// The time between the ticks that it heeds. Each slows the stream for some milliseconds.
    fn period_ns(&self) -> u64 {
        // One that took others' queue for the device's latency sees no queue, but wants more depth.
        let is_calm = self.has_ticked
            && self.slower_ns.is_none()
            && self.queued_ns().is_none()
            && !wants_more(&self.latest.0, self.latest.1);
        TICK_NS * if is_calm { CALM_TICKS } else { 1 }
    }

    pub(in crate::tune) fn until_tick_ns(&self, host_ns: u64) -> u64 {
        self.period_ns() - host_ns % self.period_ns()
    }

    /// Whether a slice of `elapsed_ns` that ended at `host_ns` has just passed a tick.
    pub(in crate::tune) fn is_tick(&self, host_ns: u64, elapsed_ns: u64) -> bool {
        host_ns % self.period_ns() < elapsed_ns.min(TICK_WIDTH_NS)
    }

    /// Whether the next tick is so near that a trial would be cut short, or would disturb the slice
    /// by which the host's tuners then judge the queue.
    pub(in crate::tune) fn is_tick_near(&self, host_ns: u64) -> bool {
        let lull_ns = |latency_ns| ((LULL_TURNS * latency_ns) as u64).clamp(100 * MS, TICK_NS / 2);
        (self.queued_ns())
            .is_some_and(|latency_ns| self.until_tick_ns(host_ns) < lull_ns(latency_ns))
    }

    /// Takes in what came of twice the depth. After a doubtful cut, gives more depth if the device
    /// turns out to have more to give.
    pub(in crate::tune) fn doubled(
        &mut self,
        load: &Load,
        terms: &mut Terms,
    ) -> Option<(u32, String)> {
        let growth = load.latency_ns() / self.latest.0.latency_ns();
        let doubtful = self.doubtful.take();
        let was_capped = self.is_capped && doubtful.is_none();
        self.is_capped = growth > if was_capped { STILL_CAPPED } else { CAPPED };
        self.rest_ns.take_if(|_| self.is_capped && !was_capped);
        if let Some(from_depth) = doubtful.filter(|_| !self.is_capped) {
            let depth = from_depth.min(2 * terms.policy.depth);
            self.doubtful = doubtful.filter(|_| depth < from_depth);
            (self.useful_ns, self.slice) = (load.queue_latency_ns(), None);
            self.retries += u32::from(depth == from_depth);
            return Some((depth, reason(&self.latest.0, self.lone_ns()?, LOST_RATE)));
        }
        // What a long queue has gained may have been taken from the other tuners.
        let is_kept = self.useful_ns.max(terms.proven_ns) > 0.0;
        if self.is_capped && is_kept && self.retries < MOST_RETRIES {
            (self.useful_ns, terms.proven_ns, self.rest_ns) = (0.0, 0.0, None);
        }
        None
    }

    /// Says what follows a tick, at which a lone I/O took `seen_ns`. If that shows that the tuners
    /// made the queue, they all see it now. So they cut together, and none loses its share.
    pub(in crate::tune) fn after_tick(&mut self, seen_ns: f64, terms: &Terms) -> Option<Sequel> {
        let (load, lone_ns) = (self.latest.0, self.lone_ns()?.max(seen_ns));
        let (excess, is_clear) = self.excess(&load, lone_ns, terms);
        self.is_crowded = excess > BEYOND_DOUBT;
        let depth = terms.policy.depth;
        let doubles =
            (self.queued_ns()).filter(|_| !self.is_crowded && 2 * depth <= terms.most_depth);
        // Nothing else would settle the doubt.
        self.doubtful.take_if(|_| doubles.is_none());
        let less = self.shallower(&load, lone_ns, terms, 8.0);
        if excess > 1.0 && is_clear && self.doubtful.is_none() && less < depth {
            self.leave(depth, &load);
            let mut next = terms.policy;
            next.depth = less;
            self.slice = Some(slice(next, &load, false, LONG_SLICE).after(2 * u64::from(less)));
            return Some(Sequel::Cut(less, reason(&load, lone_ns, PAST_KNEE)));
        }
        doubles.map(|latency_ns| Sequel::Double { latency_ns })
    }
}
