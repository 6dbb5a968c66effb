//! The loads that read.
//!
//! A command turns its options into a [`plan::Plan`], a row of phases. The [`schedule`] hands the
//! phases to jobs, and [`show`] runs it all live.

mod consumer;
mod coverage;
mod files;
mod input;
mod job;
pub mod load;
pub mod order;
pub mod plan;
mod ranges;
mod report;
pub mod schedule;
mod showing;
pub mod timeline;
pub mod verify;

pub use showing::show;
