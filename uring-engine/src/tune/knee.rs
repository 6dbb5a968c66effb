//! Keeps a stream's depth at its device's knee, between trials.
//!
//! By Little's law, depth beyond the rate times the latency of a lone I/O buys only queueing, which
//! every other user of the device pays for. So depth grows while latency stays that of a lone I/O,
//! or the rate grows with it, and is cut when latency passes about twice that, unless rate is lost.

use ringtune_model::{Observation, Policy, units};

use super::{MS, load::Load, pair::Slice};

/// Latency, over that of a lone I/O, from which the device has a queue; and the latency aimed at.
pub(super) const QUEUEING: f64 = 1.5;
const AIM: f64 = 1.85;
/// Under this, the device shows no sign of its knee, and depth grows fourfold.
const UNLOADED: f64 = 1.25;
/// How far latency may pass the aim, and one that a trial has proved, before depth is cut.
const SLACK: f64 = 1.25;
const PROVEN_SLACK: f64 = 1.6;
/// A stream's own queue grows with its depth by at least this share of the proportion.
const OWN_QUEUE: f64 = 0.75;
/// At twice the depth, latency grows by this much on a device that has no more to give.
const CAPPED: f64 = 1.8;
/// How often a cut that cost rate is tried again on such a device.
const MOST_RETRIES: u32 = 4;
/// A fast device gains from long batches, so up to this latency its depth is left to trials.
const FAST_AIM_NS: f64 = 2e6;
/// Once depth has come to rest, a need to grow or to cut must last this long.
const GROW_AFTER_NS: u64 = 40 * MS;
const CUT_AFTER_NS: u64 = 150 * MS;
/// A cut that has not lowered latency by now is taken back. Other tuners have made theirs by then.
const UNDO_AFTER_NS: u64 = 200 * MS;
/// It has come to rest after this many slices with no such need.
const QUIET_SLICES: u32 = 3;
/// Growth is judged by short slices, and anything else by long ones: turns of the queue, and time.
const SHORT_SLICE: (f64, u64) = (4.0, 5 * MS);
const LONG_SLICE: (f64, u64) = (8.0, 30 * MS);
/// Twice the depth is worth its queue if it gives this much more.
const WORTHWHILE: f64 = 0.15;
/// Every tuner of a host times lone I/Os at the multiples of this on its clock. So none takes the
/// others' queue for the device's own latency.
const TICK_NS: u64 = 1 << 30;
/// While the device shows no queue, one tick in this many is enough.
const CALM_TICKS: u64 = 16;
/// A tuner that wakes later than this has missed the others.
const TICK_WIDTH_NS: u64 = 10 * MS;

/// What the knee depends on besides the stream's figures.
pub(super) struct Terms {
    pub(super) policy: Policy,
    pub(super) is_slow: bool,
    /// The latency of the last policy to win a trial.
    pub(super) proven_ns: f64,
    /// Growth stops here.
    pub(super) most_depth: u32,
}

#[derive(Clone, Copy, Debug)]
struct Lone {
    latency_ns: f64,
    blocks: f64,
}

impl Lone {
    fn is_like(&self, blocks: f64) -> bool {
        (0.4..2.5).contains(&(self.blocks / blocks))
    }
}

/// A change of depth whose effect is still to be seen.
#[derive(Clone, Copy, Debug)]
struct Step {
    from_depth: u32,
    /// What was seen at that depth.
    before: Load,
    age_ns: u64,
}

#[derive(Debug, Default)]
pub(super) struct Knee {
    lone: Option<Lone>,
    /// Whether a tick has timed it, when no other tuner had a queue.
    has_ticked: bool,
    /// What the last tick showed, if that was much slower.
    slower_ns: Option<f64>,
    slice: Option<Slice>,
    quiet_slices: u32,
    /// The latency of the latest slice.
    latest_ns: f64,
    /// Twice the depth gave no more at the last tick, when all the host's tuners tried it together.
    pub(super) is_capped: bool,
    /// The latency at which depth came to rest. Noise in a gauge alone then moves nothing.
    rest_ns: Option<f64>,
    /// Whether the latest slices called for more depth or for less, and for how long.
    need: Option<(bool, u64)>,
    step: Option<Step>,
    /// The latency from which a cut has cost rate.
    useful_ns: f64,
    retries: u32,
    /// A cut did not lower the latency, so that is not this stream's doing. It holds for one tick.
    is_excused: bool,
}

impl Knee {
    pub(super) fn lone_ns(&self) -> Option<f64> {
        self.lone.map(|lone| lone.latency_ns)
    }

    /// Whether a lone I/O of about the size of `load`'s has been timed.
    pub(super) fn is_gauged_for(&self, load: &Load) -> bool {
        self.lone
            .is_some_and(|lone| lone.is_like(load.blocks_per_io()))
    }

    /// Takes in the time of a lone I/O, which off a tick may include other tuners' queues. Returns
    /// whether the device turns out to be much faster than it seemed.
    pub(super) fn gauged(&mut self, seen_ns: f64, blocks: f64, on_tick: bool) -> bool {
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
    pub(super) fn queued_ns(&self) -> Option<f64> {
        (self.latest_ns > QUEUEING * self.lone_ns()?).then_some(self.latest_ns)
    }

    /// The time between the ticks that it heeds. Each slows the stream for some milliseconds.
    fn period_ns(&self) -> u64 {
        let is_calm = self.has_ticked && self.slower_ns.is_none() && self.queued_ns().is_none();
        TICK_NS * if is_calm { CALM_TICKS } else { 1 }
    }

    pub(super) fn until_tick_ns(&self, host_ns: u64) -> u64 {
        self.period_ns() - host_ns % self.period_ns()
    }

    /// Whether a slice of `elapsed_ns` that ended at `host_ns` has just passed a tick.
    pub(super) fn is_tick(&self, host_ns: u64, elapsed_ns: u64) -> bool {
        host_ns % self.period_ns() < elapsed_ns.min(TICK_WIDTH_NS)
    }

    /// Takes in what came of twice the depth.
    pub(super) fn doubled(&mut self, load: &Load) {
        self.is_capped = load.latency_ns() > CAPPED * self.latest_ns;
        // A cut that cost rate may only have come before the other tuners'. Now all try together.
        if self.is_capped && self.useful_ns > 0.0 && self.retries < MOST_RETRIES {
            (self.useful_ns, self.rest_ns, self.retries) = (0.0, None, self.retries + 1);
        }
    }

    /// Whether depth may move again at once, so that a trial would be wasted.
    pub(super) fn is_moving(&self) -> bool {
        self.lone.is_some() && self.quiet_slices < QUIET_SLICES
    }

    pub(super) fn patience_ns(&self) -> Option<u64> {
        let slice = self.slice.as_ref().filter(|_| self.is_moving());
        slice.map(Slice::patience_ns)
    }

    /// Takes in what happened under the incumbent, which `before` describes roughly. Gives a new
    /// depth, with the reason, if one is called for.
    pub(super) fn see(
        &mut self,
        seen: &Observation,
        before: &Load,
        terms: &Terms,
    ) -> Option<(u32, String)> {
        let lone_ns = self.lone_ns()?;
        let slice = |policy, load: &Load, settles: bool, (turns, least_ns): (f64, u64)| {
            let length_ns = (turns * load.latency_ns()).max(12.0 * load.per_io(load.active_ns));
            let length_ns = (length_ns as u64).clamp(least_ns, 250 * MS);
            Slice::new(policy, length_ns, settles.then_some(load))
        };
        let first = if self.is_moving() {
            SHORT_SLICE
        } else {
            LONG_SLICE
        };
        if self
            .slice
            .take_if(|slice| slice.policy != terms.policy)
            .is_some()
        {
            self.rest_ns = None;
        }
        self.slice.take_if(|slice| slice.is_stale());
        let running = self
            .slice
            .get_or_insert_with(|| slice(terms.policy, before, true, first));
        running.see(seen);
        if !running.is_done() || running.load.ios == 0 {
            return None;
        }
        let load = running.load;
        let depth = self.judge(&load, lone_ns, terms);
        let mut next = terms.policy;
        next.depth = depth.as_ref().map_or(next.depth, |(depth, _)| *depth);
        let has_grown = next.depth > terms.policy.depth;
        let length = if has_grown { SHORT_SLICE } else { LONG_SLICE };
        self.slice = Some(slice(next, &load, depth.is_some(), length));
        depth
    }

    fn judge(&mut self, load: &Load, lone_ns: f64, terms: &Terms) -> Option<(u32, String)> {
        let (depth, latency_ns) = (terms.policy.depth, load.queue_latency_ns());
        self.latest_ns = latency_ns;
        let reason = |conclusion: &str| {
            let [latency, lone] = [latency_ns, lone_ns].map(units::time);
            let in_flight = load.in_flight();
            format!(
                "an I/O takes {latency} with {in_flight:.0} in flight and {lone} alone, {conclusion}"
            )
        };
        let aim_ns = (AIM * lone_ns).max(if terms.is_slow { 0.0 } else { FAST_AIM_NS });
        let proven_ns = terms.proven_ns.max(self.useful_ns);
        let drift = self.rest_ns.map(|rest_ns| latency_ns / rest_ns);
        let is_high = latency_ns > (SLACK * aim_ns).max(PROVEN_SLACK * proven_ns)
            && drift.is_none_or(|drift| drift > SLACK);

        let step = self.step.take();
        let cut = step.filter(|step| step.from_depth > depth);
        if let Some(mut cut) = cut {
            let was_ns = cut.before.queue_latency_ns();
            if is_high && latency_ns > 0.9 * was_ns {
                cut.age_ns = cut.age_ns.saturating_add(load.active_ns);
                self.is_excused = cut.age_ns >= UNDO_AFTER_NS;
                self.step = Some(cut).filter(|_| !self.is_excused);
                let undo = || (cut.from_depth, reason("and less depth did not lower that"));
                return self.is_excused.then(undo);
            }
            if latency_ns > UNLOADED * lone_ns && is_worthwhile(lone_ns, load, &cut.before) {
                self.useful_ns = was_ns;
                return Some((cut.from_depth, reason("but less depth gave a lower rate")));
            }
        }

        let is_unloaded =
            latency_ns < QUEUEING * lone_ns && drift.is_none_or(|drift| drift < 1.0 / SLACK);
        let has_gained = step.is_some_and(|step| {
            step.from_depth < depth && is_worthwhile(lone_ns, &step.before, load)
        });
        let grows = (is_unloaded || has_gained)
            && load.wait_share() > Some(0.1)
            && load.in_flight() > 0.6 * f64::from(depth)
            && depth < terms.most_depth;
        // With no core to spare, a wait for the processor looks like the device's queue.
        let is_clear = self.is_capped || load.spare_cores.is_none_or(|cores| cores >= 0.4);
        if !grows && (!is_high || !is_clear || depth == 1 || self.is_excused) {
            self.need = None;
            self.quiet_slices = self.quiet_slices.saturating_add(1);
            if !self.is_moving() && !self.is_excused && is_clear {
                self.rest_ns.get_or_insert(latency_ns);
            }
            return None;
        }
        let earlier = self.need.filter(|(was, _)| *was == grows);
        let lasted_ns = earlier.map_or(0, |(_, ns)| ns.saturating_add(load.active_ns));
        self.need = Some((grows, lasted_ns));
        let wait_ns = match (grows, self.is_moving()) {
            (true, true) => 0,
            (true, false) => GROW_AFTER_NS,
            // One slice may have been disturbed.
            (false, true) => u64::from(cut.is_none()),
            (false, false) => CUT_AFTER_NS,
        };
        if lasted_ns < wait_ns {
            return None;
        }
        (self.need, self.quiet_slices, self.rest_ns) = (None, 0, None);
        self.step = Some(Step {
            from_depth: depth,
            before: *load,
            age_ns: 0,
        });
        if grows {
            let factor = if latency_ns < UNLOADED * lone_ns {
                4
            } else {
                2
            };
            let deeper = (depth * factor).min(terms.most_depth);
            return Some((deeper, reason("so the device can take more")));
        }
        // A first cut is modest, since the device may only have become slower.
        let least = f64::from(depth) / if cut.is_some() { 4.0 } else { 2.0 };
        let aim = load.in_flight() * aim_ns.max(proven_ns) / latency_ns;
        let shallower = rung(aim.max(least)).min(depth - 1);
        Some((
            shallower,
            reason("so the rest is a queue, past the device's knee"),
        ))
    }
}

/// Whether the device gives enough more under `deeper` than under `held`.
fn is_worthwhile(lone_ns: f64, held: &Load, deeper: &Load) -> bool {
    let doublings = (deeper.in_flight() / held.in_flight()).log2().max(1.0);
    deeper.rate() > held.rate() * (1.0 + WORTHWHILE).powf(doublings)
        && !takes_from_others(lone_ns, held, deeper)
}

/// The nearest of 1, 2, 3, 4, 6, 8, 12 and so on.
fn rung(depth: f64) -> u32 {
    let step = (depth.max(2.0).log2().floor() - 1.0).exp2();
    ((depth / step).round() * step).clamp(1.0, Policy::MAX_DEPTH.into()) as u32
}

/// Whether `deeper` owes its rate to other users of the device, whose turns it took: its queue is
/// far shorter than it would be if the queue under `held` had been the stream's own.
pub(super) fn takes_from_others(lone_ns: f64, held: &Load, deeper: &Load) -> bool {
    let growth = deeper.in_flight() / held.in_flight();
    let [before, after] = [held, deeper].map(|load| load.latency_ns() - lone_ns);
    growth > 1.2
        && before > (QUEUEING - 1.0) * lone_ns
        && after - before < OWN_QUEUE * before * (growth - 1.0)
}
