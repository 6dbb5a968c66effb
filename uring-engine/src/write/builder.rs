//! Setting a write stream up.

use ringtune_model::Direction;

use super::{WriteStream, buffer::Spare};
use crate::{
    Error, MethodKind,
    io::{
        method::{self, Opened},
        settings::{Settings, setters},
    },
};

/// The settings of a [`WriteStream`], whose pool bounds what may be dirty at once. By default it
/// uses io_uring, under a control of its own at the default policy.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(super) settings: Settings,
    pub(super) bulk: bool,
}

impl Builder {
    setters!();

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
        let spare = self.settings.pool(Spare::new)?;
        let opened = open(self.settings.method)?;
        let (queue, _) = self.settings.queue(opened, Direction::Write);
        Ok(WriteStream::new(&self, queue, spare))
    }
}
