//! The thread that runs a tuner on the engines of a control.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use ringtune_model::Direction;

use super::sensor::Sensor;
use crate::io::fork::{self, Origin};
use crate::tune::{Config, Memory, Tuner};
use crate::{Control, Error, lock};

/// Tunes one direction of a [`Control`] until it is dropped, and then leaves the incumbent in force.
///
/// Its thread does not survive a `fork`. In the child it tunes nothing, and [`check`](Self::check)
/// says so.
#[derive(Debug)]
pub struct Autopilot {
    tuner: Arc<Mutex<Tuner>>,
    control: Control,
    direction: Direction,
    origin: Origin,
    /// Stands in for `tuner` in a child that has inherited it locked, and so perhaps half changed.
    blank: Mutex<Tuner>,
    /// The thread ends when this is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Autopilot {
    /// Tunes from the engines' own counters. It fails only if no thread can be started.
    ///
    /// If the control has been given a policy, a new tuner whose [`Config`] has the default `start`
    /// starts from that.
    pub fn start(control: &Control, direction: Direction, tuner: Tuner) -> io::Result<Self> {
        Self::spawn(control, direction, tuner, |_| {})
    }

    /// `after` is called after each observation, and told whether that was the last.
    pub(super) fn spawn(
        control: &Control,
        direction: Direction,
        mut tuner: Tuner,
        mut after: impl FnMut(bool) + Send + 'static,
    ) -> io::Result<Self> {
        if let Some(policy) = control.chosen_policy(direction) {
            tuner.inherit(policy);
        }
        control.set_policy(direction, tuner.policy());
        let mut sensor = Sensor::new(control, direction);
        let mut patience = tuner.patience();
        let tuner = Arc::new(Mutex::new(tuner));
        let (alive, dropped) = mpsc::channel();
        let (shared, steered) = (Arc::clone(&tuner), control.clone());
        let thread = thread::Builder::new()
            .name("ringtune-tuner".into())
            .spawn(move || {
                loop {
                    let is_last = dropped.recv_timeout(patience) != Err(RecvTimeoutError::Timeout);
                    let seen = sensor.observe();
                    let mut tuner = lock(&shared);
                    if let Some(bytes) = steered.block_size(direction) {
                        tuner.set_block_bytes(bytes as u64);
                    }
                    tuner.observe(&seen);
                    if is_last {
                        steered.set_policy(direction, tuner.status().incumbent);
                        break after(true);
                    }
                    steered.set_policy(direction, tuner.policy());
                    patience = tuner.patience();
                    drop(tuner);
                    after(false);
                }
            })
            .map_err(|error| crate::no_thread("the tuner", error))?;
        Ok(Self {
            tuner,
            control: control.clone(),
            direction,
            origin: Origin::here(),
            blank: Mutex::new(blank()),
            thread: Some((alive, thread)),
        })
    }

    /// Fails with [`Error::Forked`] in a child of the process that started it.
    pub fn check(&self) -> Result<(), Error> {
        match self.origin.is_forked() {
            true => Err(Error::Forked),
            false => Ok(()),
        }
    }

    fn tuner(&self) -> MutexGuard<'_, Tuner> {
        match self.origin.is_forked() {
            true => fork::try_lock(&self.tuner).unwrap_or_else(|| lock(&self.blank)),
            false => lock(&self.tuner),
        }
    }

    /// Looks at the tuner or commands it. A change takes hold at once.
    pub fn with_tuner<T>(&self, act: impl FnOnce(&mut Tuner) -> T) -> T {
        let mut tuner = self.tuner();
        let result = act(&mut tuner);
        self.control.set_policy(self.direction, tuner.policy());
        result
    }

    /// Stops tuning, and gives the tuner back with everything up to now observed.
    pub fn stop(mut self) -> Tuner {
        self.end_thread();
        mem::replace(&mut self.tuner(), blank())
    }

    fn end_thread(&mut self) {
        match self.thread.take() {
            Some((alive, thread)) if !self.origin.is_forked() => {
                drop(alive);
                // If `probes` panicked, the engines go on under the last policy.
                let _ = thread.join();
            }
            inherited => mem::forget(inherited),
        }
    }
}

fn blank() -> Tuner {
    Tuner::new(Config::default(), Memory::default())
}

impl Drop for Autopilot {
    fn drop(&mut self) {
        self.end_thread();
    }
}
