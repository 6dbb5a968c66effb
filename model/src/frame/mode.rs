//! What the operator has asked of the tuners.

use serde::{Deserialize, Serialize};

/// Whether policies move, are held, or are taken away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Tuners run their trials.
    Tuning,
    /// No trial runs, and each process keeps the policy that it has.
    Frozen,
    /// Every process is stock.
    Off,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 3] = [Self::Tuning, Self::Frozen, Self::Off];
    /// What every policy is called while the mode is off.
    pub const STOCK: &str = "stock";

    /// What asking for `wanted` leads to. Freezing holds things as they are, and so must not bring
    /// back what `off` took away.
    pub fn then(self, wanted: Self) -> Self {
        match (self, wanted) {
            (Self::Off, Self::Frozen) => Self::Off,
            _ => wanted,
        }
    }

    /// The word for it, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tuning => "tuning",
            Self::Frozen => "frozen",
            Self::Off => "off",
        }
    }

    /// What it means for the programs that the service tunes.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Tuning => "tuning: programs that opted in are tuned",
            Self::Frozen => "frozen: every policy is held until `ringtune thaw`",
            Self::Off => "off: the programs that opted in are stock until `ringtune thaw`",
        }
    }
}
