//! The names of a policy's settings, and sets of them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Policy, PolicyError, words};
use crate::text;

words! {
    /// One setting of a [`Policy`].
    Key {
        /// See [`Policy::async_blocks`].
        AsyncBlocks = "async_blocks",
        /// See [`Policy::async_depth`].
        AsyncDepth = "async_depth",
        /// See [`Policy::async_share`].
        AsyncShare = "async_share",
        /// See [`Policy::depth`].
        Depth = "depth",
        /// See [`Policy::combine`].
        Combine = "combine",
        /// See [`Policy::workers`].
        Workers = "workers",
        /// See [`Policy::ramp`].
        Ramp = "ramp",
        /// See [`Policy::complete`].
        Complete = "complete",
    }
}

impl Key {
    /// What the key means, in one line.
    pub const fn meaning(self) -> &'static str {
        match self {
            Self::AsyncBlocks => "a buffered I/O of at least this many blocks may go to a worker",
            Self::AsyncDepth => "so may one that brings the I/Os in flight to this many",
            Self::AsyncShare => "share of those I/Os that is handed over",
            Self::Depth => "most I/Os in flight per stream",
            Self::Combine => "most blocks per I/O",
            Self::Workers => "cap on kernel workers",
            Self::Ramp => "when look-ahead grows",
            Self::Complete => "where completion work runs",
        }
    }

    pub(super) fn range(self) -> RangeInclusive<u32> {
        match self {
            Self::AsyncBlocks | Self::Combine => 1..=Policy::MAX_COMBINE,
            Self::Workers => 1..=Policy::MAX_WORKERS,
            _ => 1..=Policy::MAX_DEPTH,
        }
    }

    pub(super) fn accepts(self) -> String {
        let number = format!("a whole number from 1 to {}", self.range().end());
        match self {
            Self::AsyncBlocks | Self::AsyncDepth => format!("{number}, or off"),
            Self::AsyncShare => "a number from 0 to 1, such as 0.5, or auto".into(),
            Self::Depth | Self::Combine => number,
            Self::Workers => format!("{number}, or kernel"),
            Self::Ramp => "on-io, on-wait or fixed".into(),
            Self::Complete => "caller or pool".into(),
        }
    }
}

impl FromStr for Key {
    type Err = PolicyError;

    fn from_str(word: &str) -> Result<Self, PolicyError> {
        Self::named(word).ok_or_else(|| PolicyError::UnknownKey {
            key: text::excerpt(word),
            nearest: text::nearest(word, Self::ALL.iter().map(|key| key.name())),
        })
    }
}

/// A set of keys, such as those that a tuner may move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeySet(u32);

impl KeySet {
    /// Every key.
    pub fn all() -> Self {
        Key::ALL.iter().copied().collect()
    }

    /// Whether `key` is in the set.
    pub const fn contains(self, key: Key) -> bool {
        self.0 & 1 << key as u32 != 0
    }

    /// Whether it has no key.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// This set and `key`.
    #[must_use]
    pub const fn with(self, key: Key) -> Self {
        Self(self.0 | 1 << key as u32)
    }

    /// This set less `key`.
    #[must_use]
    pub const fn without(self, key: Key) -> Self {
        Self(self.0 & !(1 << key as u32))
    }

    /// The keys, in the order of the manual.
    pub fn iter(self) -> impl Iterator<Item = Key> {
        Key::ALL
            .iter()
            .copied()
            .filter(move |key| self.contains(*key))
    }
}

/// The keys' names, with spaces between.
impl fmt::Display for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.iter().map(Key::name)).join(" "))
    }
}

impl Serialize for KeySet {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl FromIterator<Key> for KeySet {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        keys.into_iter().fold(Self::default(), Self::with)
    }
}
