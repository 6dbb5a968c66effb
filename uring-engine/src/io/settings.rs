//! What the builders of engines and of write streams share.

use std::{io, ops::RangeInclusive};

use ringtune_model::{Direction, units};

use super::{meter::Meter, method::Opened, queue::Queue};
use crate::{Control, Error, MethodKind};

const BLOCK_SIZES: RangeInclusive<usize> = 512..=1 << 20;
/// The most blocks in a pool: 2 TiB of 8 KiB blocks.
const MOST_SLOTS: usize = 1 << 28;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) control: Option<Control>,
    pub(crate) method: MethodKind,
    pub(crate) block_size: usize,
    pub(crate) pool_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            control: None,
            method: MethodKind::default(),
            block_size: 8192,
            pool_bytes: 128 << 20,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let (block_size, pool_bytes) = (self.block_size, self.pool_bytes);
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

    /// Checks the sizes, and calls `allocate` with those of a block and of the pool, in blocks.
    pub(crate) fn pool<P>(
        &self,
        allocate: impl FnOnce(usize, usize) -> io::Result<P>,
    ) -> Result<P, Error> {
        self.check()?;
        let (block_size, pool_bytes) = (self.block_size, self.pool_bytes);
        allocate(block_size, pool_bytes / block_size).map_err(|error| Error::Host {
            action: format!("allocate a pool of {}", units::size(pool_bytes as f64)),
            error,
        })
    }

    /// A queue for the calling thread, and the control that it follows.
    pub(crate) fn queue<J>(&self, opened: Opened, direction: Direction) -> (Queue<J>, Control) {
        let control = self.control.clone().unwrap_or_default();
        (
            Queue::new(opened, Meter::new(&control, direction, self.block_size)),
            control,
        )
    }
}

/// The setters of a builder that has a field `settings`.
macro_rules! setters {
    () => {
        /// Follows this control's policy, and counts in its statistics.
        pub fn control(mut self, control: &$crate::Control) -> Self {
            self.settings.control = Some(control.clone());
            self
        }

        /// How to do I/O.
        pub fn method(mut self, method: $crate::MethodKind) -> Self {
            self.settings.method = method;
            self
        }

        /// The size of a block: a power of two from 512 bytes to 1 MiB. The default is 8 KiB.
        pub fn block_size(mut self, bytes: usize) -> Self {
            self.settings.block_size = bytes;
            self
        }

        /// The most memory for I/O, rounded down to whole blocks. The default is 128 MiB.
        pub fn pool_bytes(mut self, bytes: usize) -> Self {
            self.settings.pool_bytes = bytes;
            self
        }
    };
}
pub(crate) use setters;
