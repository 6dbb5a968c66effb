//! Read streams: block numbers go in, and blocks come out in the same order.

mod distance;
mod holds;
mod index;
mod lookahead;
mod source;
mod stripe;

use std::{collections::VecDeque, fmt, task::Poll};

use holds::Holds;
pub use index::{IndexScan, Yielding};
use lookahead::{Lookahead, Pinned};
use ringtune_model::{Complete, Policy, Ramp};
pub use source::{Ahead, Next, Source, from_fn};
pub use stripe::Stripe;

use crate::{Access, Block, BlockId, Engine, Error, FileId};

/// How a stream uses the pool, and how it starts.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct StreamOptions {
    access: Access,
    full: bool,
    /// A stripe's number of members, and its unit in blocks.
    stripe: Option<(u32, u32)>,
}

impl StreamOptions {
    /// Blocks stay in the pool, and look-ahead starts at one block.
    pub const fn new() -> Self {
        Self {
            access: Access::Normal,
            full: false,
            stripe: None,
        }
    }

    /// Recycles a small ring of buffers, and leaves the rest of the pool as it is. It is the faster
    /// choice for blocks that are not wanted again, since the ring stays in the processor's cache.
    pub const fn bulk(mut self, bulk: bool) -> Self {
        self.access = if bulk { Access::Bulk } else { Access::Normal };
        self
    }

    /// Starts with a full-size read, for a consumer that will not stop early.
    pub const fn full(mut self, full: bool) -> Self {
        self.full = full;
        self
    }

    /// Issues the reads of all members of a stripe at once, and completes them in the caller,
    /// whatever the policy's `ramp`, `depth` and `complete`.
    pub fn stripe(mut self, stripe: &Stripe) -> Self {
        self.stripe = Some(stripe.shape());
        self
    }

    fn adapt(&self, policy: &Policy) -> Policy {
        let mut policy = *policy;
        // A balanced stream does not wait, and its workers need a lead all the same.
        if policy.async_balanced && policy.ramp == Ramp::OnWait && policy.hands_over() {
            policy.ramp = Ramp::OnIo;
        }
        if let Some((members, unit)) = self.stripe {
            let row = members.saturating_mul(unit.div_ceil(policy.combine));
            policy.depth = policy.depth.max(row).min(Policy::MAX_DEPTH);
            (policy.ramp, policy.complete) = (Ramp::Fixed, Complete::Caller);
        }
        policy
    }
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Whether the source may be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flow {
    Running,
    Paused,
    Ended,
}

/// Delivers the blocks that a [`Source`] names, in its order, reading ahead as the policy says.
///
/// Each block that the source names gives exactly one item. An error takes the place of that block
/// alone, and the stream goes on after it. Look-ahead happens in the consumer's calls. Dropping the
/// stream waits for its reads in flight.
pub struct ReadStream<S: Source> {
    lookahead: Lookahead,
    source: S,
    /// The values of the blocks that are ahead, in order.
    values: VecDeque<S::Value>,
    /// How many values have entered `values`.
    named: u64,
    /// The file of the latest block that the source named.
    latest: Option<FileId>,
    holds: Holds,
    flow: Flow,
    engine: Engine,
}

/// A block or its error, with the value that the source gave it.
type Delivery<V> = (Result<Block, Error>, V);

impl<S: Source> ReadStream<S> {
    pub(crate) fn new(engine: Engine, source: S, options: StreamOptions) -> Self {
        let lookahead = Lookahead::open(&mut engine.core(), options);
        Self {
            lookahead,
            source,
            values: VecDeque::new(),
            named: 0,
            latest: None,
            holds: Holds::new(&engine),
            flow: Flow::Running,
            engine,
        }
    }

    /// Like [`Iterator::next`], with the value that the source gave the block.
    ///
    /// `None` means that nothing is ahead, and that the source has ended or is paused.
    #[inline(always)]
    pub fn next_with_value(&mut self) -> Option<Delivery<S::Value>> {
        match self.deliver(true) {
            Poll::Ready(delivery) => delivery,
            Poll::Pending => unreachable!("a delivery that may wait is never pending"),
        }
    }

    /// Like [`next_with_value`](Self::next_with_value), but never waits for a read. While it is
    /// pending, wait on [`Engine::descriptor`].
    ///
    /// The `sync` method has no way not to wait, so with it this blocks and is never pending.
    pub fn poll_next(&mut self) -> Poll<Option<Delivery<S::Value>>> {
        self.deliver(false)
    }

    /// Starts reading ahead now, for a consumer that will be busy before it asks for a block.
    pub fn prefetch(&mut self) {
        if !self.refresh() {
            return;
        }
        self.look_ahead();
        // The reads stay queued, so whoever waits for one meets the same error.
        let _ = self.engine.core().submit();
    }

    /// Stops asking the source, as [`Next::Pause`] does. What is ahead is still delivered.
    pub fn pause(&mut self) {
        if self.flow == Flow::Running {
            self.flow = Flow::Paused;
            self.engine.core().queue.meter.pauses.add(1);
        }
    }

    /// Goes on after a pause, at the distance that look-ahead had reached.
    pub fn resume(&mut self) {
        if self.flow == Flow::Paused {
            self.flow = Flow::Running;
        }
    }

    /// Whether the stream is paused.
    pub fn is_paused(&self) -> bool {
        self.flow == Flow::Paused
    }

    /// Waits for the reads in flight, drops what is ahead, and starts again like a new stream with
    /// the source as it now is.
    pub fn reset(&mut self) {
        self.lookahead.reset(&mut self.engine.core());
        self.values.clear();
        self.flow = Flow::Running;
    }

    /// The source, for example to rewind it before a [`reset`](Self::reset).
    pub fn source_mut(&mut self) -> &mut S {
        &mut self.source
    }

    /// How far the stream is ahead of its consumer now.
    pub fn ahead(&self) -> Ahead {
        self.lookahead.ahead()
    }

    /// Only small values pass between this and the slow paths, so a block is built in registers.
    #[inline(always)]
    fn deliver(&mut self, wait: bool) -> Poll<Option<Delivery<S::Value>>> {
        if !self.refresh() {
            return Poll::Ready(self.refuse().map(|(error, value)| (Err(*error), value)));
        }
        if self.lookahead.at_rest()
            && let Some((id, value)) = self.ask()
        {
            let hit = self.lookahead.hit(&mut self.engine.core(), id);
            match hit {
                Some(pinned) => return Poll::Ready(Some((Ok(self.block(pinned)), value))),
                None => self.accept(id, value),
            }
        }
        if self.lookahead.pinned() == 0 || self.lookahead.wants_more() {
            self.top_up();
        }
        let popped = self.lookahead.pop(&mut self.engine.core(), wait);
        popped.map(|popped| {
            let block = match popped? {
                Ok(pinned) => Ok(self.block(pinned)),
                Err(error) => Err(*error),
            };
            Some((block, self.values.pop_front()?))
        })
    }

    /// Picks up what has changed since the last call. Returns whether the engine can still read.
    #[inline(always)]
    fn refresh(&mut self) -> bool {
        let mut core = self.engine.core();
        if !self.lookahead.refresh(&mut core) {
            return core.is_usable();
        }
        drop(core);
        self.release_dropped_files();
        self.engine.core().is_usable()
    }

    /// The source may have dropped the file that it is still naming blocks of, and a hit on the
    /// fast path holds nothing.
    #[cold]
    fn release_dropped_files(&mut self) {
        if let Some(file) = self.latest {
            self.hold(file);
        }
        self.engine.core().release_dropped_files();
    }

    #[inline]
    fn hold(&mut self, file: FileId) {
        let delivered = self.named - self.values.len() as u64;
        self.holds.add(file, self.named, delivered);
    }

    /// Answers the next block with the reason why the engine can read no more.
    #[cold]
    fn refuse(&mut self) -> Option<(Box<Error>, S::Value)> {
        self.lookahead.clear(&mut self.engine.core());
        let value = self.values.pop_front().or_else(|| Some(self.ask()?.1))?;
        Some((Box::new(self.engine.core().check().err()?), value))
    }

    /// Keeps a block's value, and its file, until the block is delivered.
    #[inline]
    fn accept(&mut self, id: BlockId, value: S::Value) {
        self.hold(id.file);
        self.values.push_back(value);
        self.named += 1;
    }

    #[inline(never)]
    fn top_up(&mut self) {
        let dry = self.lookahead.pinned() == 0;
        self.look_ahead();
        if self.flow == Flow::Ended && self.values.is_empty() {
            self.latest = None;
            self.holds.clear();
        } else if dry {
            self.lookahead.note_stall(&self.engine.core());
        }
    }

    #[inline]
    fn block(&self, (id, slot, bytes): Pinned) -> Block {
        Block::new(self.engine.clone(), id, slot, bytes)
    }

    #[inline]
    fn ask(&mut self) -> Option<(BlockId, S::Value)> {
        if self.flow == Flow::Running {
            match self.source.next_block(&self.lookahead.ahead()) {
                Next::Block(id, value) => {
                    self.latest = Some(id.file);
                    return Some((id, value));
                }
                Next::Pause => self.pause(),
                Next::End => self.flow = Flow::Ended,
            }
        }
        None
    }

    /// One pass of look-ahead, whose reads are submitted together. It leaves the queue empty only
    /// if the source has nothing to give.
    fn look_ahead(&mut self) {
        let ios = self.lookahead.ios();
        let mut exhausted = false;
        loop {
            if self.lookahead.is_full() {
                match self.lookahead.start(&mut self.engine.core()) {
                    true => continue,
                    false => break,
                }
            }
            if !self.lookahead.wants_more() {
                break;
            }
            let next = self.lookahead.take_unget().or_else(|| {
                let (id, value) = self.ask()?;
                self.accept(id, value);
                Some(id)
            });
            let Some(id) = next else {
                exhausted = true;
                break;
            };
            if !self.lookahead.extend(id) && !self.lookahead.switch_to(&mut self.engine.core(), id)
            {
                break;
            }
        }
        if exhausted || self.lookahead.pinned() == 0 {
            self.lookahead.flush(&mut self.engine.core());
        }
        if exhausted {
            // No more reads are coming to fill a batch. An error awaits whoever waits for one.
            let _ = self.engine.core().submit();
        } else if self.lookahead.ios() > ios {
            self.engine.core().submit_batch(self.lookahead.ios());
        }
    }
}

impl<S: Source> Iterator for ReadStream<S> {
    type Item = Result<Block, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_with_value().map(|(block, _)| block)
    }
}

impl<S: Source> Drop for ReadStream<S> {
    fn drop(&mut self) {
        self.lookahead.close(&mut self.engine.core());
    }
}

impl<S: Source> fmt::Debug for ReadStream<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ReadStream")
            .field("flow", &self.flow)
            .field("ahead", &self.ahead())
            .finish_non_exhaustive()
    }
}
