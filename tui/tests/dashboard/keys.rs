//! What the keys do.

use ringtune_model::frame::{Command, Frame};
use ringtune_model::{Activity, Key};
use ringtune_tui::{Action, Dashboard, Playback, Transport};

use crate::{DEMO, TRACE, frames, press, showing, text};

fn last(run: &str) -> Frame {
    frames(run).pop().unwrap()
}

#[test]
fn f_freezes_or_thaws_as_the_frame_has_it() {
    let mut frame = last(DEMO);
    let mut dashboard = showing([frame.clone()]);
    assert_eq!(
        press(&mut dashboard, "f"),
        [Action::Command(Command::Freeze)]
    );
    frame.subjects[0].tuner.as_mut().unwrap().activity = Activity::Frozen;
    dashboard.push(frame);
    assert_eq!(press(&mut dashboard, "f"), [Action::Command(Command::Thaw)]);
}

#[test]
fn adjusting_acts_on_the_chosen_key_of_the_chosen_subject() {
    let mut frame = last(DEMO);
    frame.subjects.push(frame.subjects[0].clone());
    frame.subjects[1].name = "other".into();
    frame.subjects[1].tuner.as_mut().unwrap().incumbent.depth = 24;
    let (subject, key) = (1, Key::Depth);
    let set = |value: &str| Command::Set {
        subject,
        key,
        value: value.into(),
    };
    assert_eq!(
        press(&mut showing([frame]), "na↓↓↓→←49⌫8\n7⎋u"),
        [
            set("32"),
            set("16"),
            set("48"),
            Command::Release { subject, key }
        ]
        .map(Action::Command)
    );
}

#[test]
fn q_quits_from_anywhere_but_a_prompt() {
    for keys in ["q", "?q", "aq", "2\nq", "2/q\nq"] {
        let asked = press(&mut showing([last(DEMO)]), keys);
        assert_eq!(asked, [Action::Command(Command::Quit)], "{keys:?}");
    }
}

#[test]
fn a_replay_moves_in_time_and_commands_nothing() {
    let mut dashboard = showing([last(DEMO)]);
    dashboard.set_playback(Playback {
        position: 0,
        last: 9,
        paused: false,
        speed: 1,
    });
    let moves = [
        Transport::Pause,
        Transport::Step(1),
        Transport::Skip(-60),
        Transport::GoTo("03:12".into()),
    ];
    assert_eq!(
        press(&mut dashboard, "fsa →[g03:12\n"),
        moves.map(Action::Transport)
    );
}

/// Three processes whose orders by throughput, name and pid all differ.
fn crowd(bytes: [u64; 3]) -> Frame {
    let mut frame = last(TRACE);
    let rings = &mut frame.kernel.as_mut().unwrap().rings;
    let named = [("Bravo", 30), ("charlie", 10), ("alpha", 20)];
    let ring = |((name, pid), bytes): ((&str, u32), u64)| {
        let mut ring = rings[0].clone();
        (ring.name, ring.pid, ring.id) = (name.into(), pid, pid);
        ring.totals.reads.bytes = bytes << 30;
        ring
    };
    *rings = named.into_iter().zip(bytes).map(ring).collect();
    frame
}

fn listed(dashboard: &mut Dashboard) -> String {
    let screen = text(dashboard, 80, 24);
    let names = screen
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .filter(|word| ["alpha", "Bravo", "charlie"].contains(word));
    names.map(|name| &name[..1]).collect()
}

#[test]
fn processes_sort_reverse_and_filter() {
    let mut dashboard = showing([crowd([3, 2, 1])]);
    let steps = [
        ("2", "Bca"),
        ("r", "acB"),
        ("roooooo", "aBc"),
        ("o", "caB"),
        ("/bR", "B"),
        ("⌫⌫2\n", "a"),
        ("⎋", "caB"),
    ];
    for (keys, expected) in steps {
        press(&mut dashboard, keys);
        assert_eq!(listed(&mut dashboard), expected, "after {keys:?}");
    }
}

#[test]
fn the_cursor_follows_its_process_as_the_order_changes() {
    let mut dashboard = showing([crowd([3, 2, 1])]);
    press(&mut dashboard, "2↓");
    assert_eq!(listed(&mut dashboard), "Bca");
    dashboard.push(crowd([3, 9, 1]));
    assert_eq!(listed(&mut dashboard), "cBa");
    press(&mut dashboard, "\n");
    assert!(text(&mut dashboard, 80, 24).contains("rings of charlie (10)"));
}

#[test]
fn the_first_change_can_be_scrolled_to() {
    let mut dashboard = showing(frames(DEMO));
    press(&mut dashboard, &format!("8{}", "⇟".repeat(20)));
    assert!(text(&mut dashboard, 80, 24).contains("▼1 "));
}
