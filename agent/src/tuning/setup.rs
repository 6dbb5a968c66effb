//! What the tuner of another program's process starts from.

use anyhow::Result;
use ringtune_model::Direction;
use uring_engine::tune::{Config, Memory, Tuner};

use super::Plan;

#[derive(Clone)]
pub struct Setup {
    /// What the user called the policy.
    pub name: String,
    pub config: Config,
    /// It is shared with the tuners of the program's other processes.
    pub memory: Memory,
    /// Whether the process is only watched.
    pub is_observed: bool,
}

impl Setup {
    /// What the policy of a program that is only watched is called.
    pub const OBSERVE: &str = "observe";
    /// Why nothing can be pinned in a program that is only watched.
    pub const OBSERVED: &str =
        "the settings say to observe that program, so nothing in it is changed";

    pub fn new(name: &str, config: Config, memory: Memory) -> Self {
        Self {
            name: name.into(),
            config,
            memory,
            is_observed: false,
        }
    }

    /// What `plan` asks for, where `auto` has the terms of `auto`.
    pub fn planned(plan: &Plan, direction: Direction, auto: Config) -> Result<Self> {
        let config = plan.config(direction, auto)?;
        Ok(Self::new(&plan.name, config, plan.memory(direction)))
    }

    pub fn observed(auto: Config) -> Self {
        Self {
            is_observed: true,
            ..Self::new(Self::OBSERVE, auto, Memory::default())
        }
    }

    /// Whether a tuner chooses its policy.
    pub fn is_tuned(&self) -> bool {
        self.config.explore && !self.is_observed
    }

    pub fn tuner(&self) -> Tuner {
        let mut config = self.config.clone();
        config.seed = fastrand::u64(..);
        Tuner::new(config, self.memory.clone())
    }
}
