//! Gives each process the tuner that the settings and the state call for.

use std::sync::{Arc, Mutex};

use ringtune_model::Direction;
use uring_engine::tune::Config;

use super::programs::Plans;
use crate::os::thread::lock;
use crate::steer::expected::Expected;
use crate::steer::{Terms, terms};
use crate::tuning::{Program, Setup, Store};

pub struct Choices {
    pub store: Arc<Store>,
    pub expected: Expected,
    pub plans: Mutex<Plans>,
}

impl Choices {
    /// `auto` has the terms on which such a program is tuned. Only a tuner adds to what is learned.
    pub fn setup(&self, program: &Program, direction: Direction, auto: Config) -> Setup {
        let mut setup = lock(&self.plans).setup(&program.name, direction, auto);
        if setup.is_tuned() {
            setup.memory = self.store.memory(program, direction);
        }
        setup
    }

    pub fn terms(self: &Arc<Self>, tune_workers: bool) -> Terms {
        let (choices, auto) = (Arc::clone(self), terms::config(tune_workers));
        Terms {
            default: lock(&self.plans).common(auto.clone()),
            of: Arc::new(move |program, pid| {
                choices.expected.note(program, pid);
                choices.setup(program, Direction::Read, auto.clone())
            }),
            allowed: terms::steerable(tune_workers),
        }
    }
}
