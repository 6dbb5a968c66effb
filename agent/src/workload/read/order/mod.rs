//! The orders in which `run` visits blocks.
//!
//! A pass is a row of numbered steps, and a step's block is a function of its number and the seed.
//! So memory is the same for any file, and jobs and short scans can each take a range of steps.

mod lines;
pub mod list;
mod shuffle;

use std::ops::Range;
use std::sync::Arc;

use clap::ValueEnum;

pub use shuffle::Shuffle;
use shuffle::scatter;

/// Entries on a leaf page of an index on a 4-byte key.
const BATCH_ENTRIES: u64 = 366;
/// Rows in a block of a table whose rows are about 130 bytes.
const BLOCK_ROWS: u64 = 61;
/// A bitmap scan wants one block in this many.
const BITMAP_ODDS: u64 = 3;
/// One block in this many has changed since the last vacuum.
const CHANGED_ODDS: u64 = 100;
/// Vacuum reads through unchanged blocks when there are fewer than this in a row.
const VACUUM_GAP_BLOCKS: u64 = 32;
/// One log record in this many carries its whole page, so that nothing has to be read.
const PAGE_IMAGE_ODDS: u64 = 8;
/// Half of the log's records return to the block of one of this many earlier records.
const RECENT_RECORDS: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Every block in order
    #[default]
    Seq,
    /// Every block once, in shuffled runs of --read-size
    Random,
    /// A third of the blocks, in order
    Bitmap,
    /// The 1% of blocks that changed, and the short gaps between them
    Vacuum,
    /// Every block in order, into the pool, starting with full-size reads
    Prewarm,
    /// An index scan in the table's own order, 61 rows a block
    Index,
    /// The same scan from the end
    IndexBackward,
    /// An index scan whose rows lie anywhere
    IndexRandom,
    /// An index scan that needs only 1% of the blocks
    IndexOnly,
    /// The blocks that a log refers to, half of them recently used
    Recovery,
}

impl Workload {
    pub fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }

    /// Whether steps are index entries, which come in batches.
    pub fn is_index(self) -> bool {
        self.is_correlated() || self == Self::IndexRandom
    }

    /// Whether an index gives all the rows of one block in a row.
    fn is_correlated(self) -> bool {
        matches!(self, Self::Index | Self::IndexBackward | Self::IndexOnly)
    }

    /// Whether a pass delivers each block of the input exactly once.
    pub fn reads_everything(self) -> bool {
        use Workload::{Index, IndexBackward, Prewarm, Random, Seq};
        matches!(self, Seq | Random | Prewarm | Index | IndexBackward)
    }

    /// Whether blocks go through a small ring of buffers instead of staying in the pool.
    pub fn is_bulk(self) -> bool {
        matches!(self, Self::Seq | Self::Random | Self::Bitmap | Self::Vacuum)
    }
}

/// The steps of one pass over blocks numbered from zero.
#[derive(Clone, Debug)]
pub enum Order {
    Listed(Arc<list::List>),
    /// Steps are byte ranges, and so name no block.
    Ranges(Arc<list::Ranges>),
    Generated(Generator),
}

#[derive(Clone, Debug)]
pub struct Generator {
    workload: Workload,
    blocks: u64,
    run_blocks: u64,
    seed: u64,
    runs: Shuffle,
}

impl Order {
    /// `run_blocks` is the length of the runs of `random`, at least 1.
    pub fn generate(workload: Workload, blocks: u64, run_blocks: u64, seed: u64) -> Self {
        let runs = Shuffle::new(blocks.div_ceil(run_blocks), seed);
        Self::Generated(Generator {
            workload,
            blocks,
            run_blocks,
            seed,
            runs,
        })
    }

    pub fn step_count(&self) -> u64 {
        match self {
            Self::Listed(blocks) => blocks.count(),
            Self::Ranges(ranges) => ranges.count(),
            Self::Generated(Generator {
                workload,
                blocks,
                run_blocks,
                ..
            }) => match workload {
                Workload::Random => blocks.next_multiple_of(*run_blocks),
                _ => blocks * self.block_steps(),
            },
        }
    }

    /// How many steps in a row are on one block.
    fn block_steps(&self) -> u64 {
        match self {
            Self::Generated(table) if table.workload.is_correlated() => BLOCK_ROWS,
            _ => 1,
        }
    }

    /// The steps that fall to one of `jobs` jobs. No block is split between two.
    pub fn share(&self, job: u64, jobs: u64) -> Range<u64> {
        let blocks = u128::from(self.step_count() / self.block_steps());
        let edge = |job| (blocks * u128::from(job) / u128::from(jobs)) as u64 * self.block_steps();
        edge(job)..edge(job + 1)
    }

    /// Cuts `steps` into scans of `blocks` blocks each, or leaves them as one.
    pub fn scans(
        &self,
        steps: Range<u64>,
        blocks: Option<u64>,
    ) -> impl Iterator<Item = Range<u64>> {
        pieces(
            steps,
            blocks.map_or(u64::MAX, |blocks| blocks.saturating_mul(self.block_steps())),
        )
    }

    /// Cuts `steps` into the leaf pages of an index, whose entries may need no block.
    pub fn batches(
        &self,
        steps: Range<u64>,
    ) -> impl Iterator<Item = impl Iterator<Item = Option<u64>>> {
        pieces(steps, BATCH_ENTRIES).map(move |batch| batch.map(move |step| self.block(step)))
    }

    /// The blocks of `steps`, in runs of neighbours, so that a block costs next to nothing.
    pub fn runs(&self, mut steps: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let runs = std::iter::from_fn(move || {
            let step = steps.next()?;
            Some(match self {
                Self::Listed(_) | Self::Ranges(_) => only(self.block(step)),
                Self::Generated(generator) => generator.run(step, &mut steps),
            })
        });
        runs.filter(|run| !run.is_empty())
    }

    #[inline]
    fn block(&self, step: u64) -> Option<u64> {
        match self {
            Self::Listed(blocks) => Some(blocks.at(step)),
            Self::Ranges(_) => None,
            Self::Generated(generator) => generator.block(step),
        }
    }
}

fn only(block: Option<u64>) -> Range<u64> {
    block.map_or(0..0, |block| block..block + 1)
}

fn pieces(steps: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    let end = steps.end;
    steps
        .step_by(length as usize)
        .map(move |start| start..end.min(start.saturating_add(length)))
}

impl Generator {
    /// The blocks of `step`, and of as many of the `later` steps as it takes along.
    #[inline]
    fn run(&self, step: u64, later: &mut Range<u64>) -> Range<u64> {
        let (first, most) = match self.workload {
            Workload::Seq | Workload::Prewarm => (step, u64::MAX),
            Workload::Random => {
                let (run, within) = (step / self.run_blocks, step % self.run_blocks);
                (
                    self.runs.at(run) * self.run_blocks + within,
                    self.run_blocks - within,
                )
            }
            Workload::Vacuum if self.changed(step) => {
                let mut ahead = step + 1..self.blocks.min(step + VACUUM_GAP_BLOCKS + 1);
                return step..ahead.find(|&at| self.changed(at)).unwrap_or(step + 1);
            }
            _ => return only(self.block(step)),
        };
        let length = most.min(later.end - step);
        later.start = step + length;
        first..self.blocks.min(first + length)
    }

    /// The block of a step that is not part of a longer run, if it needs one.
    #[inline]
    fn block(&self, step: u64) -> Option<u64> {
        match self.workload {
            Workload::Seq | Workload::Prewarm | Workload::Random | Workload::Vacuum => None,
            Workload::Bitmap => self.chosen(step, BITMAP_ODDS).then_some(step),
            Workload::Index => Some(step / BLOCK_ROWS),
            Workload::IndexBackward => Some(self.blocks - 1 - step / BLOCK_ROWS),
            Workload::IndexRandom => Some(self.any_block(step)),
            Workload::IndexOnly => Some(step / BLOCK_ROWS).filter(|&block| self.changed(block)),
            Workload::Recovery => self.logged_block(step),
        }
    }

    fn chosen(&self, number: u64, odds: u64) -> bool {
        scatter(self.seed, number).is_multiple_of(odds)
    }

    fn changed(&self, block: u64) -> bool {
        self.chosen(block, CHANGED_ODDS)
    }

    fn any_block(&self, step: u64) -> u64 {
        scatter(!self.seed, step) % self.blocks
    }

    fn logged_block(&self, record: u64) -> Option<u64> {
        let dice = scatter(self.seed, record);
        let back = if dice >> 63 == 0 {
            0
        } else {
            1 + (dice >> 32) % RECENT_RECORDS
        };
        (!dice.is_multiple_of(PAGE_IMAGE_ODDS)).then(|| self.any_block(record.saturating_sub(back)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const BLOCKS: u64 = 5003;

    fn blocks_of(workload: Workload, seed: u64) -> Vec<u64> {
        let order = Order::generate(workload, BLOCKS, 4, seed);
        order.runs(0..order.step_count()).flatten().collect()
    }

    #[test]
    fn a_pass_stays_in_the_file_however_it_is_cut() {
        for &workload in Workload::value_variants() {
            for blocks in [0, 1, 2, 97, 1000] {
                let order = Order::generate(workload, blocks, 4, 7);
                let end = order.step_count();
                let scans = (0..3).flat_map(|job| order.scans(order.share(job, 3), Some(10)));
                let pieces = scans.flat_map(|scan| order.runs(scan)).flatten();
                assert!(
                    pieces.eq(order.runs(0..end).flatten()),
                    "{workload:?} over {blocks}"
                );
                assert!(order.runs(0..end).flatten().all(|block| block < blocks));
                let entries = order.batches(0..end).flatten().flatten();
                assert!(!workload.is_index() || entries.eq(order.runs(0..end).flatten()));
            }
        }
    }

    #[test]
    fn random_visits_every_block_once_in_runs() {
        let mut blocks = blocks_of(Workload::Random, 1);
        assert_ne!(blocks, blocks_of(Workload::Random, 2));
        assert!(!blocks.is_sorted());
        assert!(
            blocks
                .windows(2)
                .all(|pair| pair[1] % 4 == 0 || pair[1] == pair[0] + 1)
        );
        blocks.sort_unstable();
        assert!(blocks.into_iter().eq(0..BLOCKS));
    }

    #[test]
    fn bitmap_takes_a_third_in_order() {
        let blocks = blocks_of(Workload::Bitmap, 1);
        assert!(blocks.is_sorted_by(|a, b| a < b));
        assert!((1550..1800).contains(&blocks.len()), "{}", blocks.len());
    }

    #[test]
    fn vacuum_reads_changed_blocks_and_leaves_only_long_gaps() {
        let blocks = blocks_of(Workload::Vacuum, 1);
        assert!(
            blocks_of(Workload::IndexOnly, 1)
                .iter()
                .all(|changed| blocks.contains(changed))
        );
        let mut gaps = blocks.windows(2).map(|pair| pair[1] - pair[0] - 1);
        assert!(gaps.all(|gap| gap == 0 || gap >= VACUUM_GAP_BLOCKS));
        assert!((50..600).contains(&blocks.len()), "{}", blocks.len());
    }

    #[test]
    fn the_backward_scan_mirrors_the_forward_one() {
        let forward = blocks_of(Workload::Index, 1);
        assert_eq!(forward.len() as u64, BLOCKS * BLOCK_ROWS);
        assert!(
            forward
                .into_iter()
                .rev()
                .eq(blocks_of(Workload::IndexBackward, 1))
        );
    }

    #[test]
    fn the_log_returns_to_recent_blocks() {
        let blocks = blocks_of(Workload::Recovery, 1);
        let repeats = blocks
            .windows(65)
            .filter(|recent| recent[..64].contains(&recent[64]));
        assert!(repeats.count() > blocks.len() / 5);
        assert!(blocks.iter().collect::<HashSet<_>>().len() > blocks.len() / 2);
    }
}
