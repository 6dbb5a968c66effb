//! The probes, `trace` and `check`, on the real kernel and in guests.

mod account;
mod advice;
mod check;
mod command;
mod counts;
mod devices;
mod failures;
mod files;
mod findings;
mod guests;
mod healthy;
mod lifetime;
mod light;
mod postgres;
mod rig;
mod trace;
