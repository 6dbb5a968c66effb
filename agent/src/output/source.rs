//! What a live command gives the loop, and how the loop ends.

use anyhow::{Result, bail};
use ringtune_model::frame::{Command, Frame};

/// A command's work, running on other threads, as the loop sees it.
pub trait Source {
    /// What has happened since the last frame. The loop stamps the times that are left at zero.
    fn frame(&mut self) -> Result<Frame>;

    /// Whether the work is over. It is asked many times a second.
    fn finished(&mut self) -> bool;

    /// Carries out a dashboard command. The answer, or the error, is shown to the user.
    fn command(&mut self, _command: Command) -> Result<String> {
        bail!("nothing is being tuned here")
    }

    /// Whether SIGINT, SIGTERM, SIGHUP or SIGQUIT ends the loop. Ctrl-C on the dashboard comes
    /// here as SIGINT, and reaches no other process.
    fn stops_on(&mut self, _signal: i32) -> bool {
        true
    }
}

/// Why the loop ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The source's work is over.
    Finished,
    /// The user left the dashboard.
    Quit,
    /// This signal came.
    Signal(i32),
}
