//! The `uring-engine` library on the real kernel.

mod allocation;
mod embedding;
mod faults;
mod guests;
mod index;
mod refusals;
mod rig;
mod streams;
mod workers;
