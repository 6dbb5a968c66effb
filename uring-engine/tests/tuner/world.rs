//! Runs a tuner against a model of a load, under noise that was recorded on a real machine.

use uring_engine::tune::{Config, Memory, Observation, Tuner};
use uring_engine::{Policy, Ramp};

pub const GIB: f64 = (1 << 30) as f64;
pub const BLOCK: f64 = 8192.0;
/// The time that each recorded sample covers.
const SAMPLE_NS: u64 = 5_000_000;

/// What a load does under one policy.
#[derive(Clone, Copy, Debug)]
pub struct Behaviour {
    pub bytes_per_second: f64,
    pub blocks: u32,
    pub in_flight: u32,
    pub handed_share: f64,
    pub direct: bool,
    /// Shares of the consumer's time.
    pub waiting: f64,
    pub submitting: f64,
    pub demand: f64,
    pub busy_cores: f64,
    pub spare_cores: f64,
}

impl Behaviour {
    /// Cached reads of `blocks` at this speed, as deep as `policy` makes them.
    pub fn cached(policy: &Policy, blocks: u32, bytes_per_second: f64) -> Self {
        let blocks = blocks.min(policy.combine);
        // Inline reads never wait, so under on-wait nothing ramps up.
        let in_flight = if policy.ramp == Ramp::OnWait && !policy.eligible(blocks, 1) {
            1
        } else {
            policy.depth
        };
        let handed_share = if policy.eligible(blocks, in_flight) {
            policy.async_share
        } else {
            0.0
        };
        Self {
            bytes_per_second,
            blocks,
            in_flight,
            handed_share,
            direct: false,
            waiting: 0.5 * handed_share,
            submitting: 0.9 - 0.7 * handed_share,
            demand: 1.0,
            busy_cores: 1.0 + handed_share,
            spare_cores: 1.0,
        }
    }

    /// Direct 8 KiB reads of a device that serves any number at once, by a consumer that can take `most` a second.
    pub fn direct(policy: &Policy, latency_s: f64, most: f64) -> Self {
        let ios = 1.0 / (latency_s / f64::from(policy.depth) + 1.0 / most);
        Self {
            in_flight: policy.depth,
            handed_share: 0.0,
            direct: true,
            waiting: 1.0 - ios / most,
            submitting: 0.9 * ios / most,
            busy_cores: ios / most,
            ..Self::cached(policy, 1, ios * BLOCK)
        }
    }

    pub fn latency_ns(&self) -> f64 {
        1e9 * f64::from(self.in_flight * self.blocks) * BLOCK / self.bytes_per_second
    }
}

/// Each recorded series, as shares of its mean.
pub fn recorded_noise() -> Vec<Vec<f64>> {
    let series = |line: &str| {
        let rates: Vec<f64> = line
            .split('\t')
            .skip(1)
            .map(|rate| rate.parse().unwrap())
            .collect();
        let mean = rates.iter().sum::<f64>() / rates.len() as f64;
        rates.iter().map(|rate| rate / mean).collect()
    };
    include_str!("../data/noise.tsv")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(series)
        .collect()
}

pub struct World {
    pub tuner: Tuner,
    pub clock_ns: u64,
    /// Every policy that was applied, with the time at which it was.
    pub applied: Vec<(u64, Policy)>,
    /// Adds to each observation what a load's behaviour does not say.
    pub amend: fn(&mut Observation),
    noise: Vec<f64>,
    /// The I/Os of the last slice, with the part of one that is carried to the next.
    ios: f64,
}

impl World {
    pub fn new(config: Config, seed: u64) -> Self {
        Self::sharing(config, Memory::default(), seed)
    }

    pub fn sharing(mut config: Config, memory: Memory, seed: u64) -> Self {
        static NOISE: std::sync::LazyLock<Vec<Vec<f64>>> = std::sync::LazyLock::new(recorded_noise);
        config.seed = seed;
        let mut noise = NOISE[seed as usize % NOISE.len()].clone();
        let start = fastrand::Rng::with_seed(seed).usize(..noise.len());
        noise.rotate_left(start);
        Self {
            tuner: Tuner::new(config, memory),
            clock_ns: 0,
            applied: Vec::new(),
            amend: |_| {},
            noise,
            ios: 0.0,
        }
    }

    pub fn incumbent(&self) -> Policy {
        self.tuner.status().incumbent
    }

    /// Runs `load` for `seconds`, and gives its mean speed without the noise, trials included.
    pub fn run(&mut self, seconds: f64, load: impl Fn(&Policy) -> Behaviour) -> f64 {
        let (start_ns, mut bytes) = (self.clock_ns, 0.0);
        while ((self.clock_ns - start_ns) as f64) < seconds * 1e9 {
            let (policy, elapsed_ns) =
                (self.tuner.policy(), self.tuner.patience().as_nanos() as u64);
            if self.applied.last().is_none_or(|(_, last)| *last != policy) {
                self.applied.push((self.clock_ns, policy));
            }
            let behaviour = load(&policy);
            bytes += behaviour.bytes_per_second * elapsed_ns as f64 / 1e9;
            let seen = self.observe(&policy, &behaviour, elapsed_ns);
            self.tuner.observe(&seen);
            self.clock_ns += elapsed_ns;
        }
        bytes * 1e9 / (self.clock_ns - start_ns) as f64
    }

    fn observe(&mut self, policy: &Policy, load: &Behaviour, elapsed_ns: u64) -> Observation {
        let samples = self.clock_ns / SAMPLE_NS..=(self.clock_ns + elapsed_ns - 1) / SAMPLE_NS;
        let luck = samples
            .clone()
            .map(|sample| self.noise[sample as usize % self.noise.len()])
            .sum::<f64>()
            / samples.count() as f64;
        let share = |share: f64| Some((share * elapsed_ns as f64) as u64);
        let bytes = load.bytes_per_second * luck * elapsed_ns as f64 / 1e9;
        self.ios = self.ios.fract() + bytes / BLOCK / f64::from(load.blocks);
        let ios = self.ios as u64;
        let mut seen = Observation::default();
        (seen.elapsed_ns, seen.active_ns, seen.consumers) = (elapsed_ns, elapsed_ns, 1);
        (seen.bytes, seen.ios, seen.io_blocks) = (bytes as u64, ios, ios * u64::from(load.blocks));
        seen.direct_ios = if load.direct { ios } else { 0 };
        seen.full_ios = if load.blocks == policy.combine {
            ios
        } else {
            0
        };
        seen.async_ios = (ios as f64 * load.handed_share) as u64;
        seen.in_flight_sum = ios * u64::from(load.in_flight);
        (seen.wait_ns, seen.submit_ns, seen.cpu_ns) = (
            share(load.waiting),
            share(load.submitting),
            share(load.busy_cores),
        );
        (seen.demand, seen.spare_cores) = (Some(load.demand), Some(load.spare_cores));
        seen.p99_ns = (ios > 0).then(|| load.latency_ns() as u64);
        (self.amend)(&mut seen);
        seen
    }
}

/// Cached 32 KiB reads, which run 1.6x as fast when handed over at a depth of 8 or more.
pub fn workers_help(policy: &Policy) -> Behaviour {
    let mut load = Behaviour::cached(policy, 4, 5.0 * GIB);
    load.bytes_per_second *= 1.0 + load.handed_share * if load.in_flight >= 8 { 0.6 } else { -0.6 };
    load
}

/// Direct 8 KiB reads of a disk that takes 1 ms.
pub fn slow_disk(policy: &Policy) -> Behaviour {
    Behaviour::direct(policy, 1e-3, 100_000.0)
}
