//! The frames of a recording that the times a user typed stand for.

use std::ops::RangeInclusive;

use ringtune_tui::Clock;

use crate::output::Recording;

const DAY_MS: u64 = 86_400_000;

/// The frame for a time. The minute in which the recording starts is in it.
pub fn locate(recording: &Recording, clock: &Clock, typed: &str) -> Result<usize, String> {
    let [first, last] = recording.ends();
    let wanted = clock.parse(typed, last)?;
    match (first.saturating_sub(60_000)..=last).contains(&wanted) {
        true => Ok(recording.find(wanted)),
        false => Err(outside(recording, clock)),
    }
}

/// The frames that ended after `from` and no later than `to`, so that spans which meet add up.
/// Either time may lie beyond the recording.
pub fn between(
    recording: &Recording,
    clock: &Clock,
    from: Option<&str>,
    to: Option<&str>,
) -> Result<RangeInclusive<usize>, String> {
    let ends = recording.ends();
    let from = from.map(|typed| nearest(clock, typed, ends)).transpose()?;
    let to = to.map(|typed| end(clock, typed, from, ends)).transpose()?;
    let (from, to) = (from.unwrap_or(0), to.unwrap_or(u64::MAX));
    if to <= from {
        let [from, to] = [from, to].map(|time| clock.date_and_time(time));
        return Err(format!("--to ({to}) must be later than --from ({from})"));
    }
    let is_within = |number: &usize| (from + 1..=to).contains(&recording.unix_ms(*number));
    if let Some(start) = (0..=recording.last()).find(is_within) {
        let end = (start..=recording.last()).take_while(is_within).last();
        return Ok(start..=end.unwrap_or(start));
    }
    if to < ends[0] || from >= ends[1] {
        return Err(outside(recording, clock));
    }
    let after = recording.find(to);
    let around = [after.saturating_sub(1), after];
    let [before, after] = around.map(|number| clock.date_and_time(recording.unix_ms(number)));
    Err(format!(
        "nothing was recorded between {before} and {after}; give a span that reaches one of them"
    ))
}

/// A time of day is its last occurrence in the recording, or else the one nearest to it.
fn nearest(clock: &Clock, typed: &str, [first, last]: [u64; 2]) -> Result<u64, String> {
    let before = clock.parse(typed, last)?;
    let after = clock.parse(typed, last.saturating_add(DAY_MS))?;
    let is_nearer = after.saturating_sub(last) < first.saturating_sub(before);
    Ok(if is_nearer { after } else { before })
}

/// A time of day is its next occurrence after `from`, unless the two seem to have been swapped.
fn end(clock: &Clock, typed: &str, from: Option<u64>, ends: [u64; 2]) -> Result<u64, String> {
    let Some(from) = from else {
        return nearest(clock, typed, ends);
    };
    let next = clock.parse(typed, from.saturating_add(DAY_MS - 1))?;
    match next <= ends[1].max(from.saturating_add(DAY_MS / 2)) {
        true => Ok(next),
        false => clock.parse(typed, from),
    }
}

fn outside(recording: &Recording, clock: &Clock) -> String {
    let [first, last] = recording.ends().map(|time| clock.date_and_time(time));
    format!("give a time from {first} to {last}")
}
