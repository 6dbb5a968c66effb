//! Drives tuners, whatever they tune, and keeps what they have learned.
//!
//! A [`Driver`] joins one [`Tunable`] thing to its tuner. A [`Group`] holds the drivers of one kind,
//! and [`Tuners`] holds a command's groups, runs their loops, and takes the operator's commands.

mod curves;
mod driver;
pub mod export;
mod group;
mod imports;
mod journal;
mod knee;
mod knees;
mod member;
mod plan;
mod remarks;
mod saving;
mod setup;
mod shares;
mod store;
mod stream;
mod tuners;
mod view;
pub mod words;

pub use curves::SavedCurves;
pub use driver::{Decider, Driver, Pin, Tunable};
pub use group::{Address, Group, Kind, Program, Tuned};
pub use journal::{Benefit, History, Journal, ProcessChange, Reporter, host_ns};
pub use knee::{Load, Room, size_name};
pub use knees::{Knees, Streams};
pub use member::Member;
pub use plan::{EngineArgs, Plan, PolicyArgs};
pub use remarks::Remarks;
pub use ringtune_model::frame::Mode;
pub use setup::Setup;
pub use shares::{Claim, Claimant};
pub use store::Store;
#[cfg(test)]
pub use store::parse_mode;
pub use stream::OwnStream;
pub use tuners::Tuners;
pub use view::View;
