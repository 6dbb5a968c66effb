//! What the dashboard keeps of the frames that have passed. All of it is bounded.

use std::collections::VecDeque;

use ringtune_model::frame::{Follower, Frame};
use ringtune_model::{Change, text};

/// Over an hour at four frames a second.
const MOST_SAMPLES: usize = 16_384;
const MOST_ENTRIES: usize = 1000;

/// One frame's point on the throughput chart.
#[derive(Clone, Debug)]
pub struct Sample {
    pub bytes: u64,
    pub interval_ns: u64,
    /// The number of the last change made in this interval.
    pub change: Option<u64>,
    /// The phase that began in it.
    pub phase: Option<Box<str>>,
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
    pub samples: VecDeque<Sample>,
    /// How many samples have been dropped from the front.
    pub dropped: usize,
    pub decisions: VecDeque<Decision>,
    pub notices: VecDeque<(u64, String)>,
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
        let sample = Sample {
            bytes: frame.bytes,
            interval_ns: frame.interval_ns,
            change: marked,
            phase,
        };
        self.dropped += usize::from(self.samples.len() == MOST_SAMPLES);
        keep(&mut self.samples, sample, MOST_SAMPLES);
    }
}

fn keep<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}
