//! What every command needs of the operating system: safe output, threads, and the host's limits.

pub mod limits;
pub mod memory;
pub mod output;
pub mod thread;
