//! Setting an engine up.

use std::fmt;

use ringtune_model::Direction;

use super::{Engine, core::Core, pins::Pins};
use crate::{
    Error, MethodKind, Pool,
    io::{
        method::{self, Opened},
        pool::{AnyPool, ClockPool},
        settings::{Settings, setters},
    },
};

/// The settings of an [`Engine`]. By default it uses io_uring, under a control of its own at the
/// default policy.
#[derive(Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    pool: Option<Box<dyn Pool>>,
    plain_buffers: bool,
}

impl Builder {
    setters!();

    /// Uses a pool of the caller's own, whose sizes replace `block_size` and `pool_bytes`.
    pub fn pool(mut self, pool: impl Pool + 'static) -> Self {
        self.pool = Some(Box::new(pool));
        self
    }

    /// Whether to register the busy parts of the pool with the ring. That makes reads cheaper, and
    /// locks those parts in memory. The default is to do so if the whole pool may be locked.
    pub fn register_buffers(mut self, register: bool) -> Self {
        self.plain_buffers = !register;
        self
    }

    /// Makes the engine, for the calling thread.
    pub fn build(self) -> Result<Engine, Error> {
        self.build_with(method::open)
    }

    pub(crate) fn build_with(
        self,
        open: impl FnOnce(MethodKind) -> Result<Opened, Error>,
    ) -> Result<Engine, Error> {
        let mut settings = self.settings;
        if let Some(pool) = &self.pool {
            (settings.block_size, settings.pool_bytes) = (pool.block_size(), pool.memory().len());
        }
        let pins = settings.pool(|block_size, slots| match self.pool {
            Some(pool) => Pins::new(AnyPool::other(pool)),
            None => Pins::new(AnyPool::Clock(ClockPool::new(block_size, slots)?)),
        })?;
        let mut opened = open(settings.method)?;
        let unregistered = match self.plain_buffers {
            true => None,
            false => opened.method.register_memory(pins.memory()).err(),
        };
        let (queue, control) = settings.queue(opened, Direction::Read);
        Ok(Engine::new(Core::new(pins, queue), control, unregistered))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Builder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
