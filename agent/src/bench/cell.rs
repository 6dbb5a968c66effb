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

/// A device besides the user's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disk {
    /// About 0.3 ms.
    Quick,
    /// About 1 ms.
    Slow,
    /// About 4 ms.
    Slower,
    /// About 1.4 ms, and a few thousand reads a second at most.
    Capped,
}

impl Disk {
    /// The option that names its folder.
    pub fn option(self) -> &'static str {
        match self {
            Self::Quick => "--quick-dir",
            Self::Slow => "--slow-dir",
            Self::Slower => "--slower-dir",
            Self::Capped => "--capped-dir",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub name: &'static str,
    pub source: Source,
    pub pattern: Pattern,
    /// How many times the consumer sums each block.
    pub work: u32,
    pub cores: usize,
    pub disk: Option<Disk>,
}

const fn cell(name: &'static str, source: Source, pattern: Pattern, work: u32) -> Cell {
    Cell {
        name,
        source,
        pattern,
        work,
        cores: 2,
        disk: None,
    }
}

const fn on(disk: Disk, name: &'static str, source: Source, blocks: u32) -> Cell {
    Cell {
        disk: Some(disk),
        ..cell(name, source, Random(blocks), 1)
    }
}

use Pattern::{Random, Sequential, ShortScans};
use Source::{Cached, Cold, Direct};

pub const CELLS: [Cell; 20] = [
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
    on(Disk::Slow, "slow-cold-8k", Cold, 1),
    on(Disk::Slow, "slow-direct-8k", Direct, 1),
    on(Disk::Slow, "slow-direct-32k", Direct, 4),
    on(Disk::Quick, "quick-direct-8k", Direct, 1),
    on(Disk::Slower, "slower-direct-8k", Direct, 1),
    on(Disk::Capped, "capped-cold-8k", Cold, 1),
    on(Disk::Capped, "capped-direct-8k", Direct, 1),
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
    fn more_cells_are_cached_than_are_on_added_disks() {
        let count = |kind: fn(&&Cell) -> bool| CELLS.iter().filter(kind).count();
        assert!(count(|cell| cell.source == Cached) > count(|cell| cell.disk.is_some()));
        assert!(PHASES.iter().all(|name| Cell::named(name).is_some()));
    }
}
