//! Adds what is being tuned to the collector's frames.

use ringtune_model::frame::{Frame, Subject};

use super::{Address, History, ProcessChange, Tuned, Tuners};
use crate::collect::Frames;

/// Where one reader of frames has got to.
pub struct View {
    pub frames: Frames,
    /// The subjects of the last frame, in its order.
    shown: Vec<Tuned>,
    notices_seen: u64,
    /// How many of the journal's changes came before the last frame.
    changes_seen: u64,
}

impl View {
    /// A view whose first frame has every notice and count so far.
    pub fn new(frames: Frames) -> Self {
        Self {
            frames,
            shown: Vec::new(),
            notices_seen: 0,
            changes_seen: 0,
        }
    }

    /// A view that starts now.
    pub fn from_now(frames: Frames, tuners: &Tuners) -> Self {
        Self {
            frames,
            shown: tuners.tuned(),
            notices_seen: tuners.notices_since(0).1,
            changes_seen: tuners.journal.history().change_count,
        }
    }

    /// The address of a subject of the last frame.
    pub fn address(&self, subject: usize) -> Option<Address> {
        self.shown.get(subject).map(|tuned| tuned.address)
    }

    /// What has happened since the last frame.
    pub fn frame(&mut self, title: String, tuners: &Tuners) -> Frame {
        let (mut frame, mode, tuned) = (
            self.frames.frame(title),
            tuners.asked_mode(),
            tuners.tuned(),
        );
        frame.mode = mode;
        (frame.notices, self.notices_seen) = tuners.notices_since(self.notices_seen);
        frame.subjects = tuned.iter().map(|now| self.interval_of(now)).collect();
        self.add_changes(&mut frame, &tuned, tuners.journal.history());
        self.shown = tuned;
        tuners.add_to(&mut frame);
        if frame.kernel.is_none() {
            frame.bytes = frame.stream_bytes();
        }
        frame
    }

    /// Gives members the journal's changes in place of their tuners', so that none is told twice.
    /// Those of a process that is not shown become notices.
    fn add_changes(&mut self, frame: &mut Frame, tuned: &[Tuned], history: History) {
        let seen = std::mem::replace(&mut self.changes_seen, history.change_count);
        let changes = Vec::from(history.changes);
        let fresh = &changes[(changes.len()).saturating_sub((self.changes_seen - seen) as usize)..];
        let is_of = |subject: &Subject, each: &ProcessChange| {
            (&subject.name, subject.direction) == (&each.whose.0, each.whose.1)
        };
        for (subject, tuned) in frame.subjects.iter_mut().zip(tuned) {
            let Some(status) = subject.tuner.as_mut().filter(|_| tuned.load.is_some()) else {
                continue;
            };
            let is_own = |each: &&ProcessChange| is_of(&tuned.subject, each);
            let was_shown = (self.shown.iter()).any(|before| before.pid == tuned.pid);
            let own = if was_shown { &changes } else { fresh }
                .iter()
                .filter(is_own);
            status.changes = own.map(|each| each.change.clone()).collect();
            status.change_count = changes.iter().rfind(is_own).map_or(0, |each| each.whose.2);
        }
        let is_unshown = |each: &&_| !frame.subjects.iter().any(|subject| is_of(subject, each));
        for ProcessChange { whose, change, .. } in fresh.iter().filter(is_unshown) {
            let ((name, direction, _), what) = (whose, change.from.describe_change(&change.to));
            let line = format!("tuner of {name} {direction}: {what}: {}", change.reason);
            frame.notices.push(line);
        }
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
