//! The tuned things of one kind, and how each is known.

use std::time::Duration;

use anyhow::Result;
use ringtune_model::frame::{Frame, Subject};
use serde::{Deserialize, Serialize};

use super::{Mode, Pin};
use crate::os::process;

/// Finds the things of one kind, and keeps a [`Driver`](super::Driver) for each.
pub trait Group: Send {
    /// How long the loop waits before the next look. A group that steps its own drivers, as
    /// measurements come in, gives `None` from the start, and has no loop.
    fn wait(&self) -> Option<Duration> {
        None
    }

    /// Steps each driver that is due.
    fn look(&mut self) {}

    /// Passes a mode to each driver, and to those that come later.
    fn set_mode(&mut self, mode: Mode);

    /// Passes a pin to the driver that has this `link`. Says whom it concerns.
    fn pin(&mut self, link: Option<u64>, pin: &Pin) -> Result<String>;

    /// The things that are worth showing.
    fn tuned(&self) -> Vec<Tuned>;

    /// Adds to a frame what only this group knows.
    fn add_to(&self, _: &mut Frame) {}

    /// Lines for the user that have not been taken yet.
    fn take_news(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// Where a pin goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The group's place among those of its [`Tuners`](super::Tuners).
    pub(super) group: usize,
    /// Which of the group's things, unless they are all pinned together.
    pub(super) link: Option<u64>,
}

/// One thing that is being tuned. Its statistics are totals.
#[derive(Clone, Debug)]
pub struct Tuned {
    pub program: Program,
    pub pid: u32,
    pub address: Address,
    pub subject: Subject,
}

impl Tuned {
    pub fn new(program: Program, pid: u32, link: Option<u64>, subject: Subject) -> Self {
        Self {
            program,
            pid,
            address: Address { group: 0, link },
            subject,
        }
    }
}

/// How a program opted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Steered,
    Embedded,
    /// By loading the PostgreSQL extension.
    Hinted,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Steered, Self::Embedded, Self::Hinted];

    pub fn name(self) -> &'static str {
        match self {
            Self::Steered => "steered",
            Self::Embedded => "embedded",
            Self::Hinted => "hinted",
        }
    }
}

/// The processes that learn together: those of one user with one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub kind: Kind,
    pub uid: u32,
    /// It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
}

impl Program {
    pub fn steered(pid: u32) -> Option<Self> {
        process::identify(pid).map(|(name, uid)| Self {
            kind: Kind::Steered,
            uid,
            name,
        })
    }
}
