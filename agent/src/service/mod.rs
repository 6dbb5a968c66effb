//! The service, `ringtune agent`.

mod agent;
mod choices;
pub mod daemon;
mod embedders;
pub mod folders;
mod gone;
pub mod import;
mod log;
mod metrics;
mod programs;
pub mod settings;
mod trust;
mod view;

#[cfg(test)]
pub use {embedders::checked, metrics::respond, settings::Settings};
