//! What steering may do.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use ringtune_model::{Key, KeySet, Policy};
use uring_engine::tune::{Config, Memory, Tuner};

/// To a tuner, this policy stands for the program's own flags, whatever they are. PostgreSQL 18's
/// are these.
pub const STOCK: Policy = Policy::PG18;

/// The keys that the library can apply without leaving a trace on the ring.
const FLAG_KEYS: [Key; 3] = [Key::AsyncBlocks, Key::AsyncDepth, Key::AsyncShare];

/// The terms for a tuner of steered processes: it starts from stock, and moves what can be steered.
pub fn config(tune_workers: bool) -> Config {
    let mut config = Config::new(STOCK, steerable(tune_workers));
    // Someone else's program leaves stock only on the evidence of a trial.
    config.predict = false;
    config.slice = Duration::from_millis(15);
    config
}

pub fn steerable(tune_workers: bool) -> KeySet {
    let workers = tune_workers.then_some(Key::Workers);
    FLAG_KEYS.into_iter().chain(workers).collect()
}

/// Refuses a key that is not among the `allowed`.
pub fn check(key: Key, allowed: KeySet) -> Result<()> {
    match key {
        _ if allowed.contains(key) => Ok(()),
        Key::Workers => bail!(
            "the worker cap is stored on the program's ring; allow moving it with --tune-workers"
        ),
        _ => bail!(
            "the program chooses its own {key}; only async_blocks, async_depth, async_share and workers can be steered"
        ),
    }
}

/// Where the policies of steered processes come from.
#[derive(Clone)]
pub struct Terms {
    /// What the user called the policy.
    pub name: String,
    /// Each process's tuner gets a copy.
    pub config: Config,
    /// The memory that a process's tuner shares with others, by its pid.
    pub memory: Arc<dyn Fn(u32) -> Memory + Send + Sync>,
    /// The keys that may reach a program.
    pub allowed: KeySet,
}

impl Terms {
    /// A `config` that does not explore, with an empty `memory`, is a fixed policy. The worker cap
    /// is left alone unless `config` sets it or lets it move.
    pub fn new(
        name: &str,
        config: Config,
        memory: impl Fn(u32) -> Memory + Send + Sync + 'static,
    ) -> Self {
        let allowed =
            steerable(config.movable.contains(Key::Workers) || config.start.workers.is_some());
        Self {
            name: name.into(),
            config,
            memory: Arc::new(memory),
            allowed,
        }
    }

    pub(super) fn tuner(&self, pid: u32) -> Tuner {
        let mut config = self.config.clone();
        config.seed = fastrand::u64(..);
        Tuner::new(config, (self.memory)(pid))
    }

    /// What the library is to apply for `policy`; `None` is stock behaviour.
    pub(super) fn rule(&self, mut policy: Policy) -> Option<Policy> {
        if !self.allowed.contains(Key::Workers) {
            policy.workers = None;
        }
        let is_stock = steerable(true)
            .iter()
            .all(|key| policy.get(key) == STOCK.get(key));
        (!(is_stock && self.config.explore)).then_some(policy)
    }
}
