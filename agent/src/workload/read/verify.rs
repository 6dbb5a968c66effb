//! `--verify`: what to check, and the pages that failed.

use std::collections::BTreeSet;
use std::path::Path;

use ringtune_model::text;
use serde::Serialize;
use uring_engine::FileOptions;
use uring_engine::checksum::verify_page;

/// The blocks in each 1 GiB segment file of a relation.
const SEGMENT_BLOCKS: u32 = 131_072;
/// Bad pages beyond this many are counted but not listed.
const MAX_LISTED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Verify {
    /// Report the CRC-32 of all bytes, in the order in which they were asked for
    Crc32,
    /// Check PostgreSQL's page checksums, and name the bad pages
    Postgres,
}

/// Makes the engine check each page of the relation file at `path` as it is read.
pub fn postgres_pages(options: FileOptions, path: &Path) -> FileOptions {
    let first = first_block(path);
    options.verify(move |block, page| Ok(verify_page(page, first.wrapping_add(block as u32))?))
}

/// A checksum covers its page's number, which runs on from `16384` through `16384.1` and so on.
fn first_block(path: &Path) -> u32 {
    let segment = path
        .extension()
        .and_then(|suffix| suffix.to_str()?.parse::<u32>().ok());
    segment
        .and_then(|segment| segment.checked_mul(SEGMENT_BLOCKS))
        .unwrap_or(0)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BadPage {
    pub path: String,
    /// Counted from the start of this file.
    pub block: u64,
    pub cause: String,
}

impl BadPage {
    pub fn line(&self) -> String {
        format!(
            "{}, block {}: {}",
            text::safe(&self.path),
            self.block,
            self.cause
        )
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct BadPages {
    /// Reads that failed the check. A page that is read twice counts twice.
    #[serde(rename = "bad_pages")]
    pub count: u64,
    /// The first of them, by path and block.
    #[serde(rename = "bad")]
    pub listed: BTreeSet<BadPage>,
}

impl BadPages {
    pub fn add(&mut self, count: u64, pages: impl IntoIterator<Item = BadPage>) {
        self.count += count;
        self.listed.extend(pages);
        while self.listed.len() > MAX_LISTED {
            self.listed.pop_last();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_segment_suffix_moves_the_block_numbers() {
        let names = [
            "5/16384",
            "5/16384.2",
            "16384_vm.1",
            "18.1/16384",
            "table.bak",
            "t.20240101",
        ];
        assert_eq!(
            names.map(|name| first_block(name.as_ref())),
            [0, 262_144, 131_072, 0, 0, 0]
        );
    }
}
