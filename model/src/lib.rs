//! The types that ringtune's parts share: policies, measurements, frames and profiles.
//!
//! Nothing here touches io_uring or BPF.

pub mod curve;
pub mod finding;
pub mod frame;
mod gain;
mod histogram;
pub mod kernel;
mod observation;
mod policy;
pub mod profile;
mod ratio;
mod regime;
pub mod scan;
pub mod stream;
pub mod text;
mod tuner;
pub mod units;

pub use gain::Gain;
pub use histogram::{Distribution, Histogram};
pub use observation::{Observation, Probed};
pub use policy::{Complete, Direction, Key, KeySet, Policy, PolicyError, Ramp};
pub use profile::Profile;
pub use ratio::Ratio;
pub use regime::{Regime, Source};
pub use tuner::{Activity, Change, Trial, TunerStatus};
