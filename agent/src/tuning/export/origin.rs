//! Which load an export is for, and where each of its values came from.

use ringtune_model::profile::Entry;
use ringtune_model::{Key, Policy, units};

/// How a key came by its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Pinned,
    Measured,
    /// It is not the default, in a profile that does not say what was tried.
    Saved,
    Untried,
}

impl Origin {
    pub fn of(entry: &Entry, key: Key) -> Self {
        let differs = |other: Policy| entry.policy.differences(&other).contains(key);
        let has_won = entry
            .evidence
            .is_some_and(|evidence| differs(evidence.against));
        match entry.tried {
            _ if entry.pinned.contains(key) => Self::Pinned,
            tried if has_won || tried.is_some_and(|keys| keys.contains(key)) => Self::Measured,
            None if differs(Policy::INLINE) => Self::Saved,
            _ => Self::Untried,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Pinned => "pinned by hand, not learned",
            Self::Measured => "measured against other values",
            Self::Saved => "as saved, with no record of a trial",
            Self::Untried => "never tried",
        }
    }
}

/// The entry whose load moved most. Of equals it is the first.
pub fn busiest(entries: &[Entry]) -> Option<&Entry> {
    entries.iter().rev().max_by_key(|entry| entry.bytes)
}

/// Comment lines that describe `chosen`, and name the others of `entries`.
pub fn comments(chosen: &Entry, entries: &[Entry]) -> Vec<String> {
    let moved = |entry: &Entry| match entry.bytes {
        0 => entry.name(),
        bytes => format!("{} ({})", entry.name(), units::size(bytes as f64)),
    };
    let others = Vec::from_iter(entries.iter().filter(|entry| *entry != chosen).map(moved));
    let mut lines = vec![format!("# {}.", chosen.describe())];
    if !others.is_empty() {
        if chosen.bytes > 0 {
            lines.push(format!("# This load moved most: {}.", moved(chosen)));
        }
        lines.push(format!(
            "# Choose another with --regime: {}.",
            others.join(", ")
        ));
    }
    lines
}
