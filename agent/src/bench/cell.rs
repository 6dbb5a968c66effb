//! The loads on which policies are compared.

use ringtune_model::Source;

/// The size of the blocks that the cells count in.
pub const BLOCK_BYTES: u64 = 8192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    Sequential,
    /// Shuffled runs of this many blocks.
    Random(u32),
    /// A third of the blocks, in order, as scans of a few milliseconds each.
    ShortScans,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub name: &'static str,
    pub source: Source,
    pub pattern: Pattern,
    /// How many times the consumer sums each block.
    pub work: u32,
    pub cores: usize,
    /// Whether it reads the device that takes 1 ms.
    pub slow: bool,
}

const fn cell(name: &'static str, source: Source, pattern: Pattern, work: u32) -> Cell {
    Cell {
        name,
        source,
        pattern,
        work,
        cores: 2,
        slow: false,
    }
}

use Pattern::{Random, Sequential, ShortScans};
use Source::{Cached, Cold, Direct};

pub const CELLS: [Cell; 16] = [
    cell("cached-seq", Cached, Sequential, 1),
    cell("cached-seq-work0", Cached, Sequential, 0),
    cell("cached-seq-work4", Cached, Sequential, 4),
    cell("cached-8k", Cached, Random(1), 1),
    cell("cached-32k", Cached, Random(4), 1),
    cell("cached-64k-work16", Cached, Random(8), 16),
    cell("cached-short-scans", Cached, ShortScans, 1),
    Cell {
        cores: 1,
        ..cell("cached-seq-1core", Cached, Sequential, 1)
    },
    Cell {
        cores: 1,
        ..cell("cached-8k-1core", Cached, Random(1), 1)
    },
    cell("cold-seq", Cold, Sequential, 1),
    cell("cold-8k", Cold, Random(1), 1),
    cell("direct-seq", Direct, Sequential, 1),
    cell("direct-8k", Direct, Random(1), 1),
    Cell {
        slow: true,
        ..cell("slow-cold-8k", Cold, Random(1), 1)
    },
    Cell {
        slow: true,
        ..cell("slow-direct-8k", Direct, Random(1), 1)
    },
    Cell {
        slow: true,
        ..cell("slow-direct-32k", Direct, Random(4), 1)
    },
];

/// The cells that the changing load goes through, twice.
pub const PHASES: [&str; 3] = ["cached-seq-work4", "direct-8k", "cached-8k"];

impl Cell {
    pub fn named(name: &str) -> Option<&'static Self> {
        CELLS.iter().find(|cell| cell.name == name)
    }

    /// The load, as `run --phase` takes it.
    pub fn load(&self) -> String {
        let pattern = match self.pattern {
            Sequential => "workload=seq".into(),
            Random(blocks) => format!(
                "workload=random,read-size={}",
                u64::from(blocks) * BLOCK_BYTES
            ),
            ShortScans => "workload=bitmap,scan-blocks=8192".into(),
        };
        let source = match (self.source, self.pattern) {
            (Direct, _) => ",direct",
            // Short passes keep a long run as cold as a short one.
            (Cold, Sequential) => ",evict,limit=32768",
            (Cold, _) => ",evict,limit=4096",
            _ => "",
        };
        format!("{pattern},work={}{source}", self.work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_the_cells_are_cached_and_at_most_a_quarter_slow() {
        let count = |kind: fn(&&Cell) -> bool| CELLS.iter().filter(kind).count();
        assert!(count(|cell| cell.source == Cached) * 2 >= CELLS.len());
        assert!(count(|cell| cell.slow) * 4 <= CELLS.len());
        assert!(PHASES.iter().all(|name| Cell::named(name).is_some()));
    }
}
