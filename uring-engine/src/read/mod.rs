//! Reading: blocks through one thread's engine, and byte ranges from any thread.

pub(crate) mod block;
pub(crate) mod engine;
pub(crate) mod file;
pub(crate) mod ranges;
pub(crate) mod stream;
