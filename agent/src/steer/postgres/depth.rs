//! The depth of each scan on one device: its share of the device's room, or a pin.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringtune_model::curve::Point;
use ringtune_model::{Activity, Key, Observation, Policy, Ramp, TunerStatus};

use super::link::Order;
use crate::tuning::{Decider, Load, Room, Setup, Tunable};

pub const BLOCK_BYTES: u64 = 8192;
pub const SLICE: Duration = Duration::from_millis(50);
/// A share that moves by less than this factor is left as it is.
const SLACK: f64 = 1.2;
/// A scan whose hints mostly find their blocks cached gets up to this many times its share.
const MOST_STRETCH: f64 = 4.0;

/// A policy that holds each scan at `depth`. With none it sets no limit, and the extension ramps.
pub fn policy(depth: Option<u32>) -> Policy {
    let mut policy = Policy::INLINE;
    policy.combine = 1;
    (policy.depth, policy.ramp) = match depth {
        Some(depth) => (depth, Ramp::Fixed),
        None => (Policy::MAX_DEPTH, Ramp::OnWait),
    };
    policy
}

/// The scans on one device.
pub struct Scanners {
    pub order: Order,
    /// How many scans at their full depth the device's queue amounts to.
    weight: f64,
    /// What the latest slice has led to.
    seen: Option<Observation>,
}

impl Scanners {
    pub fn new() -> Self {
        Self {
            order: Order::Own,
            weight: 1.0,
            seen: None,
        }
    }

    /// How many scans are really reading.
    pub fn count(&self) -> u32 {
        (self.weight.round() as u32).max(1)
    }

    /// Shares `room` among the scans, of which `awake` have reported.
    ///
    /// Anyone can report, so scans count only as far as the probes saw their I/O.
    pub fn share(&mut self, room: Room, load: Option<Load>, awake: usize) {
        let (Some(load), 1..) = (load, awake) else {
            self.weight = 1.0;
            return self.conclude(room, 0.0, awake);
        };
        let each = match self.order {
            Order::Depth(depth) => f64::from(depth),
            _ => 1.0,
        };
        let least = match room {
            Room::Known(_) if load.is_steady && load.depth >= Point::LONE => 1.0 / MOST_STRETCH,
            Room::Known(_) => self.weight.min(1.0),
            _ => 1.0,
        };
        self.weight = (load.depth / each).clamp(least, awake as f64);
        // Where others keep a long queue anyway, holding back would only starve the scans.
        let is_measured = load.is_steady && self.order != Order::Own;
        let others = load.depth - each * self.weight;
        self.conclude(room, if is_measured { others } else { 0.0 }, awake);
    }

    fn conclude(&mut self, room: Room, others: f64, awake: usize) {
        let share = match room {
            Room::Known(room) => Some(room.max(others) / self.weight),
            Room::Trial(room) if awake > 0 => Some(room / self.weight),
            _ => None,
        };
        let depth = share.map(|share| match self.order {
            Order::Depth(old) if (1.0 / SLACK..SLACK).contains(&(share / f64::from(old))) => old,
            _ => (share.round() as u32).clamp(1, Policy::MAX_DEPTH),
        });
        let seen = self.seen.insert(Observation::default());
        (seen.consumers, seen.probed.most_depth) = (awake as u32, depth);
    }
}

impl Tunable for Scanners {
    fn observe(&mut self, _: Duration) -> Option<Observation> {
        self.seen.take()
    }

    fn apply(&mut self, policy: Policy) {
        self.order = match policy.ramp {
            Ramp::Fixed => Order::Depth(policy.depth),
            _ => Order::Own,
        };
    }

    fn stock(&self) -> Policy {
        policy(Some(1))
    }

    fn return_to_stock(&mut self) {
        self.order = Order::NoHints;
    }
}

/// Takes the depth that each observation allows, unless it is frozen or pinned. Shares move with
/// every query, so it logs no changes.
pub struct Follower {
    depth: Option<u32>,
    is_frozen: bool,
    is_pinned: bool,
    is_observed: bool,
    awake: u32,
}

impl Follower {
    /// Starts from what is known of the device, as for one scan.
    pub fn new(room: Room) -> Self {
        Self {
            depth: room.known(),
            is_frozen: false,
            is_pinned: false,
            is_observed: false,
            awake: 0,
        }
    }

    /// While the scans are only watched, the extension chooses their depth.
    pub fn set_observed(&mut self, is_observed: bool) {
        self.is_observed = is_observed;
    }

    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }
}

impl Decider for Follower {
    fn policy(&self) -> Policy {
        policy(self.depth.filter(|_| !self.is_observed))
    }

    fn patience(&self) -> Duration {
        SLICE
    }

    fn observe(&mut self, seen: &Observation) {
        self.awake = seen.consumers;
        if !self.is_frozen && !self.is_pinned {
            self.depth = seen.probed.most_depth;
        }
    }

    fn freeze(&mut self, is_frozen: bool) {
        self.is_frozen = is_frozen;
    }

    fn pin(&mut self, key: Key, value: &str) -> Result<()> {
        ensure!(!self.is_observed, Setup::OBSERVED);
        ensure!(
            key == Key::Depth,
            "the extension has no {key}; only depth can be pinned"
        );
        let mut pinned = self.policy();
        pinned.set(key, value)?;
        (self.depth, self.is_pinned) = (Some(pinned.depth), true);
        Ok(())
    }

    fn release(&mut self, key: Key) {
        self.is_pinned &= key != Key::Depth;
    }

    fn status(&self) -> TunerStatus {
        let mut status = TunerStatus::new(self.policy());
        status.activity = match self.depth {
            _ if self.is_frozen || self.is_pinned => Activity::Frozen,
            _ if self.awake == 0 => Activity::Idle,
            Some(_) => Activity::Settled,
            None => Activity::Watching,
        };
        let is_held = |key: &Key| *key != Key::Depth || self.is_pinned;
        status.pinned = Key::ALL.iter().copied().filter(is_held).collect();
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuning::{Driver, Mode};

    /// Where the depth settles when `awake` scans report, and `device` gives the queue at a depth.
    fn settled(awake: usize, device: impl Fn(f64) -> f64) -> Order {
        let room = Room::Known(24.0);
        let mut driver = Driver::new(Scanners::new(), Follower::new(room), Mode::Tuning);
        for _ in 0..10 {
            let load = Load::steady(device(driver.tuner().policy().depth.into()));
            driver.thing.share(room, Some(load), awake);
            driver.step();
        }
        driver.thing.order
    }

    #[test]
    fn the_room_is_shared_among_the_scans_that_really_read() {
        assert_eq!(settled(1, |depth| depth), Order::Depth(24));
        assert_eq!(settled(8, |depth| 8.0 * depth), Order::Depth(3));
        assert_eq!(settled(100, |depth| 100.0 * depth), Order::Depth(1));
        assert_eq!(settled(100, |depth| depth), Order::Depth(24));
    }

    #[test]
    fn a_scan_is_not_starved_by_cached_blocks_or_by_a_neighbours_queue() {
        assert_eq!(settled(1, |depth| depth / 2.0), Order::Depth(48));
        assert_eq!(settled(1, |depth| depth + 100.0), Order::Depth(100));
    }
}
