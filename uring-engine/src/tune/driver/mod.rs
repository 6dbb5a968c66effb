//! The threads that drive tuners. Only here does tuning read a clock or ask the host.

pub(crate) mod autopilot;
mod host;
pub(crate) mod link;
pub(crate) mod sensor;
mod tuned;
