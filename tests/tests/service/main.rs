//! `ringtune agent` and its clients, on the real kernel. Each agent has a folder and ports of its own.

mod control;
mod embedders;
mod metrics;
mod recording;
mod settings;
mod steering;
mod unit;
