//! One steered process, as a thing that can be tuned.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringtune_model::{Observation, Policy};

use super::meter::{self, Look, Meter};
use super::terms::STOCK;
use super::{PolicyFile, Terms, process, tasks};
use crate::os::thread::lock;
use crate::tuning::Tunable;

/// What all steered processes share.
pub struct Shared {
    pub file: PolicyFile,
    pub terms: Terms,
}

struct Pid(u32);

impl meter::Process for Pid {
    fn is_busy(&self) -> bool {
        process::is_busy(self.0)
    }

    fn cpu_ns(&self) -> Option<u64> {
        process::cpu_ns(self.0)
    }
}

/// Dropping it puts the process back under the default policy.
pub struct Steered {
    shared: Arc<Mutex<Shared>>,
    /// Its name in the policy file.
    pub key: u64,
    pub pid: u32,
    pub meter: Meter,
    /// The latest look at it.
    pub now: Look,
    /// The host's cores that were idle in the last window.
    pub idle_cores: Option<f64>,
    /// The cores that it kept busy in that window, and its processor time at the end of it.
    pub cores: f64,
    pub cpu_ns: Option<u64>,
    /// The limit on tasks that it is near.
    pub near_limit: Option<&'static str>,
}

impl Steered {
    /// Takes a slot in the policy file, if there is room.
    pub fn new(shared: &Arc<Mutex<Shared>>, key: u64, pid: u32) -> Option<Self> {
        let has_slot = lock(shared).file.reserve(key);
        has_slot.then(|| Self {
            shared: Arc::clone(shared),
            key,
            pid,
            meter: Meter::default(),
            now: Look::default(),
            idle_cores: None,
            cores: 1.0,
            cpu_ns: None,
            near_limit: tasks::near_limit(pid),
        })
    }

    fn post(&self, policy: Option<Policy>) {
        let Shared { file, terms } = &*lock(&self.shared);
        let rule = policy.and_then(|policy| terms.rule(policy));
        file.set(self.key, rule.as_ref(), self.near_limit.is_some());
    }
}

impl Tunable for Steered {
    fn observe(&mut self, length: Duration) -> Option<Observation> {
        let mut seen = self
            .meter
            .look(self.now, length.as_nanos() as u64, &Pid(self.pid))?;
        // Its own workers use spare cores, and its consumer needs one to itself.
        seen.spare_cores = self
            .idle_cores
            .map(|idle| (idle + self.cores - 1.0).max(0.0));
        Some(seen)
    }

    fn apply(&mut self, policy: Policy) {
        self.post(Some(policy));
    }

    fn stock(&self) -> Policy {
        STOCK
    }

    fn return_to_stock(&mut self) {
        self.post(None);
    }
}

impl Drop for Steered {
    fn drop(&mut self) {
        lock(&self.shared).file.remove(self.key);
    }
}
