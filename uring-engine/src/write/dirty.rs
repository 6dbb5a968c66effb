//! The blocks that are not in their files yet: sorts them, and merges them into runs. It does no I/O.

use std::collections::BTreeMap;

/// A file's serial number, and a block's number in that file.
pub(super) type Place = (u64, u64);

pub(super) struct Dirty<B> {
    waiting: BTreeMap<Place, B>,
    /// The first block and the length of each run that is being written.
    writing: BTreeMap<Place, u64>,
    /// Where the latest run ended. Runs sweep upwards from here and then start again, so that
    /// every block gets its turn.
    cursor: Place,
}

impl<B> Dirty<B> {
    pub(super) fn new() -> Self {
        Self {
            waiting: BTreeMap::new(),
            writing: BTreeMap::new(),
            cursor: (0, 0),
        }
    }

    /// How many blocks wait to be written.
    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// How many runs are being written.
    pub(super) fn runs(&self) -> usize {
        self.writing.len()
    }

    /// The lowest block that waits or is being written.
    pub(super) fn lowest(&self) -> Option<Place> {
        let firsts = [self.waiting.keys().next(), self.writing.keys().next()];
        firsts.into_iter().flatten().min().copied()
    }

    pub(super) fn is_waiting(&self, place: Place) -> bool {
        self.waiting.contains_key(&place)
    }

    pub(super) fn is_being_written(&self, place: Place) -> bool {
        let before = self.writing.range(..=place).next_back();
        before.is_some_and(|(first, length)| first.0 == place.0 && place.1 < first.1 + length)
    }

    /// Takes a waiting block out, to be changed and put back.
    pub(super) fn remove(&mut self, place: Place) -> Option<B> {
        self.waiting.remove(&place)
    }

    /// Adds a block that neither waits nor is being written.
    pub(super) fn insert(&mut self, place: Place, block: B) -> &mut B {
        self.waiting.entry(place).or_insert(block)
    }

    /// Moves the next run of at most `most` neighbours into `run`, and returns where it starts.
    /// It stops after a block that is not `whole`.
    pub(super) fn begin_run(
        &mut self,
        most: usize,
        whole: impl Fn(&B) -> bool,
        run: &mut Vec<B>,
    ) -> Option<Place> {
        let ahead = self.waiting.range(self.cursor..).next();
        let first = *ahead.or_else(|| self.waiting.first_key_value())?.0;
        self.cursor = first;
        while run.len() < most
            && run.last().is_none_or(&whole)
            && let Some(block) = self.waiting.remove(&self.cursor)
        {
            run.push(block);
            self.cursor.1 += 1;
        }
        self.writing.insert(first, run.len() as u64);
        Some(first)
    }

    /// Ends the run that starts at `first`. The blocks of one that failed are `unwritten`.
    pub(super) fn end_run(&mut self, first: Place, unwritten: impl Iterator<Item = B>) {
        self.writing.remove(&first);
        let places = (first.1..).map(|number| (first.0, number));
        self.waiting.extend(places.zip(unwritten));
    }

    /// Makes the next run start at the lowest block.
    pub(super) fn rewind(&mut self) {
        self.cursor = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(dirty: &mut Dirty<bool>, most: usize) -> Vec<(Place, usize)> {
        let next = || {
            let mut run = Vec::new();
            let first = dirty.begin_run(most, |whole| *whole, &mut run)?;
            Some((first, run.len()))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn runs_are_sorted_and_end_at_a_gap_a_file_a_short_block_or_the_limit() {
        let mut dirty = Dirty::new();
        for place in [
            (1, 8),
            (0, 3),
            (0, 7),
            (0, 1),
            (1, 10),
            (0, 2),
            (0, 0),
            (1, 9),
        ] {
            dirty.insert(place, place != (1, 9));
        }
        let expected = [
            ((0, 0), 3),
            ((0, 3), 1),
            ((0, 7), 1),
            ((1, 8), 2),
            ((1, 10), 1),
        ];
        assert_eq!(runs(&mut dirty, 3), expected);
        assert!(dirty.is_being_written((1, 9)) && !dirty.is_being_written((0, 4)));
    }

    #[test]
    fn a_run_that_fails_waits_again() {
        let mut dirty = Dirty::new();
        dirty.insert((0, 4), true);
        dirty.insert((0, 5), true);
        runs(&mut dirty, 8);
        dirty.end_run((0, 4), [true; 2].into_iter());
        assert_eq!((dirty.waiting(), dirty.lowest()), (2, Some((0, 4))));
        assert_eq!(runs(&mut dirty, 8), [((0, 4), 2)]);
    }
}
