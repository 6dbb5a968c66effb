//! The recent throughput and latency of each process or device. A frame leaves out those that were idle, and
//! without this their rows would come and go under the cursor.

use std::collections::{BTreeMap, VecDeque};

use crate::widget::Latency;

const MOST_TRAILS: usize = 1024;

/// What one process or device did in one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    pub bytes: u64,
    pub outside_bytes: u64,
    pub latency: Option<Latency>,
}

#[derive(Clone, Debug, Default)]
pub struct Trail {
    pub name: String,
    pub user: String,
    /// Newest first.
    pub moments: VecDeque<Moment>,
    /// For how many frames it has been absent.
    pub idle_frames: usize,
}

impl Trail {
    /// A trail is as long as a wide chart, and is dropped when it has been idle for that long.
    pub const LONGEST: usize = 240;
}

#[derive(Clone, Debug, Default)]
pub struct Trails<Key>(BTreeMap<Key, Trail>);

impl<Key: Ord> Trails<Key> {
    /// Takes one frame's rows: a key, a name and a user, and a moment. Those of one key add up.
    pub fn record<'a>(&mut self, rows: impl Iterator<Item = (Key, [&'a str; 2], Moment)>) {
        // Short-lived processes must not crowd out those that come after them.
        let crowded = self.0.len() >= MOST_TRAILS;
        self.0.retain(|_, trail| {
            trail.moments.truncate(Trail::LONGEST - 1);
            trail.moments.push_front(Moment::default());
            trail.idle_frames += 1;
            trail.idle_frames <= if crowded { 1 } else { Trail::LONGEST }
        });
        for (key, [name, user], moment) in rows {
            if self.0.len() >= MOST_TRAILS && !self.0.contains_key(&key) {
                continue;
            }
            let trail = self.0.entry(key).or_default();
            (trail.name, trail.idle_frames) = (name.chars().take(64).collect(), 0);
            if !user.is_empty() {
                trail.user = user.chars().take(64).collect();
            }
            match trail.moments.front_mut() {
                Some(latest) => {
                    latest.bytes = latest.bytes.saturating_add(moment.bytes);
                    latest.outside_bytes =
                        latest.outside_bytes.saturating_add(moment.outside_bytes);
                    latest.latency = latest.latency.or(moment.latency);
                }
                None => trail.moments.push_front(moment),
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

    fn row(key: u32, bytes: u64) -> (u32, [&'static str; 2], Moment) {
        let moment = Moment {
            bytes,
            ..Moment::default()
        };
        (key, ["name", "user"], moment)
    }

    fn bytes(trail: &Trail) -> Vec<u64> {
        trail.moments.iter().map(|moment| moment.bytes).collect()
    }

    #[test]
    fn a_trail_adds_its_rows_and_outlasts_a_pause_but_not_for_ever() {
        let mut trails = Trails::default();
        trails.record([row(7, 1), row(7, 2)].into_iter());
        trails.record([].into_iter());
        assert_eq!(bytes(trails.idle().next().unwrap().1), [0, 3]);
        (0..Trail::LONGEST).for_each(|_| trails.record([].into_iter()));
        assert!(trails.get(&7).is_none());
    }

    #[test]
    fn a_stream_of_newcomers_keeps_it_bounded_and_spares_the_busy() {
        let mut trails = Trails::default();
        for frame in 0..300 {
            let newcomers = (1..=100).map(|number| row(100 * frame + number, 1));
            trails.record(newcomers.chain([row(0, 1)]));
            assert!(trails.0.len() <= MOST_TRAILS);
        }
        assert_eq!(bytes(trails.get(&0).unwrap()), [1; Trail::LONGEST]);
        assert!(trails.0.keys().any(|key| *key > 29_800));
    }
}
