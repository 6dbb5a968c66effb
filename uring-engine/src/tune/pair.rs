//! Runs policies in turn, each for a slice, and leaves the transitions out.

use ringtune_model::{Observation, Policy};

use super::{MS, load::Load};

const SHORTEST_SETTLING_NS: u64 = MS;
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
    /// The time that it has taken, with the settling.
    pub(super) spent_ns: u64,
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
            spent_ns: 0,
            load: Load::default(),
        }
    }

    /// Settles until `ios` have been started, however long the earlier ones take to drain.
    pub(super) fn after_ios(policy: Policy, length_ns: u64, ios: u64) -> Self {
        Self {
            settling_ios: ios,
            ..Self::new(policy, length_ns, None)
        }
    }

    pub(super) fn is_settling(&self) -> bool {
        self.settling_ns > 0 || self.settling_ios > 0
    }

    pub(super) fn patience_ns(&self) -> u64 {
        match self.is_settling() {
            true => self.settling_ns,
            false => self.length_ns.saturating_sub(self.load.active_ns),
        }
        .max(MS)
    }

    pub(super) fn see(&mut self, seen: &Observation) {
        self.spent_ns = self.spent_ns.saturating_add(seen.elapsed_ns);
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
        self.load.active_ns >= self.length_ns / 4 * 3
    }

    pub(super) fn is_stale(&self) -> bool {
        self.spent_ns > STALE_NS.max(self.length_ns.saturating_mul(4))
    }
}

/// A slice of the incumbent and one of the challenger.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    pub(super) incumbent: Policy,
    pub(super) challenger: Policy,
    pub(super) running: Slice,
    first: Option<Slice>,
}

impl Pair {
    /// `rivals` are the incumbent and the challenger. `last` ran until now, and gave `load`.
    pub(super) fn new(
        rivals: [Policy; 2],
        challenger_first: bool,
        shortest_ns: u64,
        last: &Policy,
        load: &Load,
    ) -> Self {
        let [incumbent, challenger] = rivals;
        let first = if challenger_first {
            challenger
        } else {
            incumbent
        };
        // Long enough for several turns of the queue, and for some dozens of I/Os.
        let length_ns = (5.0 * load.latency_ns()).max(24.0 * load.per_io(load.active_ns)) as u64;
        let length_ns = length_ns.min(LONGEST_NS).max(shortest_ns);
        let running = Slice::new(first, length_ns, (first != *last).then_some(load));
        Self {
            incumbent,
            challenger,
            running,
            first: None,
        }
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
            Slice::new(next, done.length_ns, Some(&done.load)),
        );
        None
    }
}
