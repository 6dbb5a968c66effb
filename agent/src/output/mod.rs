//! What every command shares to show its work: the dashboard or plain lines, the recording and
//! the report.

mod columns;
mod drive;
pub mod kernel;
mod only;
mod options;
mod plain;
mod recording;
pub mod replay;
mod report;
pub mod screen;
mod source;

use std::sync::mpsc::Sender;

use crate::os::signals::{Hangup, Signals};
pub use crate::os::stderr::note;
pub use columns::columns;
pub use drive::Live;
pub use only::Only;
pub use options::Output;
pub use plain::Lines;
pub use recording::{Recorder, Recording, SMALLEST_LIMIT_BYTES};
pub use report::{Format, Printer, envelope, print, throughput, to_json};
pub use source::{Ending, Source};

/// What wakes a loop between frames.
enum Event {
    Input(ringtune_tui::Input),
    Signal(i32),
}

/// Sends each signal to `events`.
fn catch_signals(events: Sender<Event>) -> anyhow::Result<Signals> {
    Signals::catch(Hangup::Stops, move |signal| {
        let _ = events.send(Event::Signal(signal));
    })
}
