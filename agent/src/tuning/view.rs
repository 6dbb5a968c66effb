//! Adds what is being tuned to the collector's frames.

use ringtune_model::frame::{Frame, Subject};

use super::{Address, Mode, Tuned, Tuners};
use crate::collect::Frames;

/// Where one reader of frames has got to.
pub struct View {
    pub frames: Frames,
    /// The subjects of the last frame, in its order.
    shown: Vec<Tuned>,
    notices_seen: u64,
}

impl View {
    /// A view whose first frame has every notice and count so far.
    pub fn new(frames: Frames) -> Self {
        Self {
            frames,
            shown: Vec::new(),
            notices_seen: 0,
        }
    }

    /// A view that starts now.
    pub fn from_now(frames: Frames, tuners: &Tuners) -> Self {
        Self {
            frames,
            shown: tuners.tuned(),
            notices_seen: tuners.notices_since(0).1,
        }
    }

    /// The address of a subject of the last frame.
    pub fn address(&self, subject: usize) -> Option<Address> {
        self.shown.get(subject).map(|tuned| tuned.address)
    }

    /// What has happened since the last frame.
    pub fn frame(&mut self, title: String, tuners: &Tuners) -> Frame {
        let (mut frame, mode, tuned) = (self.frames.frame(title), tuners.mode(), tuners.tuned());
        frame.phase = (mode != Mode::Tuning).then(|| mode.name().into());
        (frame.notices, self.notices_seen) = tuners.notices_since(self.notices_seen);
        frame.subjects = tuned.iter().map(|now| self.interval_of(now)).collect();
        self.shown = tuned;
        tuners.add_to(&mut frame);
        if frame.kernel.is_none() {
            let streams = frame
                .subjects
                .iter()
                .filter_map(|subject| subject.stream.as_ref());
            frame.bytes = streams.fold(0, |sum, stream| sum.saturating_add(stream.counters.bytes));
        }
        frame
    }

    fn interval_of(&self, now: &Tuned) -> Subject {
        let mut subject = now.subject.clone();
        let before = self
            .shown
            .iter()
            .find(|before| before.address == now.address);
        if let Some(before) = before.and_then(|before| before.subject.stream.as_ref()) {
            subject.stream = subject.stream.map(|now| now.since(before));
        }
        subject
    }
}
