//! The slots that hold nothing.

use std::io;

use super::Slot;
use crate::io::memory::filled;

/// How many gaps that are too short to look at before settling for scattered slots.
const GAPS_TO_TRY: usize = 32;

/// A bitmap that gives out its lowest slots first.
///
/// A stream therefore gets back the buffers that it has just finished with, which are still in the
/// processor's cache, and touches no more memory than it has pinned at once.
pub(super) struct FreeSlots {
    words: Vec<u64>,
    count: usize,
    /// No slot below this is free.
    lowest: usize,
}

impl FreeSlots {
    pub(super) fn all(count: usize) -> io::Result<Self> {
        let mut words = filled(u64::MAX, count / 64 + 1)?;
        words[count / 64] = (1 << (count % 64)) - 1;
        Ok(Self {
            words,
            count,
            lowest: 0,
        })
    }

    #[inline]
    pub(super) fn insert(&mut self, slot: Slot) {
        debug_assert_eq!(self.run_in_word(slot.index()), 0, "{slot:?} is freed twice");
        self.words[slot.index() / 64] |= 1 << (slot.0 % 64);
        self.count += 1;
        self.lowest = self.lowest.min(slot.index());
    }

    /// Moves up to `count` slots to `slots`: neighbours, if there are enough in a row.
    pub(super) fn take(&mut self, count: usize, slots: &mut Vec<Slot>) {
        let mut left = count.min(self.count);
        if left == 0 {
            return;
        }
        self.lowest = self.next_free(self.lowest).unwrap_or(self.lowest);
        self.count -= left;
        if left == 1 {
            self.words[self.lowest / 64] &= !(1 << (self.lowest % 64));
            return slots.push(Slot(self.lowest as u32));
        }
        let mut from = self.find_run(left).unwrap_or(self.lowest);
        while left > 0
            && let Some(start) = self.next_free(from)
        {
            let length = self.run_in_word(start).min(left);
            self.words[start / 64] &= !(u64::MAX >> (64 - length) << (start % 64));
            from = start + length;
            slots.extend((start as u32..from as u32).map(Slot));
            left -= length;
        }
    }

    fn find_run(&self, length: usize) -> Option<usize> {
        let mut start = self.lowest;
        for _ in 0..GAPS_TO_TRY {
            let mut end = start;
            while let more @ 1.. = self.run_in_word(end) {
                end += more;
                if end - start >= length {
                    return Some(start);
                }
            }
            start = self.next_free(end)?;
        }
        None
    }

    /// How many slots in a row are free from `start` to the end of its word.
    fn run_in_word(&self, start: usize) -> usize {
        (self.words[start / 64] >> (start % 64)).trailing_ones() as usize
    }

    fn next_free(&self, from: usize) -> Option<usize> {
        let mut index = from / 64;
        let mut word = self.words[index] & (u64::MAX << (from % 64));
        while word == 0 {
            index += 1;
            word = *self.words.get(index)?;
        }
        Some(index * 64 + word.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(free: &mut FreeSlots, count: usize) -> Vec<u32> {
        let mut slots = Vec::new();
        free.take(count, &mut slots);
        slots.into_iter().map(|slot| slot.0).collect()
    }

    #[test]
    fn a_run_is_preferred_to_lower_scattered_slots() {
        let mut free = FreeSlots::all(256).unwrap();
        assert_eq!(take(&mut free, 300), Vec::from_iter(0..256));
        for slot in [3, 5, 255].into_iter().chain(60..200) {
            free.insert(Slot(slot));
        }
        assert_eq!(take(&mut free, 139), Vec::from_iter(60..199));
        assert_eq!(take(&mut free, 1), [3]);
        assert_eq!(take(&mut free, 4), [5, 199, 255]);
        assert!(take(&mut free, 1).is_empty());
    }
}
