//! Tunes one direction of this process's own engines.

use std::time::Duration;

use anyhow::Result;
use ringtune_model::frame::Subject;
use ringtune_model::kernel::Totals;
use ringtune_model::profile::Entry;
use ringtune_model::{Direction, Observation, Policy};
use uring_engine::Control;
use uring_engine::tune::Sensor;

use super::{Driver, Group, Kind, Mode, Pin, Plan, Program, Tunable, Tuned};
use crate::collect::{Collector, feed};

struct Engines {
    control: Control,
    direction: Direction,
    stock: Policy,
    sensor: Sensor,
    collector: Collector,
    /// The kernel's figures at the end of the last slice.
    kernel: Totals,
}

impl Tunable for Engines {
    fn observe(&mut self, _: Duration) -> Option<Observation> {
        let mut seen = self.sensor.observe();
        if let Some(probes) = self.collector.probes() {
            let before = std::mem::replace(&mut self.kernel, probes.totals());
            feed::add(&mut seen, &self.kernel.since(&before), self.direction);
        }
        Some(seen)
    }

    fn apply(&mut self, policy: Policy) {
        self.control.set_policy(self.direction, policy);
    }

    fn stock(&self) -> Policy {
        self.stock
    }
}

/// A group of one, since each direction has slices of its own length.
pub struct OwnStream {
    driver: Driver<Engines>,
    policy_name: String,
    block_bytes: u64,
}

impl OwnStream {
    pub fn new(
        plan: &Plan,
        control: &Control,
        direction: Direction,
        collector: &Collector,
    ) -> Result<Self> {
        let tuner = plan.tuner(direction)?;
        let engines = Engines {
            control: control.clone(),
            direction,
            stock: tuner.policy(),
            sensor: Sensor::new(control, direction),
            collector: collector.clone(),
            kernel: collector
                .probes()
                .map(|probes| probes.totals())
                .unwrap_or_default(),
        };
        Ok(Self {
            driver: Driver::new(engines, tuner, Mode::Tuning),
            policy_name: plan.name.clone(),
            block_bytes: plan.block_size,
        })
    }

    /// What its tuner has learned.
    pub fn entries(&self) -> Vec<Entry> {
        self.driver.tuner().entries(self.driver.thing.direction)
    }

    /// How it stands, with statistics since the start.
    pub fn subject(&self) -> Subject {
        let Engines {
            control, direction, ..
        } = &self.driver.thing;
        let mut subject =
            self.driver
                .subject(direction.name().into(), *direction, &self.policy_name);
        subject.block_bytes = self.block_bytes;
        subject.stream = Some(control.stats(*direction));
        subject
    }
}

impl Group for OwnStream {
    fn wait(&self) -> Option<Duration> {
        Some(self.driver.tuner().patience())
    }

    fn look(&mut self) {
        self.driver.step();
    }

    fn set_mode(&mut self, mode: Mode) {
        self.driver.set_mode(mode);
    }

    fn pin(&mut self, _: Option<u64>, pin: &Pin) -> Result<String> {
        self.driver.pin(pin)?;
        Ok(format!("{}s", self.driver.thing.direction))
    }

    fn tuned(&self) -> Vec<Tuned> {
        let program = Program {
            kind: Kind::Embedded,
            uid: rustix::process::geteuid().as_raw(),
            name: "ringtune".into(),
        };
        vec![Tuned::new(
            program,
            std::process::id(),
            None,
            self.subject(),
        )]
    }
}
