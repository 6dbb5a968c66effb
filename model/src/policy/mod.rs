//! The policy: which reads go to a kernel worker, and how many are in flight.

mod key;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;
pub use key::{Key, KeySet};

/// Declares an enum whose variants are spelled as fixed words in flags, JSON and profiles.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every value, in the order of the manual.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The word for this value.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            /// The value that `word` names, in any letter case and with `-` or `_`.
            pub fn named(word: &str) -> Option<Self> {
                let plain = |word: &str| word.trim().to_ascii_lowercase().replace('-', "_");
                Self::ALL.iter().copied().find(|value| plain(value.name()) == plain(word))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use words;

words! {
    /// Which way data moves. Each direction has its own policy.
    Direction {
        /// From files to memory.
        Read = "read",
        /// From memory to files.
        Write = "write",
    }
}

words! {
    /// When a stream's look-ahead grows.
    Ramp {
        /// It doubles whenever the consumer reaches an I/O.
        OnIo = "on-io",
        /// It doubles only when the consumer had to wait.
        OnWait = "on-wait",
        /// It stands at its limit from the start.
        Fixed = "fixed",
    }
}

words! {
    /// Where an I/O is verified and finished.
    Complete {
        /// In the thread that asked for it.
        Caller = "caller",
        /// In a pool of threads.
        Pool = "pool",
    }
}

/// Why a key or a value was refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// No key has this name.
    #[error("unknown key `{key}`; the nearest valid key is `{nearest}`")]
    UnknownKey {
        /// The name as given.
        key: String,
        /// The valid name that is most like it.
        nearest: &'static str,
    },
    /// The key cannot take this value.
    #[error("{key} cannot be `{value}`; give {}", key.accepts())]
    BadValue {
        /// The key.
        key: Key,
        /// The value as given.
        value: String,
    },
}

/// How a stream issues its I/O.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Policy {
    /// A buffered I/O of at least this many blocks is eligible for a worker. `None` is off.
    pub async_blocks: Option<u32>,
    /// So is one that brings the I/Os in flight to at least this many. `None` is off.
    pub async_depth: Option<u32>,
    /// The share of eligible I/Os that is handed over, from 0 to 1, evenly spread.
    pub async_share: f64,
    /// `async_share=auto`: a read stream hands over what its workers can finish in time, and never
    /// sleeps on one while it could copy. Whatever cannot do that follows `async_share`.
    #[serde(default)]
    pub async_balanced: bool,
    /// The most I/Os in flight per stream.
    pub depth: u32,
    /// The most blocks per I/O.
    pub combine: u32,
    /// The cap on kernel workers. `None` leaves the kernel's own.
    pub workers: Option<u32>,
    /// When look-ahead grows.
    pub ramp: Ramp,
    /// Where completion work runs.
    pub complete: Complete,
}

impl Policy {
    /// The highest `depth` and `async_depth`.
    pub const MAX_DEPTH: u32 = 1024;
    /// The highest `combine` and `async_blocks`.
    pub const MAX_COMBINE: u32 = 128;
    /// The highest `workers`.
    pub const MAX_WORKERS: u32 = 1024;

    /// PostgreSQL 19's rule.
    pub const PG19: Self = Self {
        async_blocks: Some(4),
        async_depth: Some(5),
        async_share: 1.0,
        async_balanced: false,
        depth: 16,
        combine: 16,
        workers: None,
        ramp: Ramp::OnWait,
        complete: Complete::Caller,
    };
    /// PostgreSQL 18's rule.
    pub const PG18: Self = Self {
        async_blocks: None,
        async_depth: Some(6),
        ramp: Ramp::OnIo,
        ..Self::PG19
    };
    /// [`Self::PG19`] with nothing handed over.
    pub const INLINE: Self = Self {
        async_blocks: None,
        async_depth: None,
        ..Self::PG19
    };
    /// [`Self::PG19`] with every buffered I/O handed over.
    pub const ASYNC: Self = Self {
        async_blocks: Some(1),
        async_depth: Some(1),
        ..Self::PG19
    };

    /// The fixed policies that have names.
    pub const NAMED: &'static [(&'static str, Self)] = &[
        ("pg18", Self::PG18),
        ("pg19", Self::PG19),
        ("inline", Self::INLINE),
        ("async", Self::ASYNC),
    ];

    /// The fixed policy of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let found = Self::NAMED
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found.map(|(_, policy)| *policy)
    }

    /// Whether a buffered I/O of `blocks`, which brings the I/Os in flight to `in_flight`, is
    /// eligible for a worker.
    #[inline]
    pub fn eligible(&self, blocks: u32, in_flight: u32) -> bool {
        self.async_blocks.is_some_and(|least| blocks >= least)
            || self.async_depth.is_some_and(|least| in_flight >= least)
    }

    /// The most blocks that a stream may pin ahead of its consumer, in a pool of `pool_blocks`.
    ///
    /// PostgreSQL's rules at their default `depth` and `combine` have the limit that it gives each
    /// backend. Any other policy has room for all its I/Os.
    #[doc(hidden)]
    pub fn pin_limit(&self, pool_blocks: usize) -> u32 {
        /// The processes among which a default server divides its buffers.
        const PROCESSES: usize = 174;
        const DEFAULT_BUFFERS: usize = 16384;
        let room = (self.depth + 1) * self.combine;
        match self.is_postgresql() {
            true => (pool_blocks.max(DEFAULT_BUFFERS) / PROCESSES).min(room as usize) as u32,
            false => room,
        }
    }

    fn is_postgresql(&self) -> bool {
        let rule = Self {
            workers: None,
            complete: Complete::Caller,
            ..*self
        };
        [Self::PG18, Self::PG19].contains(&rule)
    }

    /// What this policy stands for in `direction`. PostgreSQL's rules hand over reads alone.
    #[doc(hidden)]
    #[must_use]
    pub fn for_direction(mut self, direction: Direction) -> Self {
        if direction == Direction::Write && self.is_postgresql() {
            (self.async_blocks, self.async_depth) = (None, None);
        }
        self
    }

    /// Makes it `async_share=auto`.
    pub fn balance(&mut self) {
        (self.async_share, self.async_balanced) = (0.5, true);
    }

    /// Whether any buffered I/O could be handed to a worker.
    pub fn hands_over(&self) -> bool {
        self.async_share > 0.0 && self.eligible(self.combine, self.depth)
    }

    /// The value of `key`, as [`Self::set`] reads it.
    pub fn get(&self, key: Key) -> String {
        let or = |number: Option<u32>, word: &str| number.map_or(word.into(), |n| n.to_string());
        match key {
            Key::AsyncBlocks => or(self.async_blocks, "off"),
            Key::AsyncDepth => or(self.async_depth, "off"),
            Key::AsyncShare if self.async_balanced => "auto".into(),
            Key::AsyncShare => self.async_share.to_string(),
            Key::Depth => self.depth.to_string(),
            Key::Combine => self.combine.to_string(),
            Key::Workers => or(self.workers, "kernel"),
            Key::Ramp => self.ramp.to_string(),
            Key::Complete => self.complete.to_string(),
        }
    }

    /// The same for people to read. A threshold that is off is `never`, since `off` is also a mode.
    pub fn shown(&self, key: Key) -> String {
        self.get(key).replace("off", "never")
    }

    /// Sets `key` from text. A bad value leaves the policy as it was.
    pub fn set(&mut self, key: Key, value: &str) -> Result<(), PolicyError> {
        let value = value.trim();
        let bad = || PolicyError::BadValue {
            key,
            value: text::excerpt(value),
        };
        let number = || {
            value
                .parse()
                .ok()
                .filter(|n| key.range().contains(n))
                .ok_or_else(bad)
        };
        let number_or = |word: &str| match value.eq_ignore_ascii_case(word) {
            true => Ok(None),
            false => number().map(Some),
        };
        let threshold = || number_or("off").or_else(|_| number_or("never"));
        match key {
            Key::AsyncBlocks => self.async_blocks = threshold()?,
            Key::AsyncDepth => self.async_depth = threshold()?,
            Key::AsyncShare if value.eq_ignore_ascii_case("auto") => self.balance(),
            Key::AsyncShare => {
                let share = value
                    .parse()
                    .ok()
                    .filter(|share| (0.0..=1.0).contains(share));
                self.async_share = share.map(f64::abs).ok_or_else(bad)?;
                self.async_balanced = false;
            }
            Key::Depth => self.depth = number()?,
            Key::Combine => self.combine = number()?,
            Key::Workers => self.workers = number_or("kernel")?,
            Key::Ramp => self.ramp = Ramp::named(value).ok_or_else(bad)?,
            Key::Complete => self.complete = Complete::named(value).ok_or_else(bad)?,
        }
        Ok(())
    }

    /// Checks that every key is within its limits.
    pub fn validate(&self) -> Result<(), PolicyError> {
        Key::ALL
            .iter()
            .try_for_each(|&key| { *self }.set(key, &self.get(key)))
    }

    /// This policy with the values that `other` has for `keys`.
    #[must_use]
    pub fn with(mut self, other: &Self, keys: KeySet) -> Self {
        for key in keys.iter() {
            match key {
                Key::AsyncBlocks => self.async_blocks = other.async_blocks,
                Key::AsyncDepth => self.async_depth = other.async_depth,
                Key::AsyncShare => {
                    self.async_share = other.async_share;
                    self.async_balanced = other.async_balanced;
                }
                Key::Depth => self.depth = other.depth,
                Key::Combine => self.combine = other.combine,
                Key::Workers => self.workers = other.workers,
                Key::Ramp => self.ramp = other.ramp,
                Key::Complete => self.complete = other.complete,
            }
        }
        self
    }

    /// The keys on which the two policies differ.
    pub fn differences(&self, other: &Self) -> KeySet {
        let differs = |key: &Key| self.with(other, KeySet::from_iter([*key])) != *self;
        Key::ALL.iter().copied().filter(differs).collect()
    }

    /// What changes on the way to `other`, such as `depth 16 → 64, ramp on-wait → fixed`.
    pub fn describe_change(&self, other: &Self) -> String {
        let step = |key| format!("{key} {} → {}", self.get(key), other.get(key));
        self.differences(other)
            .iter()
            .map(step)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::PG19
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = Key::ALL
            .iter()
            .map(|&key| format!("{key}={}", self.get(key)))
            .collect();
        f.pad(&pairs.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use ringtune_fuzz::{as_text, taken, target};

    use super::*;

    #[test]
    fn every_key_reads_back_what_it_shows() {
        for (_, named) in Policy::NAMED {
            let mut policy = Policy {
                depth: 3,
                workers: Some(2),
                async_share: 0.25,
                ..Policy::PG18
            };
            for &key in Key::ALL {
                policy.set(key, &named.get(key).to_uppercase()).unwrap();
            }
            assert_eq!(policy, *named);
        }
    }

    #[test]
    fn zero_absurd_and_non_numeric_values_are_refused() {
        for &key in Key::ALL {
            for value in ["", "-1", "99999999999", "1025", "NaN", "inf", "deep", "0,5"] {
                let mut policy = Policy::PG19;
                let error = policy.set(key, value).unwrap_err().to_string();
                assert!(
                    error.contains(key.name()) && error.contains("give"),
                    "{error}"
                );
                assert_eq!(policy, Policy::PG19);
            }
        }
        assert!(
            Policy {
                depth: 0,
                ..Policy::PG19
            }
            .validate()
            .is_err()
        );
    }

    #[test]
    fn an_unknown_key_gets_the_nearest_name() {
        let error = "async_dpeth".parse::<Key>().unwrap_err();
        assert!(error.to_string().ends_with("`async_depth`"), "{error}");
        assert_eq!("Async-Blocks".parse(), Ok(Key::AsyncBlocks));
    }

    #[test]
    fn either_threshold_makes_a_read_eligible() {
        assert!(!Policy::PG19.eligible(3, 4));
        assert!(Policy::PG19.eligible(4, 1) && Policy::PG19.eligible(1, 5));
        assert!(!Policy::PG18.eligible(128, 5) && Policy::PG18.eligible(1, 6));
        assert!(!Policy::INLINE.eligible(128, 1024) && Policy::ASYNC.eligible(1, 1));
    }

    #[test]
    fn postgresqls_rules_have_its_pin_limit_and_leave_writes_alone() {
        for rule in [Policy::PG18, Policy::PG19] {
            assert_eq!([16384, 1 << 20].map(|pool| rule.pin_limit(pool)), [94, 272]);
            assert_eq!(Policy { depth: 64, ..rule }.pin_limit(16384), 65 * 16);
            assert!(!rule.for_direction(Direction::Write).hands_over());
            assert_eq!(rule.for_direction(Direction::Read), rule);
        }
        assert!(Policy::ASYNC.for_direction(Direction::Write).hands_over());
    }

    #[test]
    fn fuzz_policy_keys() {
        let parse = |text: &str| {
            let ((key, value), mut policy) = (
                text.split_once('=').unwrap_or((text, "")),
                Policy::default(),
            );
            let set = taken(key.parse().and_then(|key| policy.set(key, value)));
            policy.validate().unwrap();
            set.is_some()
        };
        target!(
            "policy_keys",
            2000,
            [
                "depth=32",
                "async_share=0.5",
                "async_share=auto",
                "async-blocks=off",
                "workers=1",
                "ramp=on-io",
            ],
            as_text(parse),
        );
    }
}
