//! What some frames of a recording add up to: who read what, the findings, and what the tuner did.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use ringtune_model::finding::Finding;
use ringtune_model::frame::{Filter, Follower, Frame, Subject};
use ringtune_model::kernel::File;
use ringtune_model::{Change, Gain, Histogram};
use ringtune_tui::Clock;
use serde::Serialize;

use super::tally::{Disk, Reader, Tally};
use crate::output::note;
use crate::output::plain::Lines;
use crate::output::recording::Recording;

/// The report lists this many changes, notices, gaps and kinds of finding. The lines give them all.
const MOST_LISTED: usize = 100_000;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub(super) title: String,
    pub(super) filter: Option<String>,
    pub(super) frames: u64,
    pub(super) damaged_frames: u64,
    pub(super) from_unix_ms: u64,
    pub(super) to_unix_ms: u64,
    pub(super) bytes: u64,
    pub(super) seconds: f64,
    /// Under a filter, the bytes of rings that were recorded only as a sum, and so are left out.
    pub(super) unsorted_bytes: u64,
    pub(super) latency_ns: Histogram,
    pub(super) peak_bytes_per_second: Option<Dated<Peak>>,
    pub(super) peak_p99_ns: Option<Dated<Peak>>,
    pub(super) gaps: Vec<Gap>,
    pub(super) processes: Vec<Reader>,
    pub(super) files: Vec<File>,
    pub(super) devices: Vec<Disk>,
    /// The first of each kind.
    pub(super) findings: Vec<Dated<Held>>,
    pub(super) trials: u64,
    pub(super) change_count: u64,
    pub(super) changes: Vec<Dated<Whose>>,
    /// The last that was on show.
    pub(super) gain: Option<Dated<Gain>>,
    pub(super) notices: Vec<Dated<Notice>>,
    flaws: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Dated<T> {
    pub unix_ms: u64,
    #[serde(flatten)]
    pub it: T,
}

#[derive(Debug, Serialize)]
pub(super) struct Peak {
    pub value: f64,
}

#[derive(Debug, Serialize)]
pub(super) struct Gap {
    pub from_unix_ms: u64,
    pub to_unix_ms: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct Held {
    #[serde(flatten)]
    pub finding: Finding,
    /// For how long one of its kind held.
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
pub(super) struct Whose {
    pub subject: String,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Debug, Serialize)]
pub(super) struct Notice {
    pub text: String,
}

/// What is carried from frame to frame.
#[derive(Default)]
struct Reading {
    follower: Follower,
    lines: Lines,
    tally: Tally,
    /// The place of each kind of finding in the list.
    findings: HashMap<String, usize>,
    /// By subject, as of the frame before.
    trials: HashMap<String, u64>,
}

impl Summary {
    /// Adds up the frames of `span`. With a `clock`, it prints a line for each too.
    pub fn of(
        recording: &Recording,
        span: RangeInclusive<usize>,
        filter: Option<&Filter>,
        clock: Option<&Clock>,
    ) -> Self {
        let mut summary = Self {
            from_unix_ms: recording.unix_ms(*span.start()),
            to_unix_ms: recording.unix_ms(*span.end()),
            flaws: recording.flaws().to_vec(),
            ..Self::default()
        };
        let mut reading = Reading::default();
        if let Some(Ok(before)) = span.start().checked_sub(1).map(|it| recording.frame(it)) {
            reading.start_after(before);
        }
        for number in span {
            let say = |lines: &mut dyn FnMut() -> Vec<String>| {
                if let Some(clock) = clock {
                    let time = clock.date_and_time(recording.unix_ms(number));
                    (lines().iter()).for_each(|line| note(&format!("{time} {line}")));
                }
            };
            match recording.frame(number) {
                Ok(mut frame) => {
                    if let Some(filter) = filter {
                        summary.narrow(&mut frame, filter);
                    }
                    say(&mut || {
                        [vec![Lines::figures(&frame)], reading.lines.news(&frame)].concat()
                    });
                    summary.add(&frame, &mut reading);
                }
                Err(error) => {
                    say(&mut || vec![format!("note: {error}")]);
                    summary.damaged_frames += 1;
                }
            }
        }
        (summary.processes, summary.files, summary.devices) = reading.tally.into_rows();
        summary
    }

    fn narrow(&mut self, frame: &mut Frame, filter: &Filter) {
        let rings = frame.kernel.iter().flat_map(|kernel| &kernel.rings);
        for sum in rings.filter(|ring| ring.id == 0) {
            self.unsorted_bytes = self.unsorted_bytes.saturating_add(sum.totals.file().bytes);
        }
        filter.apply(frame);
    }

    fn add(&mut self, frame: &Frame, reading: &mut Reading) {
        self.frames += 1;
        for text in &frame.notices {
            list(
                &mut self.notices,
                dated(frame, Notice { text: text.clone() }),
            );
        }
        if frame.gap.is_some() {
            return;
        }
        let seconds = frame.interval_ns as f64 / 1e9;
        if let Some(gap_ms) = reading.follower.gap_ms(frame) {
            let to_unix_ms = frame.unix_ms.saturating_sub(frame.interval_ns / 1_000_000);
            let from_unix_ms = to_unix_ms.saturating_sub(gap_ms);
            list(
                &mut self.gaps,
                Gap {
                    from_unix_ms,
                    to_unix_ms,
                },
            );
        }
        self.title.clone_from(&frame.title);
        self.filter.clone_from(&frame.filter);
        self.bytes = self.bytes.saturating_add(frame.bytes);
        self.seconds += seconds;
        let latency_ns = frame.latency_ns();
        self.latency_ns.merge(&latency_ns);
        let p99 = latency_ns.quantile(0.99).map(|ns| ns as f64);
        for (peak, value) in [
            (&mut self.peak_bytes_per_second, frame.throughput()),
            (&mut self.peak_p99_ns, p99),
        ] {
            let highest = peak.as_ref().map_or(0.0, |peak| peak.it.value);
            if let Some(value) = value.filter(|value| frame.is_whole() && *value > highest) {
                *peak = Some(dated(frame, Peak { value }));
            }
        }
        reading.tally.add(frame);
        for finding in &frame.findings {
            if self.findings.len() < MOST_LISTED && !reading.findings.contains_key(&finding.id) {
                (reading.findings).insert(finding.id.clone(), self.findings.len());
                let finding = finding.clone();
                self.findings.push(dated(
                    frame,
                    Held {
                        finding,
                        seconds: 0.0,
                    },
                ));
            }
            if let Some(&place) = reading.findings.get(&finding.id) {
                self.findings[place].it.seconds += seconds;
            }
        }
        self.add_tuning(frame, reading);
    }

    fn add_tuning(&mut self, frame: &Frame, reading: &mut Reading) {
        self.trials = self.trials.saturating_add(reading.new_trials(frame));
        for (subject, _, change) in reading.follower.changes(frame) {
            self.change_count += 1;
            let (subject, change) = (subject.label(), change.clone());
            list(&mut self.changes, dated(frame, Whose { subject, change }));
        }
        if let Some(gain) = frame.gain() {
            self.gain = Some(dated(frame, gain));
        }
    }
}

impl Reading {
    /// What the tuners did before the span is no news. Findings that still hold are.
    fn start_after(&mut self, mut before: Frame) {
        before.findings.clear();
        self.lines.news(&before);
        self.follower.changes(&before);
        self.follower.gap_ms(&before);
        self.new_trials(&before);
    }

    fn new_trials(&mut self, frame: &Frame) -> u64 {
        if self.trials.len() > MOST_LISTED {
            self.trials.clear();
        }
        let new = |subject: &Subject| {
            let now = subject.tuner.as_ref()?.trials;
            let before = self.trials.insert(subject.label(), now).unwrap_or(0);
            // A count that has fallen belongs to a tuner that has started again.
            Some(now.checked_sub(before).unwrap_or(now))
        };
        let counts = frame.subjects.iter().filter_map(new);
        counts.fold(0, u64::saturating_add)
    }
}

fn dated<T>(frame: &Frame, it: T) -> Dated<T> {
    let unix_ms = frame.unix_ms;
    Dated { unix_ms, it }
}

fn list<T>(listed: &mut Vec<T>, item: T) {
    if listed.len() < MOST_LISTED {
        listed.push(item);
    }
}
