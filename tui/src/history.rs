//! What the dashboard keeps of the frames that have passed. All of it is bounded.

use std::collections::VecDeque;

use ringtune_model::frame::{Follower, Frame, Mode, Process};
use ringtune_model::{Change, text};

use crate::trails::{Moment, Trail, Trails};
use crate::widget::{Latency, Point};

/// Over an hour at four frames a second.
const MOST_SAMPLES: usize = 16_384;
const MOST_ENTRIES: usize = 1000;

/// One frame's point on the chart, or one gap's.
#[derive(Clone, Debug)]
struct Sample {
    /// All but its phase.
    point: Point<'static>,
    /// The phase that began in it, which is empty if one has only ended.
    phase: Option<Box<str>>,
}

/// A tuner's change, and whose it was.
#[derive(Clone, Debug)]
pub struct Decision {
    pub number: u64,
    pub unix_ms: u64,
    /// Left out when it goes without saying.
    pub subject: Option<String>,
    pub change: Change,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    samples: VecDeque<Sample>,
    /// How many samples have been dropped from the front.
    dropped: usize,
    pub decisions: VecDeque<Decision>,
    pub notices: VecDeque<(u64, String)>,
    pub processes: Trails<u32>,
    pub devices: Trails<String>,
    phase: String,
    follower: Follower,
}

impl History {
    /// Takes the next frame. Gives the milliseconds of the gap that it ends, if it ends one.
    pub fn record(&mut self, frame: &Frame) -> Option<u64> {
        for notice in &frame.notices {
            let notice = (frame.unix_ms, text::safe(notice));
            keep(&mut self.notices, notice, MOST_ENTRIES);
        }
        if frame.gap.is_some() {
            *self.open_gap() += frame.interval_ns as f64 / 1e9;
            return None;
        }
        let gap_ms = self.follower.gap_ms(frame);
        if let Some(gap_ms) = gap_ms {
            *self.open_gap() = gap_ms as f64 / 1e3;
        }
        let point = Point {
            change: self.record_changes(frame),
            ..point(frame)
        };
        let phase = match frame.mode {
            Some(Mode::Frozen) => "frozen".into(),
            Some(Mode::Off) => "tuning off".into(),
            _ => text::excerpt(frame.phase.as_deref().unwrap_or_default()),
        };
        let begun = (phase != self.phase).then(|| phase.as_str().into());
        self.phase = phase;
        self.add(point, begun);
        self.record_trails(frame);
        gap_ms
    }

    /// Gives the number of the last change that belongs on the chart.
    fn record_changes(&mut self, frame: &Frame) -> Option<u64> {
        let mut marked = None;
        for (subject, number, change) in self.follower.changes(frame) {
            // A first frame brings changes from before it, which have no place on the chart.
            let age_ns = frame.at_ns.saturating_sub(change.at_ns);
            let earlier = self.samples.is_empty() && age_ns > frame.interval_ns;
            let needs_name = frame.subjects.len() > 1 || !subject.is_own();
            let decision = Decision {
                number,
                unix_ms: frame
                    .unix_ms
                    .saturating_sub(if earlier { age_ns / 1_000_000 } else { 0 }),
                subject: needs_name.then(|| text::safe(&subject.label())),
                change: change.clone(),
            };
            keep(&mut self.decisions, decision, MOST_ENTRIES);
            marked = (!earlier).then_some(number);
        }
        marked
    }

    fn record_trails(&mut self, frame: &Frame) {
        let processes = Process::all(frame);
        self.processes.record(processes.iter().map(|process| {
            let moment = Moment {
                bytes: process.totals.file().bytes,
                outside_bytes: process.outside.bytes(),
                latency: Latency::of(&process.shapes.latency_ns),
            };
            (process.pid, [&*process.name, &process.user], moment)
        }));
        let devices = frame.kernel.iter().flat_map(|kernel| &kernel.block);
        self.devices.record(devices.map(|row| {
            let moment = Moment {
                bytes: row.bytes,
                outside_bytes: 0,
                latency: Latency::of(&row.shapes.latency_ns),
            };
            (row.device.clone(), [&*row.device, ""], moment)
        }));
    }

    /// The seconds of the gap that is under way. However long, a gap takes one column.
    fn open_gap(&mut self) -> &mut f64 {
        if (self.samples.back()).is_none_or(|last| last.point.gap_seconds.is_none()) {
            self.add(Point::default(), None);
        }
        let last = self.samples.len() - 1;
        self.samples[last].point.gap_seconds.get_or_insert(0.0)
    }

    fn add(&mut self, point: Point<'static>, phase: Option<Box<str>>) {
        self.dropped += usize::from(self.samples.len() == MOST_SAMPLES);
        keep(&mut self.samples, Sample { point, phase }, MOST_SAMPLES);
    }

    /// How many samples there have been.
    pub fn length(&self) -> usize {
        self.dropped + self.samples.len()
    }

    /// What it was at `length`, after the last of `frames`. Trails reach only as far as those do.
    pub fn rewound(&self, length: usize, frames: &[&Frame]) -> Self {
        let mut earlier = self.clone();
        let unix_ms = frames.last().map_or(0, |frame| frame.unix_ms);
        earlier
            .samples
            .truncate(length.saturating_sub(self.dropped));
        earlier.decisions.retain(|made| made.unix_ms <= unix_ms);
        earlier.notices.retain(|given| given.0 <= unix_ms);
        (earlier.processes, earlier.devices) = Default::default();
        for frame in &frames[frames.len().saturating_sub(Trail::LONGEST)..] {
            earlier.record_trails(frame);
        }
        earlier
    }

    /// The chart's columns, newest first, of `zoom` frames each. A column keeps its frames as time
    /// moves on.
    pub fn points(&self, zoom: usize) -> impl Iterator<Item = Point<'_>> {
        let (first, end) = (self.dropped, self.length());
        (first / zoom..end.div_ceil(zoom)).rev().map(move |column| {
            let frames = (column * zoom).max(first) - first..((column + 1) * zoom).min(end) - first;
            let points = self.samples.range(frames).map(|sample| Point {
                phase: sample.phase.as_deref(),
                ..sample.point
            });
            points.fold(Point::default(), Point::then)
        })
    }

    /// The columns for one process or device, newest first.
    pub fn points_of<'a>(&'a self, trail: Option<&'a Trail>) -> impl Iterator<Item = Point<'a>> {
        let mut moments = trail.into_iter().flat_map(|trail| &trail.moments);
        self.samples.iter().rev().map_while(move |sample| {
            if sample.point.gap_seconds.is_some() {
                return Some(sample.point);
            }
            let moment = moments.next()?;
            Some(Point {
                bytes: moment.bytes as f64,
                outside_bytes: moment.outside_bytes as f64,
                latency: moment.latency,
                seconds: sample.point.seconds,
                ..Point::default()
            })
        })
    }
}

/// A frame's totals: the kernel's if it saw any request, and otherwise the streams' own.
pub fn point(frame: &Frame) -> Point<'static> {
    let outside = frame.kernel.iter().flat_map(|kernel| &kernel.outside);
    let mut point = Point {
        bytes: frame.bytes as f64,
        seconds: frame.interval_ns as f64 / 1e9,
        latency: Latency::of(&frame.latency_ns()),
        ..Point::default()
    };
    // A command's own streams count all that they move, by whatever method.
    if frame.stream_bytes() == 0 || !frame.subjects.iter().any(|subject| subject.is_own()) {
        point.outside_bytes = outside.map(|user| user.bytes() as f64).sum();
    }
    let flow = frame.kernel.as_ref().map(|kernel| kernel.totals.file());
    if let Some(flow) = flow.filter(|flow| flow.submitted > 0) {
        point.ios = flow.submitted as f64;
        point.handed_over = flow.forced_async as f64 + flow.fallback_async as f64;
        point.depth_sum = flow.depth_sum as f64;
    } else {
        for stream in frame.subjects.iter().flat_map(|subject| &subject.stream) {
            point.ios += stream.counters.ios as f64;
            point.handed_over += stream.counters.handed_over as f64;
            point.depth_sum += stream.counters.in_flight_sum as f64;
        }
    }
    point
}

fn keep<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}
