//! Where a stream's block numbers come from.

use crate::BlockId;

/// Names the blocks that a stream is to deliver, in order. Any iterator of [`BlockId`]s does.
///
/// It is called from the consumer's own calls, ahead of need. It may use the engine.
pub trait Source {
    /// What travels with each block, to come out with it.
    type Value;

    /// The next block, if there is one now.
    fn next_block(&mut self, ahead: &Ahead) -> Next<Self::Value>;
}

/// A [`Source`]'s answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next<V> {
    /// This block comes next, with this value.
    Block(BlockId, V),
    /// Do not ask again until the stream is [resumed](crate::ReadStream::resume).
    Pause,
    /// Do not ask again unless the stream is [reset](crate::ReadStream::reset).
    End,
}

/// How far a stream is ahead of its consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ahead {
    /// Blocks that are pinned and not yet delivered.
    pub distance: u32,
    /// Reads that have started, and that the consumer has not reached.
    pub ios_in_flight: u32,
    /// The block that would extend the read that is forming, if one is.
    pub extends: Option<BlockId>,
}

impl<I: Iterator<Item = BlockId>> Source for I {
    type Value = ();

    #[inline]
    fn next_block(&mut self, _: &Ahead) -> Next<()> {
        self.next().map_or(Next::End, |id| Next::Block(id, ()))
    }
}

/// Makes a [`Source`] of a callback.
pub fn from_fn<V>(callback: impl FnMut(&Ahead) -> Next<V>) -> impl Source<Value = V> {
    struct Callback<F>(F);

    impl<V, F: FnMut(&Ahead) -> Next<V>> Source for Callback<F> {
        type Value = V;

        fn next_block(&mut self, ahead: &Ahead) -> Next<V> {
            self.0(ahead)
        }
    }

    Callback(callback)
}
