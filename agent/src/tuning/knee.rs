//! Learns a device's curves from the block probes' figures. It does no I/O and reads no clock.

use std::collections::BTreeMap;

use ringtune_model::Policy;
use ringtune_model::curve::{Curve, Point};
use ringtune_model::kernel::Device;

/// Requests up to each of these sizes have a curve of their own, and so do larger ones.
const SIZES: [u64; 2] = [32 << 10, 256 << 10];
const FEWEST_REQUESTS: u64 = 8;
const LONGEST_SLICE_NS: u64 = 1_000_000_000;
/// Depths, or rates, within this factor are those of a steady load.
const STEADY: f64 = 1.6;
/// A point that a newer one contradicts by this factor is out of date.
const CONTRADICTION: f64 = 1.2;
/// A shallower point may pass a newer one's rate by this much. With more, one burst would make a
/// flat curve seem to rise.
const EXCESS: f64 = 1.08;
/// A point is forgotten after the device has been loaded for this long at other depths.
const POINT_LIFE_NS: u64 = 30_000_000_000;
/// One that had a queue and yet fell short of the rate holds the knee up. A busy host can cause that
/// for a moment, so it is soon measured again.
const DOUBTFUL_LIFE_NS: u64 = 2_000_000_000;
/// A device is kept this far past its knee, so that a cap that rises shows as more rate.
const HEADROOM: f64 = 1.5;
/// While no knee is known, this much more depth is tried for some slices. Then as much less is, if
/// the curve has no point there, and then there is a rest.
const TRIAL: f64 = 3.0;
const TRIAL_SLICES: u32 = 4;
const TRIAL_PERIOD: u32 = 40;

/// A device's counters, or their growth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    at_ns: u64,
    requests: u64,
    bytes: u64,
    written_bytes: u64,
    latency_ns: u64,
    issued: u64,
    depth_sum: u64,
}

impl Counters {
    pub fn of(device: &Device, at_ns: u64) -> Self {
        Self {
            at_ns,
            requests: device.requests,
            bytes: device.bytes,
            written_bytes: device.written_bytes,
            latency_ns: device.shapes.latency_ns.sum(),
            issued: device.shapes.depth.count(),
            depth_sum: device.shapes.depth.sum(),
        }
    }

    fn since(&self, earlier: &Self) -> Option<Self> {
        Some(Self {
            at_ns: self.at_ns.checked_sub(earlier.at_ns)?,
            requests: self.requests.checked_sub(earlier.requests)?,
            bytes: self.bytes.checked_sub(earlier.bytes)?,
            written_bytes: self.written_bytes.checked_sub(earlier.written_bytes)?,
            latency_ns: self.latency_ns.checked_sub(earlier.latency_ns)?,
            issued: self.issued.checked_sub(earlier.issued)?,
            depth_sum: self.depth_sum.checked_sub(earlier.depth_sum)?,
        })
    }
}

/// What a device did in its latest slice.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The mean depth that a request met, itself included. Idle time does not lower it.
    pub depth: f64,
    pub request_bytes: u64,
    /// Whether it was busy throughout, and as in the slice before.
    pub is_steady: bool,
    point: Point,
}

#[cfg(test)]
impl Load {
    pub fn steady(depth: f64) -> Self {
        Self {
            depth,
            request_bytes: 8192,
            is_steady: true,
            point: Point { depth, rate: 1.0 },
        }
    }
}

/// How deep all that is tuned on a device may make it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Room {
    /// A little past the knee.
    Known(f64),
    /// For a moment, to find the knee.
    Trial(f64),
    Unknown,
}

impl Room {
    /// All of a known room, as one reader's depth.
    pub fn known(self) -> Option<u32> {
        match self {
            Self::Known(depth) => Some((depth.round() as u32).clamp(1, Policy::MAX_DEPTH)),
            _ => None,
        }
    }
}

/// One device's curves, and the slice that is being measured.
#[derive(Default)]
pub struct Knee {
    last: Option<Counters>,
    load: Option<Load>,
    learners: [Learner; SIZES.len() + 1],
}

#[derive(Default)]
struct Learner {
    curve: Curve,
    /// The time under load so far, and its value when each rung was last measured.
    loaded_ns: u64,
    measured_ns: BTreeMap<i32, u64>,
    /// The depth from which a trial goes deeper, and the slices since that last moved.
    trial: (f64, u32),
}

fn class(request_bytes: u64) -> usize {
    SIZES.partition_point(|&size| size < request_bytes)
}

/// The word for the curve that requests of this size belong to.
pub fn size_name(request_bytes: u64) -> &'static str {
    ["small", "medium", "large"][class(request_bytes)]
}

/// A curve has one point for each half of a doubling.
fn rung(point: &Point) -> i32 {
    (2.0 * point.depth.log2()).round() as i32
}

fn is_near(a: f64, b: f64) -> bool {
    a < b * STEADY && b < a * STEADY
}

impl Knee {
    /// Starts from saved curves.
    pub fn new(saved: Vec<Curve>) -> Self {
        let mut knee = Self::default();
        for curve in saved {
            let learner = &mut knee.learners[class(curve.request_bytes)];
            learner.curve = curve;
        }
        knee
    }

    /// Takes in the device's counters. Returns whether they have ended a slice.
    pub fn see(&mut self, now: Counters) -> bool {
        let Some(slice) = self.last.and_then(|last| now.since(&last)) else {
            self.last = Some(now);
            return false;
        };
        let latency_ns = slice.latency_ns / slice.requests.max(1);
        let is_enough = slice.requests >= FEWEST_REQUESTS && slice.at_ns >= 2 * latency_ns;
        let is_idle = slice.requests == 0 && slice.issued == 0;
        if !is_enough && !is_idle && slice.at_ns < LONGEST_SLICE_NS {
            return false;
        }
        self.last = Some(now);
        let before = self.load.take();
        if is_enough && latency_ns > 0 {
            self.load = Some(self.learn(&slice, before));
        }
        true
    }

    fn learn(&mut self, slice: &Counters, before: Option<Load>) -> Load {
        let depth = slice.depth_sum as f64 / slice.issued.max(1) as f64;
        let request_bytes = slice.bytes / slice.requests;
        let point = Point {
            depth: slice.latency_ns as f64 / slice.at_ns as f64,
            rate: slice.requests as f64 * 1e9 / slice.at_ns as f64,
        };
        let is_like = |before: Load| {
            is_near(before.point.depth, point.depth) && is_near(before.point.rate, point.rate)
        };
        let is_steady = point.depth * STEADY > depth.max(1.0) && before.is_some_and(is_like);
        let learner = &mut self.learners[class(request_bytes)];
        // Writes may end in the device's cache, and say little of reads.
        if slice.written_bytes <= slice.bytes / 4 {
            learner.curve.request_bytes = request_bytes;
            if depth >= Point::LONE {
                learner.loaded_ns += slice.at_ns;
            }
            if depth < Point::LONE && point.depth < Point::LONE {
                let rate = point.rate / point.depth;
                learner.record(Point { depth: 1.0, rate }, is_steady);
            } else if is_steady && point.depth >= Point::LONE {
                learner.record(point, true);
            }
        }
        learner.count_trial_slice();
        Load {
            depth,
            request_bytes,
            is_steady,
            point,
        }
    }

    /// Absent while the device is idle.
    pub fn load(&self) -> Option<Load> {
        self.load
    }

    /// The room for requests of about this size.
    pub fn room(&self, request_bytes: u64) -> Room {
        let learner @ Learner { curve, .. } = &self.learners[class(request_bytes)];
        let is_loaded = |load: Load| class(load.request_bytes) == class(request_bytes);
        let is_ample = |point: &Point| {
            point.depth >= Point::LONE && Some(point.rate * CONTRADICTION) >= curve.highest_rate()
        };
        match curve.knee() {
            // No depth has been too little yet, so the knee may lie lower.
            Some(_) if is_ample(&curve.points[0]) => Room::Known(curve.points[0].depth / 2.0),
            Some(knee) => Room::Known(knee * HEADROOM),
            None if self.load.is_some_and(is_loaded) => learner.trial(),
            None => Room::Unknown,
        }
    }

    /// The curves that have a point, as those of `device`.
    pub fn curves(&self, device: &str) -> Vec<Curve> {
        let curve = |(place, learner): (usize, &Learner)| Curve {
            device: device.into(),
            depth: (self.load)
                .filter(|load| class(load.request_bytes) == place)
                .map(|load| load.depth),
            ..learner.curve.clone()
        };
        let curves = self.learners.iter().enumerate().map(curve);
        curves.filter(|curve| !curve.points.is_empty()).collect()
    }
}

impl Learner {
    /// Adds a point, and mends those that it contradicts: more depth gives no less rate and no less
    /// latency. `is_sustained` tells that the device really kept up the point's rate.
    fn record(&mut self, mut new: Point, is_sustained: bool) {
        let (points, place) = (&mut self.curve.points, rung(&new));
        if let Some(old) = points
            .iter()
            .find(|old| rung(old) == place && is_near(old.rate, new.rate))
        {
            let latency_ns = old.latency_ns().midpoint(new.latency_ns());
            new.depth = old.depth.midpoint(new.depth);
            new.rate = new.depth / latency_ns * 1e9;
        }
        self.measured_ns.insert(place, self.loaded_ns);
        let least_ns = points
            .iter()
            .map(Point::latency_ns)
            .fold(f64::MAX, f64::min);
        points.retain(|old| {
            let is_doubtful = old.depth < new.depth
                && old.rate * EXCESS < new.rate
                && old.latency_ns() > least_ns * STEADY;
            let life_ns = if is_doubtful {
                DOUBTFUL_LIFE_NS
            } else {
                POINT_LIFE_NS
            };
            let age_ns = self.loaded_ns - self.measured_ns.get(&rung(old)).unwrap_or(&0);
            let is_outrun =
                is_sustained && old.depth > new.depth && old.rate * CONTRADICTION < new.rate;
            let is_too_slow =
                old.depth < new.depth && old.latency_ns() > new.latency_ns() * CONTRADICTION;
            rung(old) != place && !is_too_slow && age_ns < life_ns && !is_outrun
        });
        let shallower = points.partition_point(|old| old.depth < new.depth);
        for old in &mut points[..shallower] {
            if old.rate > new.rate * EXCESS {
                old.rate = new.rate;
            }
        }
        points.insert(shallower, new);
    }

    fn trial(&self) -> Room {
        let (full, slices) = self.trial;
        let less = full / TRIAL;
        let is_measured = || {
            self.curve
                .points
                .iter()
                .any(|point| is_near(point.depth, less))
        };
        match slices % TRIAL_PERIOD / TRIAL_SLICES {
            0 if full >= Point::LONE => Room::Trial(full * TRIAL),
            // The device's own queue may be full already, so that more depth never reaches it.
            1 if less >= Point::LONE && !is_measured() => Room::Trial(less),
            _ => Room::Unknown,
        }
    }

    fn count_trial_slice(&mut self) {
        let full = self.curve.least_full_depth().unwrap_or(0.0);
        let (from, slices) = self.trial;
        self.trial = match is_near(from, full) {
            true => (from, slices.wrapping_add(1)),
            false => (full, 0),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE_NS: u64 = 50_000_000;

    /// A device under one reader, which takes the room that it is given, and else a depth of its own.
    #[derive(Default)]
    struct Model {
        knee: Knee,
        own_depth: Option<f64>,
        counters: Counters,
        noise: Option<fastrand::Rng>,
    }

    impl Model {
        /// The median depth and the mean rate over `slices`, where `rate` gives that of a depth.
        fn run(&mut self, slices: usize, rate: impl Fn(f64) -> f64) -> (f64, f64) {
            let (mut depths, mut sum) = (Vec::new(), 0.0);
            for _ in 0..slices {
                let depth = match self.knee.room(8192) {
                    Room::Known(depth) | Room::Trial(depth) => depth.round().clamp(1.0, 256.0),
                    Room::Unknown => self.own_depth.unwrap_or(32.0),
                };
                let noise = self.noise.get_or_insert(fastrand::Rng::with_seed(7)).f64();
                let requests = rate(depth) * (0.95 + 0.1 * noise) * SLICE_NS as f64 / 1e9;
                let (now, requests) = (&mut self.counters, requests as u64);
                now.at_ns += SLICE_NS;
                now.requests += requests;
                now.issued += requests;
                now.bytes += 8192 * requests;
                now.depth_sum += depth as u64 * requests;
                now.latency_ns += depth as u64 * SLICE_NS;
                self.knee.see(*now);
                depths.push(depth);
                sum += rate(depth);
            }
            depths.sort_by(f64::total_cmp);
            (depths[slices / 2], sum / slices as f64)
        }
    }

    #[test]
    fn the_room_follows_a_cap_and_a_latency_that_move() {
        let mut model = Model::default();
        let phases = [
            (0.001, 3000.0),
            (0.001, 40_000.0),
            (0.001, 3000.0),
            (0.004, 3000.0),
            (0.004, 1000.0),
            (0.0002, 50_000.0),
        ];
        for (latency_s, cap) in phases {
            let device = |depth: f64| (depth / latency_s).min(cap);
            model.run(30, device);
            // Longer than a point lives.
            for slices in [40, 1500] {
                let (depth, rate) = model.run(slices, device);
                assert!(rate > 0.95 * cap, "{latency_s} s, {cap}: {rate}");
                assert!(
                    depth < 2.0 * cap * latency_s,
                    "{latency_s} s, {cap}: {depth}"
                );
            }
        }
    }

    #[test]
    fn a_device_that_gains_slowly_is_not_held_back() {
        let device = |depth: f64| depth / (0.001 + depth / 20_000.0);
        for own in [16.0, 64.0, 128.0, 256.0] {
            let mut model = Model {
                own_depth: Some(own),
                ..Model::default()
            };
            let (_, rate) = model.run(1500, device);
            assert!(rate > 0.93 * device(own), "{own}: {rate}");
        }
    }

    #[test]
    fn a_knee_is_found_under_a_full_queue_and_in_spite_of_a_burst() {
        let points = [(8.0, 3000.0), (180.0, 3500.0)].map(|(depth, rate)| Point { depth, rate });
        for points in [&points[..], &[]] {
            let curve = Curve {
                points: points.into(),
                ..Curve::default()
            };
            let mut model = Model {
                knee: Knee::new(vec![curve]),
                own_depth: Some(256.0),
                ..Model::default()
            };
            let (depth, _) = model.run(100, |depth| (depth * 1000.0).min(3000.0));
            assert!(depth < 10.0, "{points:?}: {depth}");
        }
    }

    #[test]
    fn a_moment_of_slowness_does_not_hold_the_knee_up() {
        let (mut model, device) = (Model::default(), |depth: f64| (depth * 1000.0).min(3000.0));
        model.run(60, device);
        model.run(8, |depth| (depth * 300.0).min(3000.0));
        model.run(60, device);
        let (depth, _) = model.run(40, device);
        assert!(depth < 7.0, "{depth}");
    }

    #[test]
    fn saved_curves_give_the_room_at_once_and_only_for_their_size() {
        let mut model = Model::default();
        model.run(60, |depth| (depth * 1000.0).min(3000.0));
        let again = Knee::new(model.knee.curves("vda"));
        assert!(matches!(again.room(8192), Room::Known(3.0..6.0)));
        assert_eq!(again.room(128 << 10), Room::Unknown);
    }
}
