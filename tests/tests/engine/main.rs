//! The `uring-engine` library on the real kernel.

mod allocation;
mod embedding;
mod faults;
mod files;
mod forks;
mod guests;
mod index;
mod limits;
mod log;
mod other_rings;
mod panics;
mod ranges;
mod refusals;
mod rig;
mod streams;
mod tuned;
mod workers;
