//! The dashboard's state: the frame on show, the history, and where the user is.

use std::sync::Arc;

use ringtune_model::frame::{Frame, Mode, Subject};
use ringtune_model::{Activity, Direction, Key, text, units};

use crate::history::History;
use crate::past::{Past, Pause};
use crate::view::View;
use crate::{Clock, Timeline, Transport};

/// For how many frames a message stays on the bottom line.
const MESSAGE_FRAMES: u32 = 20;

/// Where a replay stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Playback {
    /// The frame on show, from 0.
    pub position: usize,
    /// The last frame.
    pub last: usize,
    /// Whether it is standing still.
    pub paused: bool,
    /// How many times faster than life it plays.
    pub speed: u32,
}

/// What lies over the view and takes the keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Overlay {
    #[default]
    None,
    Help,
    Adjust,
    AdjustHelp,
    /// A line being typed.
    Prompt(Question, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Question {
    Filter,
    Time,
    Value,
}

#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub text: String,
    pub failed: bool,
    frames_left: u32,
}

/// The order and the filter of the processes, and the one that is open.
#[derive(Clone, Debug, Default)]
pub(crate) struct Browser {
    /// How many times the user has asked for the next order.
    pub order: usize,
    pub reversed: bool,
    pub filter: String,
    /// The process under the cursor, which the cursor follows as the order changes.
    pub chosen: Option<u32>,
    pub opened: bool,
}

/// What goes on behind a live dashboard that is paused.
#[derive(Debug)]
pub(crate) struct Paused {
    pause: Pause,
    pub frame: Arc<Frame>,
    history: History,
}

/// The dashboard. `&mut Dashboard` is a ratatui widget.
#[derive(Debug)]
pub struct Dashboard {
    pub(crate) clock: Clock,
    pub(crate) colour: bool,
    /// The frame on show. It is never one of a gap.
    pub(crate) frame: Arc<Frame>,
    pub(crate) history: History,
    /// The latest frame, if that is one of a gap, so that the frame on show is stale.
    gap: Option<Frame>,
    past: Past,
    pub(crate) paused: Option<Paused>,
    pub(crate) playback: Option<Playback>,
    pub(crate) timeline: Option<Timeline>,
    /// The landmark of the timeline that the user went to last.
    pub(crate) landmark: Option<usize>,
    pub(crate) view: View,
    pub(crate) overlay: Overlay,
    pub(crate) message: Option<Message>,
    pub(crate) browser: Browser,
    /// The device under the cursor, which the cursor follows as others come and go.
    pub(crate) device: Option<String>,
    /// The chosen row of a table, or the first line of a text. Drawing keeps it in range.
    pub(crate) cursor: usize,
    /// The subject on show, and whether the user chose it.
    subject: Option<(String, Direction, bool)>,
    /// The mode that the user has asked for since the latest frame.
    pub(crate) asked_mode: Option<Mode>,
    /// The key under the cursor in the adjust box.
    pub(crate) adjusting: usize,
    /// Frames to a column of the chart.
    pub(crate) zoom: usize,
    /// Whether the screen must be drawn from nothing.
    pub(crate) soiled: bool,
}

impl Dashboard {
    /// A dashboard that has seen no frame.
    pub fn new(clock: Clock, colour: bool) -> Self {
        Self {
            clock,
            colour,
            frame: Arc::default(),
            history: History::default(),
            gap: None,
            past: Past::default(),
            paused: None,
            playback: None,
            timeline: None,
            landmark: None,
            view: View::Overview,
            overlay: Overlay::None,
            message: None,
            browser: Browser::default(),
            device: None,
            cursor: 0,
            subject: None,
            asked_mode: None,
            adjusting: 0,
            zoom: 1,
            soiled: false,
        }
    }

    /// Takes the next frame, and shows it unless the user has paused.
    pub fn push(&mut self, frame: Frame) {
        self.message = self.message.take().and_then(|message| {
            Some(Message {
                frames_left: message.frames_left.checked_sub(1)?,
                ..message
            })
        });
        if let Some(notice) = frame.notices.last() {
            self.answer(Ok(notice.clone()));
        }
        let (latest, history) = match &mut self.paused {
            Some(paused) => (&mut paused.frame, &mut paused.history),
            None => (&mut self.frame, &mut self.history),
        };
        let (gap_ms, from) = (history.record(&frame), latest.unix_ms);
        (self.gap, self.asked_mode) = (None, None);
        if frame.gap.is_some() {
            self.gap = Some(frame);
            return;
        }
        *latest = Arc::new(frame);
        if self.playback.is_none() {
            self.past.keep(Arc::clone(latest), history.length());
        }
        if let Some(gap_ms) = gap_ms {
            self.answer(Ok(format!(
                "a gap of {}: nothing was measured from {} to {}",
                units::length(gap_ms),
                self.clock.time(from),
                self.clock.time(from.saturating_add(gap_ms))
            )));
        }
        self.follow_the_reader();
    }

    /// Forgets the frames so far, before a jump to another time.
    pub fn forget(&mut self) {
        (self.frame, self.history, self.message) = Default::default();
    }

    /// Shows what came of an action.
    pub fn answer(&mut self, answer: Result<String, String>) {
        let failed = answer.is_err();
        let (Ok(words) | Err(words)) = answer;
        let message = Message {
            text: text::safe(&words),
            failed,
            frames_left: MESSAGE_FRAMES,
        };
        self.message = (!words.is_empty()).then_some(message);
    }

    /// Makes this the dashboard of a replay, which stands at `playback`.
    pub fn set_playback(&mut self, playback: Playback) {
        self.playback = Some(playback);
    }

    /// Gives a replay the view of its whole recording, and with `shown` turns to that.
    pub fn set_timeline(&mut self, timeline: Timeline, shown: bool) {
        self.timeline = Some(timeline);
        if shown {
            self.view = View::Recording;
        }
    }

    /// That timeline, to fill in.
    pub fn timeline(&mut self) -> Option<&mut Timeline> {
        self.timeline.as_mut()
    }

    /// Moves a live dashboard through its own past. The command behind it goes on.
    pub(crate) fn look_back(&mut self, transport: &Transport) {
        let is_forward = matches!(transport, Transport::Step(1..) | Transport::Skip(1..));
        if self.paused.is_none() {
            let pause = Pause::new(&self.past, &self.history).filter(|_| !is_forward);
            self.paused = pause.map(|pause| Paused {
                pause,
                frame: Arc::clone(&self.frame),
                history: self.history.clone(),
            });
            if *transport == Transport::Pause {
                return;
            }
        }
        let Some(Paused { pause, .. }) = &mut self.paused else {
            return;
        };
        if matches!(transport, Transport::Pause | Transport::Step(isize::MAX)) {
            self.resume();
        } else if pause.go(transport) {
            (self.frame, self.history) = pause.sight();
            self.follow_the_reader();
        } else if is_forward {
            self.answer(Ok("you paused here; space goes back to the present".into()));
        } else {
            self.answer(Ok("no earlier frame is kept; --record keeps more".into()));
        }
    }

    pub(crate) fn resume(&mut self) {
        if let Some(paused) = self.paused.take() {
            (self.frame, self.history) = (paused.frame, paused.history);
            self.follow_the_reader();
        }
    }

    /// The frame of a gap that has made the frame on show stale.
    pub(crate) fn stale(&self) -> Option<&Frame> {
        self.gap.as_ref().filter(|_| self.paused.is_none())
    }

    /// Turns to the subject that does the work, unless the user has chosen one or is adjusting it.
    /// Of two that do about as much, the one on show stays.
    fn follow_the_reader(&mut self) {
        let is_held = !matches!(self.overlay, Overlay::None | Overlay::Help);
        let shown = self
            .found_subject()
            .map(|place| &self.frame.subjects[place]);
        let is_chosen = self.subject.as_ref().is_some_and(|subject| subject.2);
        if shown.is_some() && (is_held || is_chosen) {
            return;
        }
        if is_held && self.subject.is_some() && self.is_adjusting() {
            self.overlay = Overlay::None;
            self.answer(Err("what you were adjusting has ended".into()));
        }
        let bytes = |subject: &Subject| self.frame.bytes_of(subject);
        let shown = self
            .found_subject()
            .map(|place| &self.frame.subjects[place]);
        let busiest = self.frame.subjects.iter().rev().max_by_key(|it| bytes(it));
        let stays = |shown: &&Subject| bytes(shown) > busiest.map_or(0, bytes) / 2;
        let subject = shown.filter(stays).or(busiest);
        self.subject = subject.map(|subject| (subject.name.clone(), subject.direction, false));
    }

    pub(crate) fn is_adjusting(&self) -> bool {
        matches!(
            self.overlay,
            Overlay::Adjust | Overlay::AdjustHelp | Overlay::Prompt(Question::Value, _)
        )
    }

    fn found_subject(&self) -> Option<usize> {
        let (name, direction, _) = self.subject.as_ref()?;
        let is_it = |subject: &Subject| subject.name == *name && subject.direction == *direction;
        self.frame.subjects.iter().position(is_it)
    }

    pub(crate) fn next_subject(&mut self) {
        let mut subjects = self.frame.subjects.iter().cycle();
        let next = subjects.nth(self.subject_index() + 1);
        self.subject = next.map(|subject| (subject.name.clone(), subject.direction, true));
    }

    pub(crate) fn subject_index(&self) -> usize {
        self.found_subject().unwrap_or(0)
    }

    pub(crate) fn subject(&self) -> Option<&Subject> {
        self.frame.subjects.get(self.subject_index())
    }

    pub(crate) fn adjusted_key(&self) -> Key {
        Key::ALL[self.adjusting]
    }

    /// The mode that the `f` key would change: that of the present, though the view be paused.
    pub(crate) fn present_mode(&self) -> Option<Mode> {
        let present = self.paused.as_ref().map(|paused| &paused.frame);
        self.asked_mode.or(mode(present.unwrap_or(&self.frame)))
    }
}

/// A frame's mode, unless nothing can be tuned. Early recordings tell it only through their tuners.
pub(crate) fn mode(frame: &Frame) -> Option<Mode> {
    frame.mode.or_else(|| {
        let mut tuners = frame.subjects.iter().flat_map(|subject| &subject.tuner);
        let is_frozen = tuners.clone().all(|it| it.activity == Activity::Frozen);
        let mode = if is_frozen {
            Mode::Frozen
        } else {
            Mode::Tuning
        };
        tuners.next().map(|_| mode)
    })
}
