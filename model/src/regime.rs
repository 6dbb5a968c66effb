//! The kinds of load between which the best policy differs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::policy::words;

words! {
    /// Where the bytes come from, or go to.
    Source {
        /// The page cache.
        Cached = "cached",
        /// A device, through the page cache.
        Cold = "cold",
        /// A device, by direct I/O.
        Direct = "direct",
    }
}

/// A kind of load. The tuner keeps one policy for each, and a profile is keyed by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Regime {
    /// Where the bytes come from.
    pub source: Source,
    /// The length of a run of neighbouring blocks, as the nearest of 1, 2, 4 and 8; 16 for more.
    pub run_blocks: u32,
    /// Whether the device was seen to take half a millisecond or more over a request.
    pub slow_device: bool,
    /// Whether the consumer computes for more than about 2 us on 8 KiB.
    pub heavy_consumer: bool,
    /// Whether a core is free for a worker.
    pub spare_core: bool,
}

impl Regime {
    /// The highest `run_blocks`, which stands for a sequential scan.
    pub const SEQUENTIAL: u32 = 16;

    /// Runs of about `run_blocks` from `source`, with no slow device, a light consumer and a core
    /// to spare.
    pub fn new(source: Source, run_blocks: u32) -> Self {
        let run_blocks = 1 << run_blocks.clamp(1, Self::SEQUENTIAL).ilog2();
        Self {
            source,
            run_blocks,
            slow_device: false,
            heavy_consumer: false,
            spare_core: true,
        }
    }

    /// Whether the kernel reads ahead of the stream, in bursts of its own choosing.
    #[doc(hidden)]
    pub fn is_read_ahead(&self) -> bool {
        self.source == Source::Cold && self.run_blocks == Self::SEQUENTIAL
    }

    /// How unlike two regimes are; 0 if they are the same. The source outweighs all the rest.
    pub fn distance(&self, other: &Self) -> u32 {
        32 * u32::from(self.source != other.source)
            + 8 * u32::from(self.spare_core != other.spare_core)
            + 4 * u32::from(self.slow_device != other.slow_device)
            + 2 * self
                .run_blocks
                .max(1)
                .ilog2()
                .abs_diff(other.run_blocks.max(1).ilog2())
            + u32::from(self.heavy_consumer != other.heavy_consumer)
    }
}

/// The regime's name, such as `cached-seq` or `direct-run1-slow`.
impl fmt::Display for Regime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = match self.run_blocks {
            Self::SEQUENTIAL => format!("{}-seq", self.source),
            blocks => format!("{}-run{blocks}", self.source),
        };
        let marks = [
            (self.slow_device, "-slow"),
            (self.heavy_consumer, "-heavy"),
            (!self.spare_core, "-busy"),
        ];
        name.extend(
            marks
                .into_iter()
                .filter_map(|(holds, mark)| holds.then_some(mark)),
        );
        f.pad(&name)
    }
}

impl Regime {
    /// The regime in plain words.
    pub fn describe(&self) -> String {
        let pattern = match self.run_blocks {
            1 => "Single blocks".into(),
            Self::SEQUENTIAL => "Long runs".into(),
            blocks => format!("Runs of about {blocks} blocks"),
        };
        // Read-ahead, or a load too light to be gauged, can hide that a device is slow.
        let device = if self.slow_device {
            "slow device"
        } else {
            "device"
        };
        let source = match self.source {
            Source::Cached => "in the page cache".into(),
            Source::Cold => format!("on a {device}, buffered"),
            Source::Direct => format!("on a {device}, direct"),
        };
        let consumer = if self.heavy_consumer {
            ", with a heavy consumer"
        } else {
            ""
        };
        let cores = if self.spare_core {
            ""
        } else {
            ", with no core to spare"
        };
        format!("{pattern} {source}{consumer}{cores}")
    }

    /// Every regime.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let marked = |plain: Self| {
            (0..8).map(move |marks| Self {
                slow_device: marks & 1 != 0,
                heavy_consumer: marks & 2 != 0,
                spare_core: marks & 4 == 0,
                ..plain
            })
        };
        let runs = |&source| [1, 2, 4, 8, 16].map(|blocks| Self::new(source, blocks));
        Source::ALL.iter().flat_map(runs).flat_map(marked)
    }

    /// The regime that has this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|regime| regime.to_string().eq_ignore_ascii_case(name.trim()))
    }
}
