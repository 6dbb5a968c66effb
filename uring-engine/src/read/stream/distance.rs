//! How far a stream looks ahead: the ramps.

use ringtune_model::{Key, Policy, Ramp};

/// A fixed ramp stops looking ahead after this many times its distance of hits in a row.
const FIXED_PATIENCE: u32 = 16;

/// The look-ahead distance and the combine distance, in blocks, with the limits on both.
#[derive(Clone, Copy, Debug)]
pub(super) struct Distance {
    /// How many blocks may be pinned or pending.
    pub(super) ahead: u32,
    /// How large a read must be to start while others are pinned.
    pub(super) combine: u32,
    pub(super) policy: Policy,
    pin_limit: u32,
    /// The hits that are still to pass before the distances decay.
    hold_off: u32,
    /// The hits since the latest miss, under a fixed ramp.
    streak: u32,
}

impl Distance {
    /// `share` is the most blocks that the stream may pin. `full` starts at one full-size read.
    pub(super) fn new(policy: &Policy, share: u32, full: bool) -> Self {
        let start = if full { policy.combine } else { 1 };
        let mut distance = Self {
            ahead: start,
            combine: start,
            policy: *policy,
            pin_limit: 0,
            hold_off: 0,
            streak: 0,
        };
        distance.set_limits(policy, share);
        distance
    }

    pub(super) fn set_limits(&mut self, policy: &Policy, share: u32) {
        // Under on-wait the distance records the waits that the last policy caused, and nothing
        // lowers it while reads go on. A policy that waits differently must find its own.
        let restart = self.policy.differences(policy).iter().any(|key| {
            matches!(
                key,
                Key::Ramp | Key::AsyncBlocks | Key::AsyncDepth | Key::AsyncShare
            )
        });
        if restart && policy.ramp == Ramp::OnWait {
            self.ahead = 1;
        }
        self.policy = *policy;
        self.pin_limit = ((policy.depth + 1) * policy.combine).min(share).max(1);
        self.clamp();
    }

    fn clamp(&mut self) {
        let most_combined = self.policy.combine.min(self.pin_limit);
        self.ahead = match self.policy.ramp {
            Ramp::Fixed => self.pin_limit,
            _ => self.ahead.min(self.pin_limit),
        };
        self.combine = match self.policy.ramp {
            Ramp::OnWait => self.combine.min(most_combined),
            _ => most_combined,
        };
    }

    /// Whether to ask for another block.
    #[inline]
    pub(super) fn wants_more(&self, pinned: u32, pending: u32) -> bool {
        pinned + pending < self.ahead
            || (pinned == 0 && pending < self.combine && self.policy.ramp == Ramp::OnWait)
    }

    /// Whether nothing suggests that the next block needs a read.
    #[inline]
    pub(super) fn at_rest(&self) -> bool {
        self.ahead == 1 && (self.combine == 1 || self.policy.ramp != Ramp::OnWait)
    }

    /// The consumer has reached a read.
    #[inline]
    pub(super) fn on_io(&mut self, waited: bool) {
        if waited || self.policy.ramp != Ramp::OnWait {
            self.ahead *= 2;
        }
        self.combine *= 2;
        self.hold_off = self.pin_limit;
        self.clamp();
    }

    /// Look-ahead has found a block in the pool.
    #[inline]
    pub(super) fn on_hit(&mut self, ios_in_flight: u32) {
        let lower = |distance: u32| (distance - 1).max(1);
        match self.policy.ramp {
            Ramp::OnIo => self.ahead = lower(self.ahead),
            Ramp::OnWait if ios_in_flight > 0 => {}
            Ramp::OnWait if self.hold_off > 0 => self.hold_off -= 1,
            Ramp::OnWait => (self.ahead, self.combine) = (lower(self.ahead), lower(self.combine)),
            _ if self.streak < FIXED_PATIENCE * self.pin_limit => self.streak += 1,
            _ => self.ahead = 1,
        }
    }

    /// Look-ahead has not found a block in the pool.
    #[inline]
    pub(super) fn on_miss(&mut self) {
        if std::mem::take(&mut self.streak) > 0 {
            self.clamp();
        }
    }

    /// The pool has no more than `pins` to spare for this stream.
    pub(super) fn cut(&mut self, pins: u32) {
        self.ahead = self.ahead.min(pins).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(ramp: Ramp) -> Distance {
        let mut policy = Policy::PG19;
        policy.ramp = ramp;
        Distance::new(&policy, u32::MAX, false)
    }

    #[test]
    fn on_io_doubles_at_every_read_up_to_the_pin_limit_and_loses_one_per_hit() {
        let mut distance = start(Ramp::OnIo);
        let steps = [(); 10].map(|()| {
            distance.on_io(false);
            distance.ahead
        });
        assert_eq!(steps, [2, 4, 8, 16, 32, 64, 128, 256, 272, 272]);
        distance.on_hit(3);
        assert_eq!(distance.ahead, 271);
    }

    #[test]
    fn on_wait_grows_reads_always_but_look_ahead_only_after_a_wait() {
        let mut distance = start(Ramp::OnWait);
        (0..10).for_each(|_| distance.on_io(false));
        assert_eq!((distance.ahead, distance.combine), (1, 16));
        assert!(distance.wants_more(0, 15) && !distance.wants_more(1, 0));
        distance.on_io(true);
        assert_eq!(distance.ahead, 2);
    }

    #[test]
    fn on_wait_decays_only_after_the_hold_off_and_with_nothing_in_flight() {
        let mut distance = start(Ramp::OnWait);
        (0..3).for_each(|_| distance.on_io(true));
        (0..1000).for_each(|_| distance.on_hit(1));
        (0..272).for_each(|_| distance.on_hit(0));
        assert_eq!((distance.ahead, distance.combine), (8, 8));
        (0..7).for_each(|_| distance.on_hit(0));
        assert!(distance.at_rest());
    }

    #[test]
    fn fixed_stands_at_the_lesser_of_the_pin_limit_and_the_share() {
        let mut distance = start(Ramp::Fixed);
        distance.on_hit(0);
        assert_eq!(distance.ahead, 272);
        distance.set_limits(&{ distance.policy }, 10);
        assert_eq!((distance.ahead, distance.combine), (10, 10));
    }

    #[test]
    fn fixed_rests_after_a_long_run_of_hits_until_the_first_miss() {
        let mut distance = start(Ramp::Fixed);
        (0..=16 * 272).for_each(|_| distance.on_hit(0));
        assert!(distance.at_rest());
        distance.on_miss();
        assert_eq!(distance.ahead, 272);
    }

    #[test]
    fn a_full_start_is_one_full_read() {
        let distance = Distance::new(&Policy::PG19, u32::MAX, true);
        assert_eq!((distance.ahead, distance.combine), (16, 16));
    }
}
