//! One steered process, as a thing that can be tuned.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringtune_model::{Histogram, Observation, Policy};

use super::meter::{self, Look, Meter};
use super::terms::{Rules, STOCK};
use super::{PolicyFile, process, tasks};
use crate::collect::Collector;
use crate::os::process::cpu_ns;
use crate::os::thread::lock;
use crate::tuning::{Tunable, host_ns};

/// A process, and the probes if its latencies are wanted.
struct Pid<'a>(u32, Option<&'a Collector>);

impl meter::Process for Pid<'_> {
    fn is_busy(&self) -> bool {
        process::is_busy(self.0)
    }

    fn cpu_ns(&self) -> Option<u64> {
        cpu_ns(self.0)
    }

    fn latency(&self) -> Option<Histogram> {
        self.1?.probes()?.latency_of(self.0).ok()
    }
}

/// Dropping it puts the process back under the default policy.
pub struct Steered {
    file: Arc<Mutex<PolicyFile>>,
    pub(super) rules: Rules,
    /// Present while its latency is under a bound.
    pub timed_by: Option<Collector>,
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
    pub(super) fn new(
        file: &Arc<Mutex<PolicyFile>>,
        key: u64,
        pid: u32,
        rules: Rules,
    ) -> Option<Self> {
        let has_slot = lock(file).reserve(key);
        has_slot.then(|| Self {
            file: Arc::clone(file),
            rules,
            timed_by: None,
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
        let rule = policy.and_then(|policy| self.rules.rule(policy));
        lock(&self.file).set(self.key, rule.as_ref(), self.near_limit.is_some());
    }
}

impl Tunable for Steered {
    fn observe(&mut self, length: Duration) -> Option<Observation> {
        let process = Pid(self.pid, self.timed_by.as_ref());
        let mut seen = (self.meter).look(self.now, length.as_nanos() as u64, &process)?;
        seen.host_ns = Some(host_ns());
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
        lock(&self.file).remove(self.key);
    }
}
