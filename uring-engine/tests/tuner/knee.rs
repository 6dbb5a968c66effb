//! Depth stops at the device's knee.

use std::collections::VecDeque;

use uring_engine::Direction;
use uring_engine::tune::{Change, Config, Memory, Observation, Tuner};

use crate::world::{BLOCK, Behaviour, World, slow_disk};

const STEP_NS: u64 = 100_000;
/// How long the disk saves up the turns that nobody takes.
const BURST_S: f64 = 0.01;

/// A disk that serves any number of reads at once, in turns that a cap spaces, for streams that want
/// all it gives.
struct Disk {
    latency_s: f64,
    cap: f64,
    clock_ns: u64,
    last_turn_s: f64,
    streams: Vec<Stream>,
}

struct Stream {
    tuner: Tuner,
    depth: usize,
    due_ns: u64,
    since_ns: u64,
    /// When each read in flight ends.
    ends_s: VecDeque<f64>,
    /// The reads that it has started since its tuner last looked, and the sum of their depths.
    started: (u64, u64),
}

/// Over some time: the share of the cap that was used, and the median latency over the unloaded.
#[derive(Debug)]
struct Outcome {
    of_cap: f64,
    slowdown: f64,
    most_depth: u32,
}

impl Disk {
    fn new(latency_s: f64, cap: f64) -> Self {
        let mut disk = Self {
            latency_s,
            cap,
            clock_ns: 0,
            last_turn_s: 0.0,
            streams: Vec::new(),
        };
        disk.add_stream();
        disk
    }

    fn add_stream(&mut self) {
        let mut config = Config::default();
        config.seed = self.streams.len() as u64;
        let tuner = Tuner::new(config, Memory::default());
        self.streams.push(Stream {
            depth: tuner.policy().depth as usize,
            tuner,
            due_ns: self.clock_ns + 3_000_000,
            since_ns: self.clock_ns,
            ends_s: VecDeque::new(),
            started: (0, 0),
        });
    }

    fn run(&mut self, seconds: f64) -> Outcome {
        let (mut latencies, mut reads, mut most_depth) = (Vec::new(), 0.0, 0);
        for _ in 0..(seconds * 1e9) as u64 / STEP_NS {
            self.clock_ns += STEP_NS;
            let now_s = self.clock_ns as f64 / 1e9;
            let mut depth = 0;
            for stream in &mut self.streams {
                while stream.ends_s.pop_front_if(|end| *end <= now_s).is_some() {}
                while stream.ends_s.len() < stream.depth {
                    self.last_turn_s = (self.last_turn_s + 1.0 / self.cap).max(now_s - BURST_S);
                    stream.start(self.last_turn_s.max(now_s) + self.latency_s);
                    reads += 1.0;
                }
                stream.step(self.clock_ns);
                depth += stream.depth as u32;
            }
            latencies.push((self.last_turn_s - now_s).max(0.0) + self.latency_s);
            most_depth = most_depth.max(depth);
        }
        latencies.sort_by(f64::total_cmp);
        Outcome {
            of_cap: reads / seconds / self.cap,
            slowdown: latencies[latencies.len() / 2] / self.latency_s,
            most_depth,
        }
    }

    #[track_caller]
    fn assert_at_knee(&mut self, seconds: f64) -> Outcome {
        let outcome = self.run(seconds);
        let changes = self.streams[0].tuner.status().changes;
        let line = |change: &Change| {
            format!(
                "{} ms: {}, as {}",
                change.at_ns / 1_000_000,
                change.to.depth,
                change.reason
            )
        };
        assert!(
            outcome.of_cap > 0.95 && outcome.slowdown < 3.0,
            "{outcome:?} after {:#?}",
            Vec::from_iter(changes.iter().map(line))
        );
        outcome
    }
}

impl Stream {
    fn start(&mut self, end_s: f64) {
        self.ends_s.push_back(end_s);
        self.started.0 += 1;
        self.started.1 += self.ends_s.len() as u64;
    }

    fn step(&mut self, now_ns: u64) {
        if now_ns < self.due_ns {
            return;
        }
        let ((ios, depths), elapsed_ns) = (self.started, now_ns - self.since_ns);
        let mut seen = Observation::default();
        (seen.elapsed_ns, seen.active_ns, seen.consumers) = (elapsed_ns, elapsed_ns, 1);
        (seen.ios, seen.io_blocks, seen.direct_ios, seen.waits) = (ios, ios, ios, ios);
        (seen.bytes, seen.in_flight_sum) = (ios * BLOCK as u64, depths);
        (seen.wait_ns, seen.submit_ns) = (Some(elapsed_ns), Some(0));
        seen.host_ns = Some(now_ns);
        self.tuner.observe(&seen);
        (self.started, self.since_ns) = ((0, 0), now_ns);
        self.depth = self.tuner.policy().depth as usize;
        self.due_ns = now_ns + self.tuner.patience().as_nanos() as u64;
    }
}

#[test]
fn it_reaches_the_cap_with_a_short_queue_at_any_latency() {
    for (latency_s, cap) in [
        (1.4e-3, 4500.0),
        (0.7e-3, 3000.0),
        (4e-3, 30_000.0),
        (1e-3, 16_000.0),
        (10e-3, 500.0),
    ] {
        let mut disk = Disk::new(latency_s, cap);
        disk.run(0.5);
        let outcome = disk.assert_at_knee(30.0);
        assert!(
            f64::from(outcome.most_depth) <= (8.0 * latency_s * cap).max(32.0),
            "{outcome:?}"
        );
    }
}

#[test]
fn it_follows_a_cap_that_falls_and_rises_and_a_disk_that_slows() {
    let mut disk = Disk::new(1.4e-3, 30_000.0);
    disk.run(20.0);
    for (latency_s, cap) in [
        (1.4e-3, 3000.0),
        (1.4e-3, 20_000.0),
        (1.4e-3, 9000.0),
        (6e-3, 9000.0),
    ] {
        (disk.latency_s, disk.cap) = (latency_s, cap);
        disk.run(2.5);
        disk.assert_at_knee(10.0);
    }
}

#[test]
fn eight_tuners_do_not_outbid_each_other() {
    for (latency_s, cap) in [(1.4e-3, 4500.0), (1e-3, 16_000.0), (4e-3, 3000.0)] {
        for apart_s in [0.001, 0.007, 0.02, 0.1, 0.3, 0.7] {
            let mut disk = Disk::new(latency_s, cap);
            for _ in 1..8 {
                disk.run(apart_s);
                disk.add_stream();
            }
            disk.run(8.0);
            let outcome = disk.run(6.0);
            assert!(
                outcome.of_cap > 0.95 && outcome.slowdown < 3.0,
                "{latency_s} s, {cap} a second, {apart_s} s apart: {outcome:?}"
            );
        }
    }
}

#[test]
fn a_start_that_finds_no_queue_keeps_its_depth_and_seldom_pauses() {
    let mut config = Config::default();
    config.start.depth = 64;
    let mut world = World::new(config, 0);
    world.run(15.0, |policy| {
        let mut batches = *policy;
        batches.depth = policy.depth.min(32);
        Behaviour::direct(&batches, 1e-3, 1e6)
    });
    assert!(
        world
            .tuner
            .status()
            .changes
            .iter()
            .all(|change| change.to.depth >= 32)
    );
    let pauses = world.applied.iter().filter(|(_, policy)| policy.depth == 1);
    assert!(pauses.count() <= 3);
}

#[test]
fn a_limit_from_the_probes_binds_trials_too_and_is_not_saved() {
    let mut world = World::new(Config::default(), 0);
    world.run(5.0, slow_disk);
    let learned = world.incumbent().depth;
    world.amend = |seen| seen.probed.most_depth = Some(5);
    world.run(0.1, slow_disk);
    world.applied.clear();
    world.run(10.0, slow_disk);
    assert!(world.applied.iter().all(|(_, policy)| policy.depth <= 5));
    assert_eq!(world.incumbent().depth, 5);
    assert_eq!(
        world.tuner.entries(Direction::Read)[0].policy.depth,
        learned
    );
    world.amend = |_| {};
    world.run(0.1, slow_disk);
    assert!(learned > 16 && world.incumbent().depth == learned);
}
