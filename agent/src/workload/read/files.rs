//! A phase's input as one job's engine has it open, and the names of its blocks.

use std::ops::Range;

use anyhow::Result;
use uring_engine::{BlockId, Engine, File, FileOptions, Stripe};

use super::input::Input;
use super::plan::{Phase, Setup};
use super::verify::{self, Verify};

pub struct Files<'a> {
    input: &'a Input,
    members: Vec<File>,
    pub stripe: Option<Stripe>,
}

impl<'a> Files<'a> {
    pub fn open(engine: &Engine, setup: &Setup, phase: &'a Phase) -> Result<Self> {
        let members = phase.input.paths.iter().map(|path| {
            let mut options = FileOptions::new().direct(phase.load.direct);
            if setup.verify == Some(Verify::Postgres) {
                options = verify::postgres_pages(options, path);
            }
            engine.open_with(path, options)
        });
        let members = members.collect::<Result<Vec<_>, _>>()?;
        let stripe = setup
            .stripe_blocks
            .map(|unit| Stripe::new(members.clone(), unit));
        Ok(Self {
            input: &phase.input,
            stripe: stripe.transpose()?,
            members,
        })
    }

    /// Drops the files' blocks from the pool.
    pub fn invalidate(&self) {
        self.members.iter().for_each(File::invalidate);
    }

    /// The name of the input's `block`, and how many blocks from there are known to be in a row.
    #[inline]
    pub fn locate(&self, block: u64) -> (BlockId, u64) {
        if let Some(stripe) = &self.stripe {
            return (stripe.block(block), 1);
        }
        let (file, numbers) = self.input.locate(block);
        (
            self.members[file].block(numbers.start),
            numbers.end - numbers.start,
        )
    }

    /// The names of the blocks of `runs`, none of which may be empty.
    pub fn blocks(&self, runs: impl Iterator<Item = Range<u64>>) -> impl Iterator<Item = BlockId> {
        Blocks {
            files: self,
            runs,
            rest: 0..0,
            next: self.members[0].block(0),
            left: 0,
        }
    }
}

/// Looks a file up once for each run, and then only counts.
struct Blocks<'a, R> {
    files: &'a Files<'a>,
    runs: R,
    /// What comes after `next` and the blocks in a row with it, of the run in hand.
    rest: Range<u64>,
    next: BlockId,
    /// How many blocks are in a row from `next` on.
    left: u64,
}

impl<R: Iterator<Item = Range<u64>>> Blocks<'_, R> {
    /// Out of line, so that what is left of `next` is small enough to be inlined in the stream.
    #[inline(never)]
    fn refill(&mut self) -> Option<()> {
        if self.rest.is_empty() {
            self.rest = self.runs.next()?;
        }
        let (first, in_a_row) = self.files.locate(self.rest.start);
        (self.next, self.left) = (first, in_a_row.min(self.rest.end - self.rest.start));
        self.rest.start += self.left;
        Some(())
    }
}

impl<R: Iterator<Item = Range<u64>>> Iterator for Blocks<'_, R> {
    type Item = BlockId;

    #[inline]
    fn next(&mut self) -> Option<BlockId> {
        if self.left == 0 {
            self.refill()?;
        }
        let block = self.next;
        (self.next, self.left) = (block.plus(1), self.left - 1);
        Some(block)
    }
}
