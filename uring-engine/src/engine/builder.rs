//! Setting an engine up.

use std::fmt;

use ringtune_model::{Direction, units};

use super::{Engine, core::Core, pins::Pins};
use crate::{
    Control, Error, MethodKind, Pool,
    method::{self, Opened},
    pool::{AnyPool, ClockPool},
};

const BLOCK_SIZES: std::ops::RangeInclusive<usize> = 512..=1 << 20;
/// The most blocks in a pool: 2 TiB of 8 KiB blocks.
const MOST_SLOTS: usize = 1 << 28;

/// The settings of an [`Engine`].
#[must_use]
pub struct Builder {
    control: Option<Control>,
    method: MethodKind,
    block_size: usize,
    pool_bytes: usize,
    pool: Option<Box<dyn Pool>>,
    register_buffers: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            control: None,
            method: MethodKind::default(),
            block_size: 8192,
            pool_bytes: 128 << 20,
            pool: None,
            register_buffers: true,
        }
    }
}

impl Builder {
    /// Follows this control's read policy, and counts in its statistics. By default the engine has
    /// a control of its own, at the default policy.
    pub fn control(mut self, control: &Control) -> Self {
        self.control = Some(control.clone());
        self
    }

    /// How to do I/O. The default is io_uring.
    pub fn method(mut self, method: MethodKind) -> Self {
        self.method = method;
        self
    }

    /// The size of a block: a power of two from 512 bytes to 1 MiB. The default is 8 KiB.
    pub fn block_size(mut self, bytes: usize) -> Self {
        self.block_size = bytes;
        self
    }

    /// The size of the pool, rounded down to whole blocks. The default is 128 MiB.
    pub fn pool_bytes(mut self, bytes: usize) -> Self {
        self.pool_bytes = bytes;
        self
    }

    /// Uses a pool of the caller's own, whose sizes replace `block_size` and `pool_bytes`.
    pub fn pool(mut self, pool: impl Pool + 'static) -> Self {
        self.pool = Some(Box::new(pool));
        self
    }

    /// Whether to register the busy parts of the pool with the ring. That makes reads cheaper, and
    /// locks those parts in memory. The default is to do so if the whole pool may be locked.
    pub fn register_buffers(mut self, register: bool) -> Self {
        self.register_buffers = register;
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
        let (block_size, bytes) = match &self.pool {
            Some(pool) => (pool.block_size(), pool.memory().len()),
            None => (self.block_size, self.pool_bytes),
        };
        check_sizes(block_size, bytes)?;
        let pool = match self.pool {
            Some(pool) => Ok(AnyPool::other(pool)),
            None => ClockPool::new(block_size, bytes / block_size).map(AnyPool::Clock),
        };
        let pins = pool.and_then(Pins::new).map_err(|error| Error::Host {
            action: format!("allocate a pool of {}", units::size(bytes as f64)),
            error,
        })?;
        let mut opened = open(self.method)?;
        let unregistered = match self.register_buffers {
            true => opened.method.register_memory(pins.memory()).err(),
            false => None,
        };
        let control = self.control.unwrap_or_default();
        let core = Core::new(pins, opened.method, control.attach(Direction::Read));
        Ok(Engine::new(
            core,
            control,
            opened.kind,
            opened.notes,
            unregistered,
        ))
    }
}

pub(crate) fn check_sizes(block_size: usize, pool_bytes: usize) -> Result<(), Error> {
    if !block_size.is_power_of_two() || !BLOCK_SIZES.contains(&block_size) {
        return Err(Error::Invalid(format!(
            "a block cannot be {block_size} bytes; give a power of two from 512 bytes to 1 MiB"
        )));
    }
    if !(1..=MOST_SLOTS).contains(&(pool_bytes / block_size)) {
        let [pool, least, most] = [pool_bytes, block_size, block_size * MOST_SLOTS]
            .map(|bytes| units::size(bytes as f64));
        return Err(Error::Invalid(format!(
            "a pool cannot be {pool}; give from one block, {least}, to {most}"
        )));
    }
    Ok(())
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Builder")
            .field("method", &self.method)
            .field("block_size", &self.block_size)
            .field("pool_bytes", &self.pool_bytes)
            .finish_non_exhaustive()
    }
}
