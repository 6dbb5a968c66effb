//! Runs policies in turn, each for a slice, and leaves the transitions out.

use ringtune_model::{Observation, Policy};

use super::{MS, load::Load};

const SHORTEST_SETTLING_NS: u64 = MS;
/// What a slice of a pair must span: turns of the queue, and I/Os.
const TURNS: f64 = 5.0;
const FEWEST_IOS: f64 = 24.0;
/// No wait is longer, however slow the device.
const LONGEST_NS: u64 = 250 * MS;
/// A slice that has not had its share of work after this long is given up.
const STALE_NS: u64 = 2000 * MS;

/// One policy's turn: first the I/Os of the policy before it drain, then it is measured.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    pub(super) policy: Policy,
    settling_ns: u64,
    settling_ios: u64,
    length_ns: u64,
    /// It may end after this long, once its queue has had its turns.
    shortest_ns: u64,
    /// The time that it has taken, with the settling.
    pub(super) spent_ns: u64,
    /// The same with everything else that happened.
    pub(super) whole: Load,
    pub(super) load: Load,
}

impl Slice {
    /// Lasts at least `length_ns`, and follows a policy under which `before` was seen.
    pub(super) fn new(policy: Policy, length_ns: u64, before: Option<&Load>) -> Self {
        let settling = |load: &Load| {
            ((1.5 * load.latency_ns()) as u64).clamp(SHORTEST_SETTLING_NS, LONGEST_NS)
        };
        Self {
            policy,
            settling_ns: before.map_or(0, settling),
            settling_ios: 0,
            length_ns,
            shortest_ns: length_ns,
            spent_ns: 0,
            whole: Load::default(),
            load: Load::default(),
        }
    }

    /// Settles until `ios` have been started, however long the earlier ones take to drain.
    pub(super) fn after(self, ios: u64) -> Self {
        Self {
            settling_ios: ios,
            ..self
        }
    }

    pub(super) fn is_settling(&self) -> bool {
        self.settling_ns > 0 || self.settling_ios > 0
    }

    pub(super) fn patience_ns(&self) -> u64 {
        match self.is_settling() {
            true => self.settling_ns,
            false => (self.length_ns.saturating_sub(self.load.active_ns)).min(self.shortest_ns),
        }
        .max(MS)
    }

    pub(super) fn see(&mut self, seen: &Observation) {
        self.spent_ns = self.spent_ns.saturating_add(seen.elapsed_ns);
        self.whole.add(seen);
        match self.is_settling() {
            true => {
                self.settling_ns = self.settling_ns.saturating_sub(seen.elapsed_ns);
                self.settling_ios = self.settling_ios.saturating_sub(seen.ios);
            }
            false => self.load.add(seen),
        }
    }

    /// It may fall short by a little, as when streams come and go, rather than wait again.
    pub(super) fn is_done(&self) -> bool {
        let has_turned = self.load.ios as f64 >= (TURNS * self.load.in_flight()).max(FEWEST_IOS);
        let length_ns = match has_turned {
            true => self.shortest_ns,
            false => self.length_ns,
        };
        self.load.active_ns >= length_ns / 4 * 3
    }

    pub(super) fn is_stale(&self) -> bool {
        self.spent_ns > STALE_NS.max(self.length_ns.saturating_mul(4))
    }
}

/// What a pair is run for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    /// To learn which policy is faster.
    Trial,
    /// To learn by how much.
    Gain {
        /// The time in which what the kernel has read ahead is used up.
        settling_ns: u64,
        /// A short queue turns sooner than a long one, so its slice need only last this long.
        shortest_ns: u64,
    },
}

/// A slice of the incumbent and one of the challenger.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    pub(super) incumbent: Policy,
    pub(super) challenger: Policy,
    pub(super) purpose: Purpose,
    pub(super) running: Slice,
    first: Option<Slice>,
}

impl Purpose {
    fn slice(self, policy: Policy, length_ns: u64, before: Option<&Load>) -> Slice {
        let mut slice = Slice::new(policy, length_ns, before);
        if let Self::Gain {
            settling_ns,
            shortest_ns,
        } = self
        {
            slice.shortest_ns = shortest_ns;
            if before.is_some() {
                slice.settling_ns = slice.settling_ns.max(settling_ns);
                // Look-ahead that doubles from one read has started this many when it is at its depth.
                slice.settling_ios = 2 * u64::from(policy.depth);
            }
        }
        slice
    }
}

impl Pair {
    /// `rivals` are the incumbent and the challenger. `last` ran until now, and gave `load`.
    pub(super) fn new(
        rivals: [Policy; 2],
        purpose: Purpose,
        challenger_first: bool,
        length_ns: u64,
        last: &Policy,
        load: &Load,
    ) -> Self {
        let [incumbent, challenger] = rivals;
        let first = rivals[usize::from(challenger_first)];
        Self {
            incumbent,
            challenger,
            purpose,
            running: purpose.slice(first, length_ns, (first != *last).then_some(load)),
            first: None,
        }
    }

    /// Long enough for several turns of the queue, and for some dozens of I/Os.
    pub(super) fn slice_ns(shortest_ns: u64, load: &Load) -> u64 {
        let length_ns =
            (TURNS * load.latency_ns()).max(FEWEST_IOS * load.per_io(load.active_ns)) as u64;
        length_ns.min(LONGEST_NS).max(shortest_ns)
    }

    /// Once both slices have run, gives the incumbent's and the challenger's.
    pub(super) fn see(&mut self, seen: &Observation) -> Option<[Slice; 2]> {
        self.running.see(seen);
        if !self.running.is_done() {
            return None;
        }
        let done = self.running;
        let is_incumbent = done.policy == self.incumbent;
        if let Some(first) = self.first {
            return Some(if is_incumbent {
                [done, first]
            } else {
                [first, done]
            });
        }
        let next = if is_incumbent {
            self.challenger
        } else {
            self.incumbent
        };
        (self.first, self.running) = (
            Some(done),
            self.purpose.slice(next, done.length_ns, Some(&done.load)),
        );
        None
    }
}
