//! The knee of each of the host's devices, for all that is tuned on it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ringtune_model::curve::Curve;

use super::knee::{Counters, Knee, Load, Room};
use crate::collect::Collector;
use crate::os::thread::lock;

/// A frame has the curves of the devices that were busy within this time.
const SHOWN: Duration = Duration::from_secs(60);

pub struct Knees {
    collector: Collector,
    started: Instant,
    /// By the device's name, with the time at which it was last busy.
    devices: Mutex<BTreeMap<String, (Knee, Option<Instant>)>>,
    /// The curves of devices that the probes have not seen yet.
    saved: Mutex<Vec<Curve>>,
}

impl Knees {
    /// Without probes nothing could correct a `saved` curve, so then none is used.
    pub fn new(collector: &Collector, mut saved: Vec<Curve>) -> Self {
        saved.retain(|_| collector.probes().is_some());
        Self {
            collector: collector.clone(),
            started: Instant::now(),
            devices: Mutex::default(),
            saved: Mutex::new(saved),
        }
    }

    /// Reads the probes. Gives each device whose slice has ended, with its load unless it was idle.
    pub fn look(&self) -> BTreeMap<String, Option<Load>> {
        let rows = (self.collector.probes()).and_then(|probes| probes.devices().ok());
        let (now, mut devices) = (Instant::now(), lock(&self.devices));
        let at_ns = (now - self.started).as_nanos() as u64;
        let mut ended = BTreeMap::new();
        for row in rows.unwrap_or_default() {
            let (knee, busy) = devices.entry(row.device.clone()).or_insert_with(|| {
                let mut saved = lock(&self.saved);
                let own = saved.extract_if(.., |curve| curve.device == row.device);
                (Knee::new(own.collect()), None)
            });
            if knee.see(Counters::of(&row, at_ns)) {
                *busy = knee.load().map(|_| now).or(*busy);
                ended.insert(row.device, knee.load());
            }
        }
        ended
    }

    /// Whether the probes have seen any I/O of `device`.
    pub fn sees(&self, device: &str) -> bool {
        lock(&self.devices).contains_key(device)
    }

    /// The room on `device` for requests of about this size.
    pub fn room(&self, device: &str, request_bytes: u64) -> Room {
        let devices = lock(&self.devices);
        (devices.get(device)).map_or(Room::Unknown, |(knee, _)| knee.room(request_bytes))
    }

    /// The curves of the devices that have been busy lately.
    pub fn recent_curves(&self) -> Vec<Curve> {
        self.curves_within(SHOWN)
    }

    /// The curves of the devices that have been busy within `age`.
    pub fn curves_within(&self, age: Duration) -> Vec<Curve> {
        let devices = lock(&self.devices);
        (devices.iter())
            .filter(|(_, (_, busy))| busy.is_some_and(|busy| busy.elapsed() <= age))
            .flat_map(|(name, (knee, _))| knee.curves(name))
            .collect()
    }
}
