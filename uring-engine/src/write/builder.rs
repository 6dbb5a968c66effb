//! Setting a write stream up.

use ringtune_model::{Direction, units};

use super::{WriteStream, buffer::Spare, queue::Queue};
use crate::{
    Control, Error, MethodKind,
    engine::check_sizes,
    method::{self, Opened},
};

/// The settings of a [`WriteStream`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    control: Option<Control>,
    method: MethodKind,
    pub(super) block_size: usize,
    pool_bytes: usize,
    pub(super) bulk: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            control: None,
            method: MethodKind::default(),
            block_size: 8192,
            pool_bytes: 128 << 20,
            bulk: false,
        }
    }
}

impl Builder {
    /// Follows this control's write policy, and counts in its statistics. By default the stream has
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

    /// The most that may be dirty at once, rounded down to whole blocks. The default is 128 MiB.
    pub fn pool_bytes(mut self, bytes: usize) -> Self {
        self.pool_bytes = bytes;
        self
    }

    /// Starts a write whenever `combine` blocks wait, and so keeps to a small ring of buffers.
    /// By default blocks wait for a flush or a full pool, which lets more of them merge.
    pub fn bulk(mut self, bulk: bool) -> Self {
        self.bulk = bulk;
        self
    }

    /// Makes the stream, for the calling thread.
    pub fn build(self) -> Result<WriteStream, Error> {
        self.build_with(method::open)
    }

    pub(super) fn build_with(
        self,
        open: impl FnOnce(MethodKind) -> Result<Opened, Error>,
    ) -> Result<WriteStream, Error> {
        check_sizes(self.block_size, self.pool_bytes)?;
        let spare = Spare::new(self.block_size, self.pool_bytes / self.block_size);
        let spare = spare.map_err(|error| Error::Host {
            action: format!("allocate a pool of {}", units::size(self.pool_bytes as f64)),
            error,
        })?;
        let opened = open(self.method)?;
        let meter = (self.control.clone().unwrap_or_default()).attach(Direction::Write);
        let queue = Queue::new(opened.method, meter);
        Ok(WriteStream::new(
            &self,
            queue,
            spare,
            opened.kind,
            opened.notes,
        ))
    }
}
