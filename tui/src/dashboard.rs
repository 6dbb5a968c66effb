//! The dashboard's state: the latest frame, the history, and where the user is.

use ringtune_model::frame::{Frame, Subject};
use ringtune_model::{Key, text};

use crate::Clock;
use crate::history::History;
use crate::view::View;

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

/// The dashboard. `&mut Dashboard` is a ratatui widget.
#[derive(Debug)]
pub struct Dashboard {
    pub(crate) clock: Clock,
    pub(crate) colour: bool,
    pub(crate) frame: Frame,
    pub(crate) history: History,
    pub(crate) playback: Option<Playback>,
    pub(crate) view: View,
    pub(crate) overlay: Overlay,
    pub(crate) message: Option<Message>,
    pub(crate) browser: Browser,
    /// The device under the cursor, which the cursor follows as others come and go.
    pub(crate) device: Option<String>,
    /// The chosen row of a table, or the first line of a text. Drawing keeps it in range.
    pub(crate) cursor: usize,
    /// How many times the user has asked for the next subject.
    pub(crate) subject: usize,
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
            frame: Frame::default(),
            history: History::default(),
            playback: None,
            view: View::Overview,
            overlay: Overlay::None,
            message: None,
            browser: Browser::default(),
            device: None,
            cursor: 0,
            subject: 0,
            adjusting: 0,
            zoom: 1,
            soiled: false,
        }
    }

    /// Shows the next frame.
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
        self.history.record(&frame);
        self.frame = frame;
    }

    /// Forgets the frames so far, before a jump to another time.
    pub fn forget(&mut self) {
        (self.history, self.message) = (History::default(), None);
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

    pub(crate) fn subject_index(&self) -> usize {
        self.subject % self.frame.subjects.len().max(1)
    }

    pub(crate) fn subject(&self) -> Option<&Subject> {
        self.frame.subjects.get(self.subject_index())
    }

    pub(crate) fn adjusted_key(&self) -> Key {
        Key::ALL[self.adjusting]
    }

    /// Whether there are tuners, and all of them are frozen.
    pub(crate) fn frozen(&self) -> bool {
        let mut tuners = self
            .frame
            .subjects
            .iter()
            .filter_map(|subject| subject.tuner.as_ref())
            .peekable();
        tuners.peek().is_some()
            && tuners.all(|tuner| tuner.activity == ringtune_model::Activity::Frozen)
    }
}
