//! The probes, `trace` and `check`, on the real kernel and in guests.

mod check;
mod command;
mod counts;
mod devices;
mod findings;
mod guests;
mod lifetime;
mod rig;
mod trace;
