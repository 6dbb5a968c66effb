//! Keeps a stream's depth at its device's knee, between trials.
//!
//! By Little's law, depth beyond the rate times the latency of a lone I/O buys only queueing, which
//! every other user of the device pays for. So depth grows while latency stays that of a lone I/O,
//! or the rate grows with it, and is cut when latency passes about twice that, unless rate is lost.

mod ticks;

use ringtune_model::{Observation, Policy, units};

use super::{MS, load::Load, pair::Slice};
use ticks::Lone;
pub(super) use ticks::Sequel;

/// Latency, over that of a lone I/O, from which the device has a queue; and the latency aimed at.
pub(super) const QUEUEING: f64 = 1.5;
const AIM: f64 = 1.85;
/// Under this, the device shows no sign of its knee, and depth grows fourfold.
const UNLOADED: f64 = 1.25;
/// How far latency may pass the aim before depth is cut; the same on a device that has no more to
/// give; and how far it may pass one that a trial has proved.
const SLACK: f64 = 1.25;
const CAPPED_SLACK: f64 = 1.1;
const PROVEN_SLACK: f64 = 1.6;
/// No wait for a processor explains a latency of this many times the most that is allowed.
const BEYOND_DOUBT: f64 = 3.0;
/// A stream's own queue grows with its depth by at least this share of the proportion.
const OWN_QUEUE: f64 = 0.75;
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

const PAST_KNEE: &str = "so the rest is a queue, past the device's knee";
const LOST_RATE: &str = "but less depth gave a lower rate";

/// What the knee depends on besides the stream's figures.
pub(super) struct Terms {
    pub(super) policy: Policy,
    pub(super) is_slow: bool,
    /// The latency of the last policy to win a trial.
    pub(super) proven_ns: f64,
    /// Growth stops here.
    pub(super) most_depth: u32,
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
    /// The latest slice, and the depth that it ran at.
    latest: (Load, u32),
    /// Twice the depth gave no more at the last tick, when all the host's tuners tried it together.
    pub(super) is_capped: bool,
    /// A very long queue went away at the last tick, so it is the tuners' own, and they all cut.
    is_crowded: bool,
    /// The latency at which depth came to rest. Noise in a gauge alone then moves nothing.
    rest_ns: Option<f64>,
    /// Whether the latest slices called for more depth or for less, and for how long.
    need: Option<(bool, u64)>,
    step: Option<Step>,
    /// The depth before a cut that cost rate, which other tuners may have gained. The next tick tells.
    doubtful: Option<u32>,
    /// The latency from which a cut has cost rate.
    useful_ns: f64,
    retries: u32,
    /// A cut did not lower the latency, so that is not this stream's doing. It holds for one tick.
    is_excused: bool,
}

impl Knee {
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
        self.slice = Some(match next.depth > terms.policy.depth {
            // The reads that fill a deeper queue all start at once, and would pass for rate.
            true => slice(next, &load, true, SHORT_SLICE).after(2 * u64::from(next.depth)),
            false => slice(next, &load, depth.is_some(), LONG_SLICE),
        });
        depth
    }

    /// The latency to aim at, and the highest that is known to be worth its queue.
    fn goals_ns(&self, lone_ns: f64, terms: &Terms) -> (f64, f64) {
        let aim_ns = (AIM * lone_ns).max(if terms.is_slow { 0.0 } else { FAST_AIM_NS });
        (aim_ns, terms.proven_ns.max(self.useful_ns))
    }

    /// The latency over the most that is allowed, and whether it is clear that the device is the cause.
    fn excess(&self, load: &Load, lone_ns: f64, terms: &Terms) -> (f64, bool) {
        let (aim_ns, proven_ns) = self.goals_ns(lone_ns, terms);
        let slack = if self.is_capped { CAPPED_SLACK } else { SLACK };
        let most_ns =
            (slack * aim_ns.max(self.rest_ns.unwrap_or(0.0))).max(PROVEN_SLACK * proven_ns);
        let excess = load.queue_latency_ns() / most_ns;
        // With no core to spare, a wait for the processor looks like the device's queue.
        let has_core = load.spare_cores.is_none_or(|cores| cores >= 0.4);
        (excess, self.is_capped || has_core || excess > BEYOND_DOUBT)
    }

    /// Notes that depth leaves `from_depth`, under which `before` was seen.
    fn leave(&mut self, from_depth: u32, before: &Load) {
        (self.need, self.quiet_slices, self.rest_ns) = (None, 0, None);
        self.doubtful = None;
        self.step = Some(Step {
            from_depth,
            before: *before,
            age_ns: 0,
        });
    }

    /// The depth that would bring the latency to its aim, unless that is less by over `factor`.
    fn shallower(&self, load: &Load, lone_ns: f64, terms: &Terms, factor: f64) -> u32 {
        let (aim_ns, proven_ns) = self.goals_ns(lone_ns, terms);
        let aim = load.in_flight() * aim_ns.max(proven_ns) / load.queue_latency_ns();
        rung(aim.max(f64::from(terms.policy.depth) / factor))
    }

    fn judge(&mut self, load: &Load, lone_ns: f64, terms: &Terms) -> Option<(u32, String)> {
        let (depth, latency_ns) = (terms.policy.depth, load.queue_latency_ns());
        self.latest = (*load, depth);
        let reason = |conclusion| reason(load, lone_ns, conclusion);
        let (excess, is_clear) = self.excess(load, lone_ns, terms);
        let is_high = excess > 1.0;

        let step = self.step.take();
        let cut = step.filter(|step| step.from_depth > depth);
        if let Some(mut cut) = cut {
            let was_ns = cut.before.queue_latency_ns();
            if is_high && latency_ns > 0.9 * was_ns {
                cut.age_ns = cut.age_ns.saturating_add(load.active_ns);
                self.is_excused = cut.age_ns >= UNDO_AFTER_NS;
                self.step = Some(cut).filter(|_| !self.is_excused);
                let undo = || (cut.from_depth, reason("and less depth did not lower that"));
                return (self.is_excused && !self.is_crowded).then(undo);
            }
            if latency_ns > UNLOADED * lone_ns && is_worthwhile(lone_ns, load, &cut.before) {
                if self.is_capped || self.is_crowded {
                    self.doubtful = Some(cut.from_depth);
                } else {
                    self.useful_ns = was_ns;
                    return Some((cut.from_depth, reason(LOST_RATE)));
                }
            }
        }

        let has_fallen = (self.rest_ns).is_none_or(|rest_ns| latency_ns * SLACK < rest_ns);
        let unloaded = if self.is_capped { UNLOADED } else { QUEUEING };
        let is_unloaded = latency_ns < unloaded * lone_ns && has_fallen;
        let has_gained = step.is_some_and(|step| {
            step.from_depth < depth && is_worthwhile(lone_ns, &step.before, load)
        });
        let grows =
            (is_unloaded || has_gained) && wants_more(load, depth) && depth < terms.most_depth;
        let may_cut = is_clear && depth > 1 && !self.is_excused && self.doubtful.is_none();
        if !(grows || is_high && may_cut) {
            self.need = None;
            self.quiet_slices = self.quiet_slices.saturating_add(1);
            if !self.is_moving() && !is_high {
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
        self.leave(depth, load);
        if !grows {
            // A first cut is modest, since the device may only have become slower.
            let less = self.shallower(load, lone_ns, terms, if step.is_some() { 4.0 } else { 2.0 });
            return Some((less.min(depth - 1), reason(PAST_KNEE)));
        }
        let factor = if latency_ns < UNLOADED * lone_ns {
            4
        } else {
            2
        };
        let deeper = (depth * factor).min(terms.most_depth);
        Some((deeper, reason("so the device can take more")))
    }
}

/// A slice of `policy`, after one in which `load` was seen.
fn slice(policy: Policy, load: &Load, settles: bool, (turns, least_ns): (f64, u64)) -> Slice {
    let length_ns = (turns * load.latency_ns()).max(12.0 * load.per_io(load.active_ns));
    let length_ns = (length_ns as u64).clamp(least_ns, 250 * MS);
    Slice::new(policy, length_ns, settles.then_some(load))
}

fn reason(load: &Load, lone_ns: f64, conclusion: &str) -> String {
    let [latency, lone] = [load.queue_latency_ns(), lone_ns].map(units::time);
    let in_flight = load.in_flight();
    format!("an I/O takes {latency} with {in_flight:.0} in flight and {lone} alone, {conclusion}")
}

/// Whether the consumer waits although `depth` is used.
fn wants_more(load: &Load, depth: u32) -> bool {
    load.wait_share() > Some(0.1) && load.in_flight() > 0.6 * f64::from(depth)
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
