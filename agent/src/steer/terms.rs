//! What steering may do.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use ringtune_model::{Direction, Key, KeySet, Policy};
use uring_engine::tune::Config;

use crate::tuning::{Pin, Program, Setup, words};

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

/// What a steered process does under `policy`, which is `None` for stock behaviour.
pub fn describe(policy: Option<&Policy>) -> String {
    policy.map_or("stock: the program's own flags".into(), |policy| {
        words::hand_over(policy, Direction::Read)
    })
}

/// Whether a tuner's `policy` stands for the program's own flags.
pub fn is_stock(policy: &Policy) -> bool {
    STOCK.with(policy, steerable(true)) == STOCK
}

/// Where the policies of steered processes come from.
#[derive(Clone)]
pub struct Terms {
    /// For a process that has not been found yet, and so could be of any program.
    pub default: Setup,
    /// For the process with this id, once it is found.
    pub of: Arc<SetupOf>,
    /// The keys that may reach a program.
    pub allowed: KeySet,
}

type SetupOf = dyn Fn(&Program, u32) -> Setup + Send + Sync;

impl Terms {
    /// `setup`, with the keys that the operator has pinned or released.
    pub(super) fn pinned(&self, mut setup: Setup, pins: &[Pin]) -> Setup {
        let config = &mut setup.config;
        for Pin { key, value } in pins.iter().filter(|pin| self.allowed.contains(pin.key)) {
            match value {
                // It was checked when it was pinned.
                Some(value) => drop(config.pin(*key, value)),
                None => {
                    config.release(*key);
                    if config.explore {
                        config.start = config.start.with(&STOCK, KeySet::from_iter([*key]));
                    }
                }
            }
        }
        setup
    }
}

/// How a tuner's policies become what the library applies.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    caps_workers: bool,
    /// Otherwise [`STOCK`] was asked for by name, and means PostgreSQL 18's flags.
    is_tuned: bool,
}

impl Rules {
    pub fn new(terms: &Terms, setup: &Setup) -> Self {
        Self {
            caps_workers: terms.allowed.contains(Key::Workers),
            is_tuned: setup.config.explore,
        }
    }

    /// `None` is stock behaviour.
    pub fn rule(self, mut policy: Policy) -> Option<Policy> {
        policy.workers = policy.workers.filter(|_| self.caps_workers);
        (!(self.is_tuned && is_stock(&policy))).then_some(policy)
    }
}
