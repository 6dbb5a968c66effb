//! The loads that this process puts on its own engines.
//!
//! A [`Runner`] tunes and shows a command's work, and a [`Supervisor`] runs its jobs: threads with
//! an engine each.

mod jobs;
mod outcome;
pub mod read;
mod runner;
pub mod write;

pub use jobs::{Jobs, Stop, Supervisor};
pub use outcome::Outcome;
pub use runner::Runner;
