//! Reading: an engine, its files, and streams of their blocks.

pub(crate) mod block;
pub(crate) mod engine;
pub(crate) mod file;
pub(crate) mod stream;
