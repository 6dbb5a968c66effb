//! Plays a recording on the dashboard.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::frame::{Filter, Frame};
use ringtune_tui::{Action, Clock, Dashboard, Playback, Timeline, Transport};

use crate::output::Event;
use crate::output::recording::Recording;
use crate::output::screen::Screen;

/// After a jump, the chart is filled from this many frames before it.
const LEAD_IN_FRAMES: usize = 240;
const FASTEST: u32 = 64;
/// A gap in the recording, as between two runs, takes no longer than this to play.
const LONGEST_GAP_MS: u64 = 2000;
const SHORTEST_REST: Duration = Duration::from_millis(30);
/// The timeline is filled in for this long at a time, and then the keys have their turn.
const READING_SPELL: Duration = Duration::from_millis(60);

struct Player<'a> {
    filter: Option<&'a Filter>,
    recording: &'a Recording,
    clock: &'a Clock,
    playback: Playback,
    /// When the frame on show came up.
    shown: Instant,
}

/// Plays until the user quits: paused at frame `at`, or else from the start, under the view of the
/// whole recording.
pub fn play(
    recording: &Recording,
    clock: &Clock,
    filter: Option<&Filter>,
    at: Option<usize>,
) -> Result<()> {
    let (start, paused) = (at.unwrap_or(0), at.is_some());
    let (sender, events) = mpsc::channel();
    let _signals = crate::output::catch_signals(sender.clone())?;
    let mut screen = Screen::open(sender).context("cannot open the dashboard; try --plain")?;
    let playback = Playback {
        position: start,
        last: recording.last(),
        paused,
        speed: 1,
    };
    let mut player = Player {
        filter,
        recording,
        clock,
        playback,
        shown: Instant::now(),
    };
    let timeline = Timeline::new(recording.last() + 1, recording.ends());
    screen.dashboard.set_timeline(timeline, at.is_none());
    screen.dashboard.set_playback(playback);
    player.jump(start, &mut screen.dashboard);
    if let Some(flaw) = recording.flaws().last() {
        screen.dashboard.answer(Err(flaw.clone()));
    }
    loop {
        player.advance(&mut screen.dashboard);
        let timeline = screen.dashboard.timeline();
        let is_reading = timeline.is_some_and(|timeline| player.read_on(timeline));
        screen.draw().context("cannot draw the dashboard")?;
        let rest = if is_reading {
            Duration::ZERO
        } else {
            player.rest()
        };
        match events.recv_timeout(rest) {
            Ok(Event::Signal(_)) => return Ok(()),
            Ok(Event::Input(input)) => match screen.dashboard.input(input) {
                Some(Action::Transport(transport)) => player.obey(transport, &mut screen.dashboard),
                Some(Action::Command(_) | Action::Interrupt) => return Ok(()),
                None => {}
            },
            Err(_) => {}
        }
    }
}

impl Player<'_> {
    fn frame(&self, number: usize) -> Result<Frame> {
        let mut frame = self.recording.frame(number)?;
        if let Some(filter) = self.filter {
            filter.apply(&mut frame);
        }
        Ok(frame)
    }

    /// Gives the timeline some more frames, and says whether it wants more still.
    fn read_on(&self, timeline: &mut Timeline) -> bool {
        let started = Instant::now();
        while let Some(number) = timeline.wanted() {
            if started.elapsed() > READING_SPELL {
                return true;
            }
            timeline.take(self.frame(number).ok().as_ref());
        }
        false
    }

    /// When the next frame is due, unless the replay stands still.
    fn due(&self) -> Option<Instant> {
        let Playback {
            position,
            last,
            paused,
            speed,
        } = self.playback;
        (!paused && position < last).then(|| {
            let gap = self
                .recording
                .unix_ms(position + 1)
                .saturating_sub(self.recording.unix_ms(position));
            self.shown + Duration::from_millis(gap.clamp(1, LONGEST_GAP_MS)) / speed
        })
    }

    fn rest(&self) -> Duration {
        self.due().map_or(Duration::MAX, |due| {
            due.saturating_duration_since(Instant::now())
                .max(SHORTEST_REST)
        })
    }

    /// Shows the frames that are due. If they cannot be unpacked as fast as they fall due, the
    /// replay slows down and the keys still answer.
    fn advance(&mut self, dashboard: &mut Dashboard) {
        let now = Instant::now();
        while let Some(due) = self.due().filter(|due| *due <= now) {
            self.show(self.playback.position + 1, dashboard);
            self.shown = if now.elapsed() > SHORTEST_REST {
                Instant::now()
            } else {
                due
            };
        }
        self.playback.paused |= self.playback.position == self.playback.last;
        dashboard.set_playback(self.playback);
    }

    fn obey(&mut self, transport: Transport, dashboard: &mut Dashboard) {
        let Playback {
            position,
            last,
            speed,
            ..
        } = self.playback;
        match transport {
            Transport::Pause if position == last => {
                self.playback.paused = false;
                self.jump(0, dashboard);
            }
            Transport::Pause => self.playback.paused ^= true,
            Transport::Faster => self.playback.speed = (speed * 2).min(FASTEST),
            Transport::Slower => self.playback.speed = (speed / 2).max(1),
            Transport::Step(frames) => {
                self.playback.paused = true;
                self.jump(position.saturating_add_signed(frames).min(last), dashboard);
            }
            Transport::Show(number) => {
                self.playback.paused = true;
                self.jump(number.min(last), dashboard);
            }
            Transport::Skip(seconds) => {
                let wanted = self
                    .recording
                    .unix_ms(position)
                    .saturating_add_signed(seconds * 1000);
                let found = self.recording.find(wanted);
                // Going back into a gap lands on the frame that ends it, which is this one.
                self.jump(
                    if seconds < 0 {
                        found.min(position.saturating_sub(1))
                    } else {
                        found
                    },
                    dashboard,
                );
            }
            Transport::GoTo(typed) => match super::span::locate(self.recording, self.clock, &typed)
            {
                Ok(found) => {
                    self.playback.paused = true;
                    self.jump(found, dashboard);
                }
                Err(refusal) => dashboard.answer(Err(refusal)),
            },
        }
        self.shown = Instant::now();
    }

    fn jump(&mut self, target: usize, dashboard: &mut Dashboard) {
        if target != self.playback.position + 1 {
            dashboard.forget();
            (target.saturating_sub(LEAD_IN_FRAMES)..target)
                .for_each(|number| self.show(number, dashboard));
        }
        self.show(target, dashboard);
    }

    fn show(&mut self, number: usize, dashboard: &mut Dashboard) {
        self.playback.position = number;
        match self.frame(number) {
            Ok(frame) => dashboard.push(frame),
            Err(error) => dashboard.answer(Err(error.to_string())),
        }
    }
}
