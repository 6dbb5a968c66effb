//! The knee of each of the host's devices, for all that is tuned on it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ringtune_model::curve::Curve;
use ringtune_model::kernel::Flow;

use super::knee::{Counters, Knee, Load, Room};
use super::shares::{Claim, Claimant, Shares};
use crate::collect::Collector;
use crate::os::thread::lock;

/// A frame has the curves of the devices that were busy within this time.
const SHOWN: Duration = Duration::from_secs(60);
/// A process's depth at its device is measured over this long.
const CLAIM_EVERY: Duration = Duration::from_millis(100);

pub struct Knees {
    collector: Collector,
    started: Instant,
    /// By name.
    devices: Mutex<BTreeMap<String, Device>>,
    /// The curves of devices that the probes have not seen yet.
    saved: Mutex<Vec<Curve>>,
}

struct Device {
    knee: Knee,
    shares: Shares,
    /// When it was last busy.
    busy: Option<Instant>,
}

impl Knees {
    pub fn new(collector: &Collector, saved: Vec<Curve>) -> Self {
        Self {
            collector: collector.clone(),
            started: Instant::now(),
            devices: Mutex::default(),
            saved: Mutex::new(saved),
        }
    }

    /// Takes another host's curves for each device of which none is known.
    pub fn import(&self, curves: &[Curve]) {
        let (mut devices, mut saved) = (lock(&self.devices), lock(&self.saved));
        for own in curves.chunk_by(|a, b| a.device == b.device) {
            let name = &own[0].device;
            match devices.get_mut(name) {
                Some(Device { knee, .. }) => {
                    if knee.curves(name).iter().all(|curve| curve.knee().is_none()) {
                        *knee = Knee::new(own.into());
                    }
                }
                None if saved.iter().any(|curve| curve.device == *name) => {}
                None => saved.extend_from_slice(own),
            }
        }
    }

    fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    /// Reads the probes. Gives each device whose slice has ended, with its load unless it was idle.
    pub fn look(&self) -> BTreeMap<String, Option<Load>> {
        let rows = (self.collector.probes()).and_then(|probes| probes.devices().ok());
        let (now_ns, mut devices) = (self.now_ns(), lock(&self.devices));
        let mut ended = BTreeMap::new();
        for row in rows.unwrap_or_default() {
            let Device { knee, shares, busy } =
                devices.entry(row.device.clone()).or_insert_with(|| {
                    let mut saved = lock(&self.saved);
                    let own = saved.extract_if(.., |curve| curve.device == row.device);
                    Device {
                        knee: Knee::new(own.collect()),
                        shares: Shares::default(),
                        busy: None,
                    }
                });
            if knee.see(Counters::of(&row, now_ns)) {
                let load = knee.load();
                *busy = load.map(|_| Instant::now()).or(*busy);
                let room = load.and_then(|load| knee.room(load.request_bytes).known());
                shares.divide(room.map(f64::from), now_ns);
                ended.insert(row.device, load);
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
        (devices.get(device)).map_or(Room::Unknown, |device| device.knee.room(request_bytes))
    }

    /// Notes a use of `device`. Gives each reader's share, if the device has to be shared.
    pub fn claim(&self, device: &str, claimant: Claimant, claim: Claim) -> Option<f64> {
        let mut devices = lock(&self.devices);
        let shares = &mut devices.get_mut(device)?.shares;
        shares.claim(claimant, claim, self.now_ns());
        shares.each()
    }

    /// The part of a device's depth that is embedders'.
    pub fn depth_of_streams(&self, device: &str) -> f64 {
        let devices = lock(&self.devices);
        (devices.get(device)).map_or(0.0, |device| device.shares.depth_of_streams())
    }

    /// The curves of the devices that have been busy lately.
    pub fn recent_curves(&self) -> Vec<Curve> {
        self.curves_within(SHOWN)
    }

    /// The curves of the devices that have been busy within `age`, by device.
    pub fn curves_within(&self, age: Duration) -> Vec<Curve> {
        let devices = lock(&self.devices);
        (devices.iter())
            .filter(|(_, device)| device.busy.is_some_and(|busy| busy.elapsed() <= age))
            .flat_map(|(name, device)| device.knee.curves(name))
            .collect()
    }
}

/// One process's streams, as users of the device that they read.
pub struct Streams<'a> {
    knees: &'a Knees,
    pid: u32,
    /// The start of the measurement, and the time that the device has spent on them since.
    since: Instant,
    device_ns: u64,
    most_depth: Option<u32>,
}

impl<'a> Streams<'a> {
    pub fn new(knees: &'a Knees, pid: u32) -> Self {
        Self {
            knees,
            pid,
            since: Instant::now(),
            device_ns: 0,
            most_depth: None,
        }
    }

    /// Takes in the reads since the last call, and gives the depth that each stream may have.
    pub fn most_depth(&mut self, reads: &Flow, readers: u32) -> Option<u32> {
        self.device_ns = self.device_ns.saturating_add(reads.device_latency.total);
        let elapsed = self.since.elapsed();
        if elapsed >= CLAIM_EVERY {
            let depth = std::mem::take(&mut self.device_ns) as f64 / elapsed.as_nanos() as f64;
            let probes = self.knees.collector.probes().filter(|_| depth > 0.0);
            let (claimant, claim) = (Claimant::Streams(self.pid), Claim { depth, readers });
            let share = probes
                .and_then(|probes| probes.disk_of(self.pid))
                .and_then(|device| self.knees.claim(&device, claimant, claim));
            (self.since, self.most_depth) =
                (Instant::now(), share.map(|share| share.round() as u32));
        }
        self.most_depth
    }
}
