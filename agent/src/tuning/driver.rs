//! One tuned thing with its tuner, and what a mode or a pin means for it.

use std::time::Duration;

use anyhow::Result;
use ringtune_model::frame::Subject;
use ringtune_model::{Direction, Key, Observation, Policy, TunerStatus};
use uring_engine::tune::Tuner;

use super::Mode;

/// A thing that can be tuned.
pub trait Tunable {
    /// What it has done in a slice of about `length`, once that slice is complete.
    fn observe(&mut self, length: Duration) -> Option<Observation>;

    /// Puts a policy in force.
    fn apply(&mut self, policy: Policy);

    /// The policy that stands for how it behaves when left alone.
    fn stock(&self) -> Policy;

    /// Leaves it alone.
    fn return_to_stock(&mut self) {
        self.apply(self.stock());
    }
}

/// What chooses a thing's policies: a [`Tuner`], unless its device's knee decides all that it has.
pub trait Decider {
    fn policy(&self) -> Policy;
    fn patience(&self) -> Duration;
    fn observe(&mut self, seen: &Observation);
    fn freeze(&mut self, is_frozen: bool);
    fn pin(&mut self, key: Key, value: &str) -> Result<()>;
    fn release(&mut self, key: Key);
    fn status(&self) -> TunerStatus;
}

impl Decider for Tuner {
    fn policy(&self) -> Policy {
        self.policy()
    }

    fn patience(&self) -> Duration {
        self.patience()
    }

    fn observe(&mut self, seen: &Observation) {
        self.observe(seen);
    }

    fn freeze(&mut self, is_frozen: bool) {
        self.freeze(is_frozen);
    }

    fn pin(&mut self, key: Key, value: &str) -> Result<()> {
        Ok(self.pin(key, value)?)
    }

    fn release(&mut self, key: Key) {
        self.release(key);
    }

    fn status(&self) -> TunerStatus {
        self.status()
    }
}

/// Holds a key at a value. With none, it lets the key move again.
#[derive(Clone)]
pub struct Pin {
    pub key: Key,
    pub value: Option<String>,
}

pub struct Driver<T, D = Tuner> {
    pub thing: T,
    tuner: D,
    mode: Mode,
}

impl<T: Tunable, D: Decider> Driver<T, D> {
    /// Puts the first policy in force.
    pub fn new(thing: T, tuner: D, mode: Mode) -> Self {
        let mut driver = Self { thing, tuner, mode };
        driver.set_mode(mode);
        driver
    }

    pub fn tuner(&self) -> &D {
        &self.tuner
    }

    /// Changes the tuner's terms, and puts its policy in force.
    pub fn adjust(&mut self, change: impl FnOnce(&mut D)) {
        change(&mut self.tuner);
        self.enforce();
    }

    /// How long a slice should last. There is none to measure while the tuning is off.
    pub fn slice(&self) -> Option<Duration> {
        (self.mode != Mode::Off).then(|| self.tuner.patience())
    }

    /// Gives the tuner a slice, if one is complete, and the thing its next policy. Returns that slice.
    pub fn step(&mut self) -> Option<Observation> {
        let length = self.slice()?;
        let seen = self.thing.observe(length)?;
        let before = self.tuner.policy();
        self.tuner.observe(&seen);
        if self.tuner.policy() != before {
            self.enforce();
        }
        Some(seen)
    }

    /// Puts in force whatever the mode and the tuner call for.
    pub fn enforce(&mut self) {
        match self.mode {
            Mode::Off => self.thing.return_to_stock(),
            _ => self.thing.apply(self.tuner.policy()),
        }
    }

    pub fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.tuner.freeze(mode != Mode::Tuning);
        self.enforce();
    }

    pub fn replace_tuner(&mut self, tuner: D) {
        self.tuner = tuner;
        self.set_mode(self.mode);
    }

    pub fn pin(&mut self, pin: &Pin) -> Result<()> {
        match &pin.value {
            Some(value) => self.tuner.pin(pin.key, value)?,
            None => self.tuner.release(pin.key),
        }
        self.enforce();
        Ok(())
    }

    /// How frames show it. `policy_name` is what the user called its policy.
    pub fn subject(&self, name: String, direction: Direction, policy_name: &str) -> Subject {
        let mut subject = Subject::new(name, direction, self.tuner.policy());
        let status = subject.tuner.insert(self.tuner.status());
        subject.policy_name = policy_name.into();
        if self.mode == Mode::Off {
            (status.incumbent, status.gain) = (self.thing.stock(), None);
            (subject.policy_name, subject.policy) = (Mode::STOCK.into(), status.incumbent);
        }
        subject
    }
}
