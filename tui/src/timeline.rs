//! A whole recording in brief, built a frame at a time: the peak of each stretch, and the gaps.

use ringtune_model::finding::Severity;
use ringtune_model::frame::{Follower, Frame, Process};
use ringtune_model::text;

use crate::history;
use crate::widget::Point;

/// A recording is cut into at most this many stretches, by its frames and not by the clock, so
/// that a long gap does not squeeze the rest.
const MOST_STRETCHES: usize = 2048;
/// A longer recording is first sampled at so many places, which gives its outline at once.
const SAMPLES: usize = 512;
/// Of each kind of [`Landmark`].
const MOST_LANDMARKS: usize = 5;

/// A frame that is worth going to.
#[derive(Clone, Debug)]
pub(crate) struct Landmark {
    pub number: usize,
    pub unix_ms: u64,
    pub point: Point<'static>,
    /// The process that moved most.
    pub busiest: String,
    /// The first warning that held.
    pub warning: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Throughput,
    Latency,
    Gap,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Throughput, Self::Latency, Self::Gap];

    fn height(self, point: &Point) -> Option<f64> {
        match self {
            Self::Throughput => Some(point.total_rate()).filter(|rate| *rate > 0.0),
            Self::Latency => point.latency.map(|latency| latency.p99.into()),
            Self::Gap => point.gap_seconds,
        }
    }
}

#[derive(Clone, Debug, Default)]
struct Stretch {
    unix_ms: Option<u64>,
    change: Option<u64>,
    /// Its highest frame of each [`Kind`].
    highest: [Option<Landmark>; 3],
}

/// What is known so far of a whole recording.
#[derive(Debug)]
pub struct Timeline {
    frames: usize,
    stretches: Vec<Stretch>,
    samples: usize,
    /// How many frames have been taken: the samples, and then all of them in order.
    taken: usize,
    follower: Follower,
    /// The times of the first frame and the last.
    pub(crate) ends: [u64; 2],
}

impl Timeline {
    /// For a recording of so many frames, whose first and last have these times.
    pub fn new(frames: usize, ends: [u64; 2]) -> Self {
        Self {
            frames,
            stretches: vec![Stretch::default(); frames.clamp(1, MOST_STRETCHES)],
            samples: if frames > MOST_STRETCHES { SAMPLES } else { 0 },
            taken: 0,
            follower: Follower::default(),
            ends,
        }
    }

    /// The number of the frame that [`Self::take`] wants next, until it has had them all.
    pub fn wanted(&self) -> Option<usize> {
        match self.taken.checked_sub(self.samples) {
            None => Some(self.taken * self.frames / self.samples),
            Some(number) => (number < self.frames).then_some(number),
        }
    }

    /// Takes that frame, or the word that it cannot be read.
    pub fn take(&mut self, frame: Option<&Frame>) {
        let (number, is_in_order) = (self.wanted(), self.taken >= self.samples);
        self.taken += 1;
        let (Some(number), Some(frame)) = (number, frame) else {
            return;
        };
        let place = number * self.stretches.len() / self.frames;
        let stretch = &mut self.stretches[place];
        stretch.unix_ms.get_or_insert(frame.unix_ms);
        let mut point = Point::default();
        if frame.gap.is_none() && frame.is_whole() {
            point = history::point(frame);
        }
        if is_in_order {
            point.gap_seconds = self.follower.gap_ms(frame).map(|ms| ms as f64 / 1e3);
            let changes = self.follower.changes(frame);
            // The first frame brings changes from before it.
            let last = changes.last().filter(|_| number > 0);
            stretch.change = last.map(|change| change.1).or(stretch.change);
        }
        for (kind, highest) in Kind::ALL.into_iter().zip(&mut stretch.highest) {
            if kind.height(&point) > highest.as_ref().and_then(|old| kind.height(&old.point)) {
                *highest = Some(Landmark::new(number, frame, point));
            }
        }
    }

    /// The share of the frames that it has had, unless that is all of them.
    pub(crate) fn progress(&self) -> Option<f64> {
        let done = self.taken.saturating_sub(self.samples) as f64;
        self.wanted().map(|_| done / self.frames as f64)
    }

    /// The time and the point of each of so many columns, oldest first. A column has the highest
    /// rate and latency among its frames, so that no spike is averaged away.
    pub(crate) fn columns(&self, count: usize) -> Vec<(Option<u64>, Point<'static>)> {
        let place = |column: usize| (column * self.stretches.len()).div_ceil(count);
        let column = |column| {
            // Where stretches are few, each is drawn several columns wide, and marked in its first.
            let own = place(column)..place(column + 1);
            let shown = own.start.min(own.end.saturating_sub(1))..own.end;
            let (mut unix_ms, mut point) = (None, Point::default());
            for stretch in &self.stretches[shown] {
                let [fastest, slowest, gap] = (stretch.highest.each_ref())
                    .map(|highest| highest.as_ref().map_or(Point::default(), |it| it.point));
                unix_ms = unix_ms.or(stretch.unix_ms);
                if fastest.total_rate() > point.total_rate() {
                    (point.bytes, point.outside_bytes) = (fastest.bytes, fastest.outside_bytes);
                    point.seconds = fastest.seconds;
                }
                point = point.then(Point {
                    latency: slowest.latency,
                    gap_seconds: gap.gap_seconds.filter(|_| !own.is_empty()),
                    change: stretch.change.filter(|_| !own.is_empty()),
                    ..Point::default()
                });
            }
            (unix_ms, point)
        };
        (0..count).map(column).collect()
    }

    /// The column, of so many, that a frame lies in.
    pub(crate) fn column_of(&self, number: usize, count: usize) -> usize {
        let stretches = self.stretches.len();
        number * stretches / self.frames.max(1) * count / stretches
    }

    /// The highest peaks of throughput and of latency by turns, and then the longest gaps.
    pub(crate) fn landmarks(&self) -> Vec<(Kind, &Landmark)> {
        let [fast, slow, gaps] = Kind::ALL.map(|kind| self.highest(kind));
        let peaks = (0..MOST_LANDMARKS).flat_map(|rank| [fast.get(rank), slow.get(rank)]);
        peaks.flatten().chain(&gaps).copied().collect()
    }

    /// A peak is higher than all that lies near it, so that one burst is not listed five times.
    fn highest(&self, kind: Kind) -> Vec<(Kind, &Landmark)> {
        let all = self.stretches.iter();
        let all: Vec<_> = all.map(|it| it.highest[kind as usize].as_ref()).collect();
        let heights = Vec::from_iter(all.iter().map(|it| kind.height(&it.as_ref()?.point)));
        let near = if kind == Kind::Gap {
            0
        } else {
            all.len() / 40 + 1
        };
        let is_peak = |&place: &usize| {
            let before = &heights[place.saturating_sub(near)..place];
            let mut after = heights[place..].iter().take(near + 1);
            heights[place].is_some()
                && before.iter().all(|other| *other < heights[place])
                && after.all(|other| *other <= heights[place])
        };
        let mut peaks: Vec<_> = (0..all.len()).filter(is_peak).collect();
        let height = |place: usize| heights[place].unwrap_or_default();
        peaks.sort_by(|one, other| height(*other).total_cmp(&height(*one)));
        let peaks = peaks.into_iter().take(MOST_LANDMARKS);
        peaks.filter_map(|at| Some((kind, all[at]?))).collect()
    }
}

impl Landmark {
    fn new(number: usize, frame: &Frame, point: Point<'static>) -> Self {
        let processes = Process::all(frame);
        // The pid 0 stands for many processes, or for one that cannot be named.
        let named = processes.iter().filter(|process| process.pid != 0);
        let busiest = named.max_by_key(|process| process.bytes());
        let mut findings = frame.findings.iter();
        let warning = findings.find(|finding| finding.severity == Severity::Warning);
        Self {
            number,
            unix_ms: frame.unix_ms,
            point,
            busiest: busiest.map_or(String::new(), |process| {
                format!("{} {}", text::excerpt(&process.name), process.pid)
            }),
            warning: warning.map_or(String::new(), |finding| text::excerpt(&finding.id)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_frame_in_a_long_recording_is_found_and_shows_at_any_width() {
        let frame = |number: usize| Frame {
            unix_ms: 1000 * number as u64,
            interval_ns: 1_000_000_000,
            bytes: match number {
                6001..6400 => 500,
                7777 => 900,
                _ => 0,
            },
            ..Frame::default()
        };
        let mut timeline = Timeline::new(10_000, [0, 9_999_000]);
        while let Some(number) = timeline.wanted() {
            timeline.take(Some(&frame(number)));
        }
        let peaks = Vec::from_iter(timeline.landmarks().iter().map(|(_, peak)| peak.number));
        assert_eq!(peaks, [7777, 6001]);
        for count in [1, 63, 200, 5000] {
            let column = timeline.columns(count)[timeline.column_of(7777, count)];
            assert_eq!(column.1.total_rate(), 900.0, "{count}");
        }
    }
}
