//! Shows a recording on the dashboard, or as lines and a report.

pub mod player;
pub mod summary;

use ringtune_tui::Clock;

use super::Recording;

/// The frame for a time that the user typed. The minute in which the recording starts is in it.
pub fn locate(recording: &Recording, clock: &Clock, typed: &str) -> Result<usize, String> {
    let (first, last) = (recording.unix_ms(0), recording.unix_ms(recording.last()));
    let wanted = clock.parse(typed, last)?;
    if (first.saturating_sub(60_000)..=last).contains(&wanted) {
        return Ok(recording.find(wanted));
    }
    let (first, last) = (clock.date_and_time(first), clock.date_and_time(last));
    Err(format!("give a time from {first} to {last}"))
}
