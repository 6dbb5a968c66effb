//! Turns the counters of a control, and the host's, into observations.

use std::time::{Duration, Instant};

use ringtune_model::stream::Stats;
use ringtune_model::{Direction, Observation};

use super::host::{self, Accounting, Schedule};
use crate::Control;

/// Demand and free cores are measured over this long, since the scheduler counts in ticks.
const SCHEDULE_WINDOW: Duration = Duration::from_millis(100);

/// The totals at one moment.
#[derive(Clone)]
struct Reading {
    at: Instant,
    stats: Stats,
    cpu_ns: u64,
    device_bytes: Option<u64>,
}

/// Measures one direction of the engines on a [`Control`], slice by slice.
pub struct Sensor {
    control: Control,
    direction: Direction,
    accounting: Accounting,
    last: Reading,
    /// The start of the present window of the schedule.
    window: (Reading, Schedule),
    demand: Option<f64>,
    /// The cores that other programs keep busy.
    taken_cores: f64,
}

impl Sensor {
    /// The first slice starts now.
    pub fn new(control: &Control, direction: Direction) -> Self {
        let accounting = Accounting::open();
        let last = Reading::now(control, direction, &accounting);
        let window = (last.clone(), Schedule::read(&control.threads(direction)));
        Self {
            control: control.clone(),
            direction,
            accounting,
            last,
            window,
            demand: None,
            taken_cores: 0.0,
        }
    }

    /// What has happened since the last call.
    pub fn observe(&mut self) -> Observation {
        let now = Reading::now(&self.control, self.direction, &self.accounting);
        if now.at - self.window.0.at >= SCHEDULE_WINDOW {
            self.read_schedule(&now);
        }
        let stats = now.stats.since(&self.last.stats);
        let counters = &stats.counters;
        let mut seen = Observation::default();
        seen.elapsed_ns = (now.at - self.last.at).as_nanos() as u64;
        seen.active_ns = counters.open_ns.min(seen.elapsed_ns);
        seen.consumers = (counters.open_ns as f64 / seen.active_ns.max(1) as f64)
            .round()
            .max(1.0) as u32;
        (seen.bytes, seen.ios, seen.io_blocks) = (counters.bytes, counters.ios, counters.io_blocks);
        (seen.direct_ios, seen.async_ios) = (counters.direct_ios, counters.handed_over);
        (seen.full_ios, seen.in_flight_sum) = (counters.full_ios, counters.in_flight_sum);
        (seen.wait_ns, seen.submit_ns) = (Some(counters.wait_ns), Some(counters.submit_ns));
        (seen.waits, seen.demand) = (counters.waits, self.demand);
        seen.can_balance = self.direction == Direction::Read;
        seen.host_ns = Some(host::monotonic_ns());
        seen.cpu_ns = Some(now.cpu_ns.saturating_sub(self.last.cpu_ns));
        // A quantile is the floor of its bucket, and a bound needs the ceiling.
        seen.p99_ns = stats
            .latency_ns
            .quantile(0.99)
            .map(|floor| floor + floor / 4);
        seen.spare_cores = Some(
            (f64::from(self.window.1.cores) - f64::from(seen.consumers) - self.taken_cores)
                .max(0.0),
        );
        seen.device_bytes = now
            .device_bytes
            .zip(self.last.device_bytes)
            .map(|(now, last)| now.saturating_sub(last));
        self.last = now;
        seen
    }

    fn read_schedule(&mut self, now: &Reading) {
        let schedule = Schedule::read(&self.control.threads(self.direction));
        let (then, earlier) = &self.window;
        let counters = now.stats.counters.since(&then.stats.counters);
        let wanted_ns = schedule
            .runnable_since(earlier)
            .map(|each| each * counters.engines as f64 + counters.wait_ns as f64);
        self.demand = wanted_ns
            .filter(|_| counters.open_ns > 0)
            .map(|wanted| (wanted / counters.open_ns as f64).min(1.0))
            .or(self.demand);
        if let Some((busy, before)) = schedule.busy_ns.zip(earlier.busy_ns) {
            let others_ns = busy
                .saturating_sub(before)
                .saturating_sub(now.cpu_ns.saturating_sub(then.cpu_ns));
            self.taken_cores = self
                .taken_cores
                .midpoint(others_ns as f64 / (now.at - then.at).as_nanos() as f64);
        }
        self.window = (now.clone(), schedule);
    }
}

impl Reading {
    fn now(control: &Control, direction: Direction, accounting: &Accounting) -> Self {
        let device_bytes = (direction == Direction::Read)
            .then(|| accounting.device_bytes())
            .flatten();
        Self {
            cpu_ns: host::cpu_ns(),
            device_bytes,
            stats: control.stats(direction),
            at: Instant::now(),
        }
    }
}
