//! The service, `ringtune agent`.

mod agent;
pub mod daemon;
mod embedders;
pub mod folders;
mod log;
mod metrics;
pub mod settings;
mod trust;
mod view;

#[cfg(test)]
pub use {embedders::checked, metrics::respond, settings::Settings};
