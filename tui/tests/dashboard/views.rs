//! What each view looks like. After a change, `INSTA_UPDATE=always` rewrites the snapshots.

use std::collections::HashSet;

use insta::assert_snapshot;
use ratatui::style::Color;
use ringtune_model::frame::Frame;
use ringtune_tui::{Clock, Dashboard, Playback};

use crate::{DEMO, TRACE, draw, frames, press, showing, text};

/// A name, a run, and the keys that lead to a screen.
const SCREENS: [(&str, &str, &str); 12] = [
    ("overview", DEMO, "1"),
    ("overview_of_trace", TRACE, "1"),
    ("processes", TRACE, "2"),
    ("rings", TRACE, "2\n"),
    ("devices", TRACE, "3"),
    ("heat", DEMO, "4"),
    ("time", DEMO, "5"),
    ("streams", DEMO, "6"),
    ("findings", TRACE, "7"),
    ("tuner", DEMO, "8"),
    ("help", DEMO, "?"),
    ("adjust", DEMO, "a↓"),
];

fn after(run: &str, keys: &str) -> Dashboard {
    let mut dashboard = showing(frames(run));
    press(&mut dashboard, keys);
    dashboard
}

#[test]
fn each_screen_is_as_it_was_on_the_least_terminal_and_on_a_large_one() {
    for (name, run, keys) in SCREENS {
        let mut dashboard = after(run, keys);
        let both = text(&mut dashboard, 80, 24) + "\n" + &text(&mut dashboard, 140, 40);
        assert_snapshot!(name, both);
    }
}

#[test]
fn an_unprobed_replay_says_what_is_absent_and_why() {
    let unprobed = |frame| Frame {
        kernel: None,
        unprobed: Some("the probes need root".into()),
        ..frame
    };
    let mut dashboard = showing(frames(DEMO).into_iter().map(unprobed));
    dashboard.set_playback(Playback {
        position: 30,
        last: 120,
        paused: true,
        speed: 1,
    });
    assert_snapshot!("unprobed_replay", text(&mut dashboard, 80, 24));
    for view in ["2", "3", "4", "5", "7"] {
        press(&mut dashboard, view);
        let screen = text(&mut dashboard, 120, 24);
        assert!(screen.contains("need root"), "{screen}");
    }
}

#[test]
fn without_colour_every_symbol_and_emphasis_stays() {
    for (name, run, keys) in SCREENS {
        let mut bare = Dashboard::new(Clock::UTC, false);
        frames(run).into_iter().for_each(|frame| bare.push(frame));
        press(&mut bare, keys);
        let mut expected = draw(&mut after(run, keys), 140, 40);
        for cell in &mut expected.content {
            cell.fg = Color::Reset;
        }
        assert!(draw(&mut bare, 140, 40) == expected, "{name}");
    }
}

/// Relative luminance, as WCAG defines it.
fn luminance(channels: [u8; 3]) -> f64 {
    let [red, green, blue] = channels.map(|channel| match f64::from(channel) / 255.0 {
        low @ ..0.04045 => low / 12.92,
        high => ((high + 0.055) / 1.055).powf(2.4),
    });
    0.2126 * red + 0.7152 * green + 0.0722 * blue
}

#[test]
fn every_colour_stands_out_on_white_and_on_a_dark_background() {
    let mut inks = HashSet::new();
    for (_, run, keys) in SCREENS {
        for cell in draw(&mut after(run, keys), 140, 40).content {
            assert_eq!(cell.bg, Color::Reset, "the background is the terminal's");
            inks.insert(cell.fg);
        }
    }
    inks.remove(&Color::Reset);
    assert!(inks.len() > 5);
    for ink in inks {
        let Color::Indexed(index @ 16..232) = ink else {
            panic!("{ink} depends on the terminal's theme");
        };
        let level = |place| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / place % 6)];
        let ink = luminance([36, 6, 1].map(level)) + 0.05;
        for paper in [[255; 3], [30; 3]].map(|paper| luminance(paper) + 0.05) {
            let contrast = (ink / paper).max(paper / ink);
            assert!(contrast >= 2.8, "colour {index}: {contrast:.2}");
        }
    }
}
