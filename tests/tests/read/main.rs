//! `run`, `demo` and `sweep`, from the command line, against the real kernel.

mod control;
mod coverage;
mod data;
mod delivery;
mod demo;
mod footprint;
mod kernel;
mod postgres;
mod ranges;
mod refusals;
mod sweep;
mod workloads;
