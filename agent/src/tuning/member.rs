//! One direction of another program's process, with its tuner.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringtune_model::{Activity, Observation};

use super::{Driver, Mode, Pin, Reporter, Setup, Tunable, Tuned};

/// What a process has read counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(1);

pub struct Member<T> {
    pub driver: Driver<T>,
    reporter: Reporter,
    pid: u32,
    setup: Setup,
    /// The bytes that it has moved lately, and when it last did.
    load: (f64, Instant),
}

impl<T: Tunable> Member<T> {
    pub fn new(thing: T, pid: u32, mut reporter: Reporter, setup: Setup, mode: Mode) -> Self {
        reporter.follow(&setup);
        Self {
            driver: Driver::new(thing, setup.tuner(), mode_under(&setup, mode)),
            reporter,
            pid,
            setup,
            load: (0.0, Instant::now()),
        }
    }

    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Steps the driver. Gives the slice, if one was complete, and what the tuner does now.
    pub fn step(&mut self) -> Option<(Observation, Activity)> {
        let seen = self.driver.step()?;
        let status = self.driver.tuner().status();
        let activity = status.activity;
        self.reporter.take_in(status, seen.bytes);
        Some((seen, activity))
    }

    pub fn set_mode(&mut self, mode: Mode) {
        self.driver.set_mode(mode_under(&self.setup, mode));
    }

    /// Gives it a new tuner.
    pub fn retune(&mut self, setup: Setup, mode: Mode) {
        self.reporter.follow(&setup);
        self.driver.set_mode(Mode::Off);
        self.driver.replace_tuner(setup.tuner());
        self.setup = setup;
        self.set_mode(mode);
    }

    pub fn pin(&mut self, pin: &Pin) -> Result<()> {
        ensure!(!self.setup.is_observed, Setup::OBSERVED);
        self.driver.pin(pin)
    }

    /// Notes that it has just moved `bytes`.
    pub fn add_load(&mut self, bytes: u64) {
        if bytes > 0 {
            let now = Instant::now();
            self.load = (self.load_at(now) + bytes as f64, now);
        }
    }

    /// The bytes that it has moved, of which the older count for less.
    pub fn load_at(&self, now: Instant) -> f64 {
        let age = now.saturating_duration_since(self.load.1);
        self.load.0 * 0.5_f64.powf(age.div_duration_f64(HALF_LIFE))
    }

    pub fn tuned(&self, link: Option<u64>) -> Tuned {
        let (reporter, setup) = (&self.reporter, &self.setup);
        let mut subject = (self.driver).subject(reporter.name(), reporter.direction(), &setup.name);
        subject.pid = Some(self.pid);
        if setup.is_observed {
            subject.policy_name.clone_from(&setup.name);
        }
        Tuned {
            load: Some(self.load_at(Instant::now())),
            ..Tuned::new(reporter.program().clone(), self.pid, link, subject)
        }
    }
}

fn mode_under(setup: &Setup, mode: Mode) -> Mode {
    if setup.is_observed { Mode::Off } else { mode }
}
