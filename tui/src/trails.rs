//! The recent throughput of each process or device. A frame leaves out those that were idle, and
//! without this their rows would come and go under the cursor.

use std::collections::{BTreeMap, VecDeque};

/// A trail is as long as a wide chart, and is dropped when it has been idle for that long.
const LONGEST: usize = 240;
const MOST_TRAILS: usize = 1024;

#[derive(Debug, Default)]
pub struct Trail {
    pub name: String,
    /// The bytes moved in each frame, newest first.
    pub bytes: VecDeque<u64>,
    /// For how many frames it has been absent.
    pub idle_frames: usize,
}

#[derive(Debug, Default)]
pub struct Trails<Key>(BTreeMap<Key, Trail>);

impl<Key: Ord> Trails<Key> {
    /// Takes one frame's rows: a key, a name and bytes. Rows with the same key add up.
    pub fn record<'a>(&mut self, rows: impl Iterator<Item = (Key, &'a str, u64)>) {
        // Short-lived processes must not crowd out those that come after them.
        let crowded = self.0.len() >= MOST_TRAILS;
        self.0.retain(|_, trail| {
            trail.bytes.truncate(LONGEST - 1);
            trail.bytes.push_front(0);
            trail.idle_frames += 1;
            trail.idle_frames <= if crowded { 1 } else { LONGEST }
        });
        for (key, name, bytes) in rows {
            if self.0.len() >= MOST_TRAILS && !self.0.contains_key(&key) {
                continue;
            }
            let trail = self.0.entry(key).or_default();
            (trail.name, trail.idle_frames) = (name.chars().take(64).collect(), 0);
            match trail.bytes.front_mut() {
                Some(latest) => *latest = latest.saturating_add(bytes),
                None => trail.bytes.push_front(bytes),
            }
        }
    }

    pub fn get(&self, key: &Key) -> Option<&Trail> {
        self.0.get(key)
    }

    /// Those that the latest frame left out.
    pub fn idle(&self) -> impl Iterator<Item = (&Key, &Trail)> {
        self.0.iter().filter(|(_, trail)| trail.idle_frames > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trail_adds_its_rows_and_outlasts_a_pause_but_not_for_ever() {
        let mut trails = Trails::default();
        trails.record([(7, "a", 1), (7, "a", 2)].into_iter());
        trails.record([].into_iter());
        assert_eq!(trails.idle().next().unwrap().1.bytes, [0, 3]);
        (0..LONGEST).for_each(|_| trails.record([].into_iter()));
        assert!(trails.get(&7).is_none());
    }

    #[test]
    fn a_stream_of_newcomers_keeps_it_bounded_and_spares_the_busy() {
        let mut trails = Trails::default();
        for frame in 0..300 {
            let newcomers = (1..=100).map(|number| (100 * frame + number, "brief", 1));
            trails.record(newcomers.chain([(0, "steady", 1)]));
            assert!(trails.0.len() <= MOST_TRAILS);
        }
        assert_eq!(trails.get(&0).unwrap().bytes, [1; LONGEST]);
        assert!(trails.0.keys().any(|key| *key > 29_800));
    }
}
