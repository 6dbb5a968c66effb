//! What every command needs of the operating system: launching, safe saving, threads and limits.

pub mod heap;
pub mod launch;
pub mod limits;
pub mod memory;
pub mod process;
pub mod saving;
pub mod scratch;
pub mod signals;
pub mod stderr;
pub mod tasks;
pub mod thread;
pub mod usage;
