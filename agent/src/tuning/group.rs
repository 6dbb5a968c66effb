//! The tuned things of one kind, and how each is known.

use std::time::Duration;

use anyhow::Result;
use ringtune_model::frame::{Frame, Subject};
use serde::{Deserialize, Serialize};

use super::{Benefit, Mode, Pin};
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

    /// Every one of its things.
    fn all(&self) -> Vec<Tuned> {
        self.tuned()
    }

    /// What it has done for the programs that have no tuner, and so are in no journal.
    fn benefits(&self) -> Vec<Benefit> {
        Vec::new()
    }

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
    /// What it has moved lately, if it is a [`Member`](super::Member), whose changes are in the journal.
    pub load: Option<f64>,
}

impl Tuned {
    pub fn new(program: Program, pid: u32, link: Option<u64>, subject: Subject) -> Self {
        Self {
            program,
            pid,
            address: Address { group: 0, link },
            subject,
            load: None,
        }
    }
}

/// How a program opted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Program {
    pub kind: Kind,
    pub uid: u32,
    /// It comes from outside: pass it through `text::safe` to print it.
    pub name: String,
}

impl Program {
    /// The name of the program that loads the extension.
    pub const POSTGRES: &str = "postgres";

    /// A name as the kernel keeps it, in one letter case. Users' names for programs are compared so.
    pub fn plain_name(name: &str) -> String {
        const LONGEST_BYTES: usize = 15;
        let name = name.trim().as_bytes();
        String::from_utf8_lossy(&name[..name.len().min(LONGEST_BYTES)]).to_ascii_lowercase()
    }

    /// The name of its processes. The scans on a device are named after that too.
    pub fn process_name(&self) -> &str {
        match self.kind {
            Kind::Hinted => Self::POSTGRES,
            _ => &self.name,
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.uid, self.process_name()) == (other.kind, other.uid, other.process_name())
    }

    pub fn is_called(&self, name: &str) -> bool {
        Self::plain_name(&self.name) == Self::plain_name(name)
    }

    pub fn steered(pid: u32) -> Option<Self> {
        process::identify(pid).map(|(name, uid)| Self {
            kind: Kind::Steered,
            uid,
            name,
        })
    }
}
