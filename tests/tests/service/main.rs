//! `ringtune agent` and its clients, on the real kernel. Each agent has a folder and ports of its own.

mod control;
mod crowd;
mod devices;
mod embedders;
mod limits;
mod metrics;
mod monitoring;
mod off;
mod policies;
mod postgres;
mod privacy;
mod recording;
mod settings;
mod state;
mod steering;
mod told;
mod unit;
