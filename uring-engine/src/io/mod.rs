//! What reads and writes share: the methods, the completion queue, the pool, files and counters.

pub(crate) mod control;
pub(crate) mod descriptors;
pub(crate) mod error;
pub(crate) mod file;
pub(crate) mod fork;
pub(crate) mod memory;
pub(crate) mod meter;
pub(crate) mod method;
pub(crate) mod pool;
pub(crate) mod progress;
pub(crate) mod queue;
pub(crate) mod settings;
pub(crate) mod tally;
pub(crate) mod threading;
