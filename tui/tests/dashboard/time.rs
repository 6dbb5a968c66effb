//! Frames that are not the present: a pause, a lost agent, a gap, and a whole recording.

use ringtune_model::frame::Frame;
use ringtune_model::{Gain, Policy, Ratio};
use ringtune_tui::{Action, Dashboard, Playback, Timeline, Transport};

use crate::{DEMO, TRACE, last, press, showing, text};

/// The second that ends at `second` after midnight, in which so many MiB were read.
fn second(second: u64, mebibytes: u64) -> Frame {
    Frame {
        unix_ms: 1000 * second,
        at_ns: 1_000_000_000 * second,
        interval_ns: 1_000_000_000,
        bytes: mebibytes << 20,
        ..last(TRACE)
    }
}

#[track_caller]
fn assert_shows(dashboard: &mut Dashboard, parts: &[&str]) {
    let screen = text(dashboard, 80, 24);
    for part in parts {
        assert!(screen.contains(part), "no {part} in\n{screen}");
    }
}

#[test]
fn the_top_line_gives_the_gain_or_says_that_there_is_none() {
    let mut frame = last(DEMO);
    assert_shows(&mut showing([frame.clone()]), &["no measured gain"]);
    let ratio = Ratio::of([1.25, 1.5, 1.5, 1.5, 1.5, 1.75]).unwrap();
    frame.subjects[0].tuner.as_mut().unwrap().gain = Some(Gain::new(Policy::INLINE, ratio, 0));
    let screen = text(&mut showing([frame]), 120, 24);
    let top = screen.lines().next().unwrap();
    assert!(top.contains("gain 1.50x (1.25 to 1.75) on 100%, "), "{top}");
}

#[test]
fn a_live_view_pauses_steps_back_and_misses_nothing() {
    let mut dashboard = showing([second(1, 111), second(2, 222)]);
    assert_eq!(press(&mut dashboard, " "), []);
    dashboard.push(second(3, 333));
    assert_shows(&mut dashboard, &["throughput 222 MiB/s", "paused"]);
    press(&mut dashboard, "←");
    assert_shows(&mut dashboard, &["throughput 111 MiB/s", "00:00:01"]);
    press(&mut dashboard, " ");
    assert_shows(&mut dashboard, &["throughput 333 MiB/s", "00:00:03"]);
}

#[test]
fn without_its_agent_it_keeps_the_last_state_and_then_shows_the_gap() {
    let mut dashboard = showing([second(1, 111)]);
    dashboard.push(Frame {
        unix_ms: 6000,
        gap: Some("refused".into()),
        ..Frame::default()
    });
    assert_shows(&mut dashboard, &["STALE for 5 s", "throughput –"]);
    press(&mut dashboard, "2");
    assert_shows(&mut dashboard, &["as of 00:00:01", "fio"]);
    dashboard.push(second(42, 222));
    assert_shows(&mut dashboard, &["a gap of 40 s"]);
}

#[test]
fn a_recording_opens_on_its_peaks_and_gaps_and_goes_to_them() {
    let frames = [(1, 1), (2, 1), (3, 555), (4, 1), (65, 1)].map(|(at, read)| second(at, read));
    let mut timeline = Timeline::new(frames.len(), [1000, 65_000]);
    frames.iter().for_each(|frame| timeline.take(Some(frame)));
    let mut dashboard = showing([frames[0].clone()]);
    dashboard.set_timeline(timeline, true);
    dashboard.set_playback(Playback {
        position: 0,
        last: 4,
        paused: true,
        speed: 1,
    });
    assert_shows(&mut dashboard, &["throughput 1 ", "555 MiB/s", "gap 1 min"]);
    let first = Action::Transport(Transport::Show(2));
    assert_eq!(press(&mut dashboard, "↓"), [first]);
}
