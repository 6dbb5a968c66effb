//! What the dashboard keeps of the frames that have passed. All of it is bounded.

use std::collections::VecDeque;

use ringtune_model::frame::{Follower, Frame};
use ringtune_model::{Change, text};

use crate::trails::{Trail, Trails};
use crate::widget::Point;

/// Over an hour at four frames a second.
const MOST_SAMPLES: usize = 16_384;
const MOST_ENTRIES: usize = 1000;

/// One frame's point on the throughput chart.
#[derive(Clone, Debug)]
struct Sample {
    /// All but its phase.
    point: Point<'static>,
    /// The phase that began in it.
    phase: Option<Box<str>>,
}

/// A tuner's change, and whose it was.
#[derive(Clone, Debug)]
pub struct Decision {
    pub number: u64,
    pub unix_ms: u64,
    /// Given only when there are several subjects.
    pub subject: Option<String>,
    pub change: Change,
}

#[derive(Debug, Default)]
pub struct History {
    samples: VecDeque<Sample>,
    /// How many samples have been dropped from the front.
    dropped: usize,
    pub decisions: VecDeque<Decision>,
    pub notices: VecDeque<(u64, String)>,
    pub processes: Trails<u32>,
    pub devices: Trails<String>,
    phase: Option<String>,
    follower: Follower,
}

impl History {
    pub fn record(&mut self, frame: &Frame) {
        let mut marked = None;
        for (subject, number, change) in self.follower.changes(frame) {
            // A first frame brings changes from before it, which have no place on the chart.
            let age_ns = frame.at_ns.saturating_sub(change.at_ns);
            let earlier = self.samples.is_empty() && age_ns > frame.interval_ns;
            let decision = Decision {
                number,
                unix_ms: frame
                    .unix_ms
                    .saturating_sub(if earlier { age_ns / 1_000_000 } else { 0 }),
                subject: (frame.subjects.len() > 1).then(|| text::safe(&subject.label())),
                change: change.clone(),
            };
            keep(&mut self.decisions, decision, MOST_ENTRIES);
            marked = (!earlier).then_some(number);
        }
        for notice in &frame.notices {
            keep(
                &mut self.notices,
                (frame.unix_ms, text::safe(notice)),
                MOST_ENTRIES,
            );
        }
        let begun = frame.phase.as_ref().filter(|_| frame.phase != self.phase);
        let phase = begun.map(|phase| text::excerpt(phase).into());
        self.phase.clone_from(&frame.phase);
        let point = Point {
            change: marked,
            ..point(frame)
        };
        self.dropped += usize::from(self.samples.len() == MOST_SAMPLES);
        keep(&mut self.samples, Sample { point, phase }, MOST_SAMPLES);

        let rings = frame.kernel.iter().flat_map(|kernel| &kernel.rings);
        self.processes
            .record(rings.map(|ring| (ring.pid, &*ring.name, ring.totals.file().bytes)));
        let devices = frame.kernel.iter().flat_map(|kernel| &kernel.block);
        self.devices
            .record(devices.map(|row| (row.device.clone(), &*row.device, row.bytes)));
    }

    /// The chart's columns, newest first, of `zoom` frames each. A column keeps its frames as time
    /// moves on.
    pub fn points(&self, zoom: usize) -> impl Iterator<Item = Point<'_>> {
        let (first, end) = (self.dropped, self.dropped + self.samples.len());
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
        let bytes = trail.into_iter().flat_map(|trail| &trail.bytes);
        bytes
            .zip(self.samples.iter().rev())
            .map(|(bytes, sample)| Point {
                bytes: *bytes as f64,
                seconds: sample.point.seconds,
                ..Point::default()
            })
    }
}

/// A frame's totals: the kernel's if it saw any request, and otherwise the streams' own.
pub fn point(frame: &Frame) -> Point<'static> {
    let mut point = Point {
        bytes: frame.bytes as f64,
        seconds: frame.interval_ns as f64 / 1e9,
        ..Point::default()
    };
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
