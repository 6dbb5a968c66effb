//! The tuner: it finds the best policy for each kind of load, and keeps finding it.
//!
//! ```
//! use uring_engine::tune::{Autopilot, Config, Memory, Tuner};
//! use uring_engine::{Control, Direction, Engine};
//!
//! let control = Control::default();
//! let tuner = Tuner::new(Config::default(), Memory::default());
//! let autopilot = Autopilot::start(&control, Direction::Read, tuner)?;
//! let engine = Engine::builder().control(&control).build()?;
//! // Every stream of this engine is now tuned.
//! let learned = autopilot.stop().entries(Direction::Read);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Tuner`] does no I/O and reads no clock: it names a policy, and is told what came of it. An
//! [`Autopilot`] is the thread that does this for the engines of a [`Control`](crate::Control).

mod config;
mod costs;
pub(crate) mod driver;
pub(crate) mod handover;
mod knee;
mod load;
mod memory;
mod pair;
mod propose;
mod search;
mod trial;
mod tuner;
mod watch;

pub use config::Config;
pub use driver::autopilot::Autopilot;
#[doc(hidden)]
pub use driver::sensor::Sensor;
pub use memory::Memory;
#[doc(hidden)]
pub use ringtune_model::Observation;
pub use ringtune_model::{Activity, Change, Gain, KeySet, Regime, TunerStatus};
pub use tuner::Tuner;

/// A millisecond, in the nanoseconds that the tuner counts.
const MS: u64 = 1_000_000;
