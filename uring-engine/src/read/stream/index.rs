//! Index scans: block numbers that come in batches, and cost something to get.

use std::{collections::VecDeque, fmt, iter::Fuse};

use super::{Ahead, Next, ReadStream, Source, StreamOptions, holds::Holds};
use crate::{Block, BlockId, Engine, Error};

/// The most batches that adaptive yielding lets look-ahead be in front, besides finishing a read.
const MOST_AHEAD: u64 = 1024;
/// With fewer I/Os in flight than this, adaptive yielding doubles its limit.
const FEW_IOS: u32 = 2;

/// When an index scan pauses its look-ahead, so as not to load batches that may never be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Yielding {
    /// Look-ahead may be as many batches in front as the consumer has finished, or twice as many
    /// while fewer than two I/Os are in flight. Beyond that it only finishes the read that is
    /// forming, for as long as each batch needs a block.
    ///
    /// So a consumer that has finished `n` batches has caused at most `3n + 1` to be loaded, and
    /// those that fed one last read.
    #[default]
    Adaptive,
    /// At most this many batches are held, and look-ahead resumes when the stream has run dry.
    Fixed(u32),
    /// Look-ahead goes as far through the index as it must to fill its distance.
    Never,
}

/// An index entry that is loaded and not yet delivered.
struct Row<V> {
    value: V,
    need: Need,
    batch: u64,
}

#[derive(Clone, Copy)]
enum Need {
    Nothing,
    /// The block of the last row that had one.
    Same,
    /// The stream's next block.
    Next,
}

/// The source of an index scan's stream. Batches are numbered from 1.
struct Batches<I, V> {
    engine: Engine,
    index: Fuse<I>,
    yielding: Yielding,
    rows: VecDeque<Row<V>>,
    /// The blocks that the stream has yet to take, with their batches.
    blocks: VecDeque<(BlockId, u64)>,
    /// Positions are batches.
    holds: Holds,
    latest: Option<BlockId>,
    loaded: u64,
    /// The latest batch that had a row with a block.
    fruitful: u64,
    /// The batch that the consumer is in.
    current: u64,
}

impl<I, V> Batches<I, V>
where
    I: Iterator<Item: IntoIterator<Item = (Option<BlockId>, V)>>,
{
    /// Loads one batch, or returns false at the end of the index.
    fn load(&mut self) -> bool {
        let Some(entries) = self.index.next() else {
            return false;
        };
        self.loaded += 1;
        let (batch, ahead, mut skipped) = (self.loaded, self.rows.len(), 0);
        for (block, value) in entries {
            let need = match block {
                None => Need::Nothing,
                Some(_) if self.latest == block => {
                    skipped += 1;
                    Need::Same
                }
                Some(id) => {
                    self.latest = block;
                    self.holds
                        .add(id.file, batch, self.current.saturating_sub(1));
                    self.blocks.push_back((id, batch));
                    Need::Next
                }
            };
            if block.is_some() {
                self.fruitful = batch;
            }
            self.rows.push_back(Row { value, need, batch });
        }
        let meter = &self.engine.core().queue.meter;
        meter.batches.add(1);
        meter.skipped.add(skipped);
        meter.entries_ahead.record(ahead as u64);
        true
    }

    /// Whether look-ahead may go into `batch`, for `block` or, without one, to load it.
    fn may_enter(&self, batch: u64, block: Option<BlockId>, ahead: &Ahead) -> bool {
        let lead = batch.saturating_sub(self.current);
        match self.yielding {
            Yielding::Never => true,
            Yielding::Fixed(held) => lead < held.max(1).into(),
            Yielding::Adaptive => {
                let finished = self.current.saturating_sub(1);
                let factor = if ahead.ios_in_flight < FEW_IOS { 2 } else { 1 };
                let feeds_the_read = match block {
                    Some(_) => block == ahead.extends,
                    None => ahead.extends.is_some() && self.fruitful == self.loaded,
                };
                lead <= (finished * factor).min(MOST_AHEAD) || feeds_the_read
            }
        }
    }
}

impl<I, V> Source for Batches<I, V>
where
    I: Iterator<Item: IntoIterator<Item = (Option<BlockId>, V)>>,
{
    type Value = BlockId;

    fn next_block(&mut self, ahead: &Ahead) -> Next<BlockId> {
        loop {
            let next = self.blocks.front().copied();
            let batch = next.map_or(self.loaded + 1, |(_, batch)| batch);
            if !self.may_enter(batch, next.map(|(id, _)| id), ahead) {
                return Next::Pause;
            }
            if let Some((id, _)) = self.blocks.pop_front() {
                return Next::Block(id, id);
            }
            if !self.load() {
                return Next::End;
            }
        }
    }
}

/// The rows of an index, each with its block, which is read ahead.
///
/// Consecutive rows in one block share one pin on it.
pub struct IndexScan<I, V>
where
    I: Iterator<Item: IntoIterator<Item = (Option<BlockId>, V)>>,
{
    stream: ReadStream<Batches<I, V>>,
    block: Option<Block>,
    /// The name of that block, even if it could not be read.
    id: Option<BlockId>,
}

impl<I, V> IndexScan<I, V>
where
    I: Iterator<Item: IntoIterator<Item = (Option<BlockId>, V)>>,
{
    pub(crate) fn new(
        engine: &Engine,
        index: I,
        yielding: Yielding,
        options: StreamOptions,
    ) -> Self {
        let batches = Batches {
            engine: engine.clone(),
            index: index.fuse(),
            yielding,
            rows: VecDeque::new(),
            blocks: VecDeque::new(),
            holds: Holds::new(engine),
            latest: None,
            loaded: 0,
            fruitful: 0,
            current: 0,
        };
        Self {
            stream: engine.stream(batches, options),
            block: None,
            id: None,
        }
    }

    /// The next row's value, and its block if it named one. An error takes the place of one row.
    pub fn next_row(&mut self) -> Option<Result<(V, Option<&Block>), Error>> {
        let source = &mut self.stream.source;
        while source.rows.is_empty() && source.load() {}
        let row = source.rows.pop_front()?;
        let entered = std::mem::replace(&mut source.current, row.batch) != row.batch;
        // The first row must not wait for look-ahead, and a fixed limit waits for a dry stream.
        if entered && row.batch > 1 && !matches!(source.yielding, Yielding::Fixed(_)) {
            self.stream.resume();
            self.stream.prefetch();
        }
        let fetched = match row.need {
            Need::Nothing => return Some(Ok((row.value, None))),
            Need::Same if self.block.is_some() => None,
            // The block failed for the row before, and this row is owed an answer of its own.
            Need::Same => {
                let (engine, once) = (&self.stream.engine, self.id.into_iter());
                engine.stream(once, StreamOptions::new()).next()
            }
            Need::Next => {
                self.block = None;
                let next = self.stream.next_with_value().or_else(|| {
                    self.stream.resume();
                    self.stream.next_with_value()
                });
                self.id = next.as_ref().map(|(_, id)| *id);
                next.map(|(block, _)| block)
            }
        };
        match fetched {
            Some(Ok(block)) => self.block = Some(block),
            Some(Err(error)) => return Some(Err(error)),
            None => {}
        }
        Some(Ok((row.value, self.block.as_ref())))
    }

    /// How many batches have been taken from the index, by the consumer or by look-ahead.
    pub fn batches_loaded(&self) -> u64 {
        self.stream.source.loaded
    }
}

impl<I, V> fmt::Debug for IndexScan<I, V>
where
    I: Iterator<Item: IntoIterator<Item = (Option<BlockId>, V)>>,
{
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("IndexScan")
            .field("stream", &self.stream)
            .field("batches_loaded", &self.batches_loaded())
            .finish_non_exhaustive()
    }
}
