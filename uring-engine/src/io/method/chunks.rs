//! Which parts of a pool are registered with the ring.
//!
//! Registering makes each read cheaper, but locks pages and takes 40 ms for 128 MiB of fresh ones.
//! So memory is registered a chunk at a time, once transfers have been through the chunk twice.

use std::ops::Range;

const SMALLEST_CHUNK_BYTES: usize = 4 << 20;
/// The kernel takes 16,384 buffers.
const MOST_CHUNKS: usize = 1 << 14;

pub(super) struct Chunks {
    memory: Range<usize>,
    /// The logarithm of a chunk's size.
    shift: u32,
    states: Vec<State>,
}

#[derive(Clone, Copy)]
enum State {
    /// It has moved this many bytes so far.
    Plain(usize),
    Registered,
    Refused,
}

impl Chunks {
    /// Divides these addresses up.
    pub(super) fn new(memory: Range<usize>) -> Self {
        let least = memory.len().div_ceil(MOST_CHUNKS);
        let size = least.next_power_of_two().max(SMALLEST_CHUNK_BYTES);
        Self {
            states: vec![State::Plain(0); memory.len().div_ceil(size)],
            shift: size.trailing_zeros(),
            memory,
        }
    }

    pub(super) fn count(&self) -> u32 {
        self.states.len() as u32
    }

    /// The registered chunk that holds all of `buffer`, if there is one.
    ///
    /// When a chunk is due, `register` is given its index and addresses, and says if that worked.
    #[inline]
    pub(super) fn index(
        &mut self,
        buffer: Range<usize>,
        register: impl FnOnce(u16, Range<usize>) -> bool,
    ) -> Option<u16> {
        let index = buffer.start.checked_sub(self.memory.start)? >> self.shift;
        let state = self.states.get_mut(index)?;
        let start = self.memory.start + (index << self.shift);
        let chunk = start..self.memory.end.min(start + (1 << self.shift));
        if buffer.is_empty() || buffer.end > chunk.end {
            return None;
        }
        if let State::Plain(moved) = *state {
            *state = match moved + buffer.len() {
                moved if moved <= 2 * chunk.len() => State::Plain(moved),
                _ if register(index as u16, chunk) => State::Registered,
                _ => State::Refused,
            };
        }
        matches!(state, State::Registered).then_some(index as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_chunk_is_offered_once_when_it_is_busy_and_serves_only_what_lies_inside() {
        for accepted in [true, false] {
            let mut chunks = Chunks::new(MIB..7 * MIB);
            let mut offers = Vec::new();
            let mut index = |mebibytes: Range<usize>| {
                chunks.index(
                    mebibytes.start * MIB..mebibytes.end * MIB,
                    |index, chunk| {
                        offers.push((index, chunk));
                        accepted
                    },
                )
            };
            let busy = accepted.then_some(1);
            assert_eq!([(); 4].map(|()| index(5..7)), [None, None, busy, busy]);
            assert_eq!([0..1, 1..2, 4..6, 6..8, 9..10].map(index), [None; 5]);
            assert_eq!(offers, [(1, 5 * MIB..7 * MIB)]);
        }
    }
}
