//! What every command shares to show its work: the dashboard or plain lines, the recording and
//! the report. Also the commands that need nothing else.

mod drive;
mod output;
mod packaging;
mod plain;
mod recording;
mod replay;
mod report;
mod screen;
mod signals;
mod source;

use std::process::ExitCode;

pub use drive::Live;
pub use output::Output;
pub use plain::Lines;
#[cfg(test)]
pub use recording::Recording;
pub use recording::{Recorder, SMALLEST_LIMIT_BYTES};
pub use report::{Format, Printer, note, print};
pub use source::{Ending, Source};

/// What wakes a loop between frames.
enum Event {
    Input(ringtune_tui::Input),
    Signal(i32),
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Play a recording on the dashboard: pause, step, or go to a time
    Replay(replay::Replay),
    /// Print a shell's completion script
    #[command(hide = true)]
    Completions(packaging::Completions),
    /// Write the manual pages
    #[command(hide = true)]
    Manual(packaging::Manual),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Replay(replay) => replay.run(),
            Self::Completions(completions) => completions.run(),
            Self::Manual(manual) => manual.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
