//! The loop that takes frames from a source to the dashboard, the plain lines and the recording.

use std::cell::Cell;
use std::fmt::Display;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use ringtune_model::frame::{Command, Filter, Frame};
use ringtune_tui::Action;
use serde::Serialize;
use signal_hook::consts::SIGINT;

use super::plain::Lines;
use super::recording::Recorder;
use super::screen::Screen;
use super::{Ending, Event, Printer, Source, catch_signals, note};
use crate::os::signals::Signals;
use crate::os::tasks::Tasks;

/// The bounds on the time between looks at whether the source has finished. Within them it grows
/// with the run, so a short command ends at once and a long one seldom wakes.
const EAGER: Duration = Duration::from_millis(1);
const PATIENT: Duration = Duration::from_millis(50);
/// So many of a frame's processes are looked up in /proc.
const DESCRIBED_TASKS: usize = 2048;

/// A live command's outputs, checked and ready.
pub struct Live {
    printer: Printer,
    recorder: Option<Recorder>,
    /// Whether the work came as far as a whole frame, or its report.
    got_going: Cell<bool>,
    dashboard: bool,
    interval: Duration,
    tasks: Tasks,
    filter: Option<Filter>,
    signals: Signals,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

/// One run of the loop. Dropping it gives the terminal back.
struct Showing {
    started: Instant,
    last_frame: Instant,
    lines: Lines,
    screen: Option<Screen>,
    /// Under a filter, the place in the source's frame of each subject on show.
    places: Option<Vec<usize>>,
}

impl Live {
    pub(super) fn new(
        printer: Printer,
        recorder: Option<Recorder>,
        dashboard: bool,
        interval: Duration,
    ) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let signals = catch_signals(sender.clone())?;
        Ok(Self {
            printer,
            recorder,
            got_going: Cell::new(false),
            dashboard,
            interval,
            tasks: Tasks::new(DESCRIBED_TASKS, dashboard),
            filter: None,
            signals,
            sender,
            events,
        })
    }

    /// Shows and records only what `filter` picks.
    pub fn only(&mut self, filter: Option<Filter>) {
        self.filter = filter;
    }

    /// Whether a signal has asked the command to stop. Long set-up should look now and then.
    pub fn interrupted(&self) -> bool {
        self.signals.waiting()
    }

    /// Whether [`run`](Self::run) will take over the terminal.
    pub fn has_dashboard(&self) -> bool {
        self.dashboard
    }

    /// Whether the JSON report goes to standard output, which nothing else may then write to.
    pub fn json_on_stdout(&self) -> bool {
        matches!(self.printer, Printer::Json)
    }

    /// Shows the source's frames until it finishes, the user quits or a signal comes.
    ///
    /// The dashboard opens with the first frame, so a command that ends before then never
    /// flashes it.
    pub fn run(&mut self, source: &mut impl Source) -> Result<Ending> {
        let started = Instant::now();
        let mut showing = Showing {
            started,
            last_frame: started,
            lines: Lines::default(),
            screen: None,
            places: None,
        };
        let ending = loop {
            if source.finished() {
                break Ending::Finished;
            }
            if showing.last_frame.elapsed() >= self.interval {
                let frame = self.take_frame(source, &mut showing)?;
                self.show(frame, &mut showing);
            }
            let until_frame = self.interval.saturating_sub(showing.last_frame.elapsed());
            let until_look = (started.elapsed() / 32).clamp(EAGER, PATIENT);
            if let Ok(event) = self.events.recv_timeout(until_frame.min(until_look))
                && let Some(ending) = self.handle(event, source, &mut showing)
            {
                break ending;
            }
        };
        // The last part of an interval is recorded, but is too short for its rates to be printed.
        // A source that has finished may have no more to give, and that must not cost the report.
        showing.screen = None;
        if let Ok(frame) = self.take_frame(source, &mut showing) {
            showing
                .lines
                .news(&frame)
                .iter()
                .for_each(|line| note(line));
        }
        Ok(ending)
    }

    /// Gives the report in the form that was asked for.
    pub fn report(&self, json: &impl Serialize, text: &str) -> Result<()> {
        self.got_going.set(true);
        self.printer.report(json, text)
    }

    fn take_frame(&mut self, source: &mut impl Source, showing: &mut Showing) -> Result<Frame> {
        let now = Instant::now();
        let mut frame = source.frame()?;
        if frame.unix_ms == 0 {
            frame.unix_ms = SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_millis() as u64;
            frame.at_ns = (now - showing.started).as_nanos() as u64;
            frame.interval_ns = (now - showing.last_frame).as_nanos() as u64;
        }
        showing.last_frame = now;
        if self.dashboard || self.recorder.is_some() || self.filter.is_some() {
            self.tasks.describe(&mut frame);
        }
        showing.places = self.filter.as_ref().map(|filter| filter.apply(&mut frame));
        let trouble = self
            .recorder
            .as_mut()
            .and_then(|recorder| recorder.record(&frame));
        frame.notices.extend(trouble);
        Ok(frame)
    }

    fn show(&mut self, frame: Frame, showing: &mut Showing) {
        self.got_going.set(true);
        if self.dashboard && showing.screen.is_none() {
            match Screen::open(self.sender.clone()) {
                Ok(screen) => showing.screen = Some(screen),
                Err(error) => self.go_plain(error, showing),
            }
        }
        let news = showing.lines.news(&frame);
        match &mut showing.screen {
            Some(screen) => screen.dashboard.push(frame),
            None => {
                note(&format!(
                    "{:6.1}s {}",
                    frame.at_ns as f64 / 1e9,
                    Lines::figures(&frame)
                ));
                news.iter().for_each(|line| note(line));
            }
        }
        self.draw(showing);
    }

    fn handle(
        &mut self,
        event: Event,
        source: &mut impl Source,
        showing: &mut Showing,
    ) -> Option<Ending> {
        let signal = match event {
            Event::Signal(signal) => Some(signal),
            Event::Input(input) => {
                let dashboard = &mut showing.screen.as_mut()?.dashboard;
                match dashboard.input(input) {
                    Some(Action::Interrupt) => Some(SIGINT),
                    Some(Action::Command(Command::Quit)) => return Some(Ending::Quit),
                    Some(Action::Command(mut command)) => {
                        if let Command::Set { subject, .. } | Command::Release { subject, .. } =
                            &mut command
                            && let Some(places) = &showing.places
                        {
                            *subject = places.get(*subject).copied().unwrap_or(usize::MAX);
                        }
                        dashboard.answer(
                            source
                                .command(command)
                                .map_err(|error| format!("{error:#}")),
                        );
                        None
                    }
                    _ => None,
                }
            }
        };
        if let Some(signal) = signal {
            if source.stops_on(signal) {
                return Some(Ending::Signal(signal));
            }
            self.signals.answered();
        }
        self.draw(showing);
        None
    }

    fn draw(&mut self, showing: &mut Showing) {
        if let Some(Err(error)) = showing.screen.as_mut().map(Screen::draw) {
            self.go_plain(error, showing);
        }
    }

    /// The work matters more than its display, so a terminal that fails does not end it.
    fn go_plain(&mut self, error: impl Display, showing: &mut Showing) {
        (self.dashboard, showing.screen) = (false, None);
        note(&format!(
            "cannot draw the dashboard ({error}); going on with plain lines"
        ));
    }
}

impl Drop for Live {
    /// A command that fails at its start leaves no recording of that behind.
    fn drop(&mut self) {
        if let Some(recorder) = self.recorder.as_ref().filter(|_| !self.got_going.get()) {
            recorder.remove_if_new();
        }
    }
}
