//! The dashboard on the user's terminal.

use std::env;
use std::io::{self, IsTerminal};
use std::sync::mpsc::Sender;

use ringtune_tui::{Clock, Dashboard, Terminal};

use super::Event;

/// Whether there is a terminal to draw on and to read. A job in the background has none: it would
/// be stopped for trying.
pub fn available() -> bool {
    let in_front = io::stdin().is_terminal() && crate::os::process::in_foreground();
    in_front && io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// A dashboard and the terminal that shows it. Dropping it gives the terminal back.
pub struct Screen {
    pub dashboard: Dashboard,
    terminal: Terminal,
}

impl Screen {
    /// Takes the terminal, and sends its keys to `events`.
    pub(super) fn open(events: Sender<Event>) -> anyhow::Result<Self> {
        crate::os::thread::ensure_room("keys")?;
        let colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let terminal = Terminal::open(move |input| drop(events.send(Event::Input(input))))?;
        Ok(Self {
            dashboard: Dashboard::new(Clock::local(), colour),
            terminal,
        })
    }

    pub fn draw(&mut self) -> io::Result<()> {
        self.terminal.draw(&mut self.dashboard)
    }
}
