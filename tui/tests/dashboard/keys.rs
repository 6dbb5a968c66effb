//! What the keys do.

use ringtune_model::frame::{Command, Frame, Mode};
use ringtune_model::{Activity, Key};
use ringtune_tui::{Action, Playback, Transport};

use crate::{DEMO, TRACE, frames, last, press, showing, text};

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
fn f_is_listed_and_thaws_again_where_nothing_is_tuned_yet() {
    let service = |mode| Frame {
        mode: Some(mode),
        ..last(TRACE)
    };
    let mut dashboard = showing([service(Mode::Tuning)]);
    assert!(text(&mut dashboard, 80, 24).contains("f freeze"));
    let both = [Command::Freeze, Command::Thaw].map(Action::Command);
    assert_eq!(press(&mut dashboard, "ff"), both);
    dashboard.push(service(Mode::Frozen));
    assert_eq!(press(&mut dashboard, "f"), both[1..]);
}

#[test]
fn the_adjust_box_has_help_and_comes_back_after_it() {
    let mut dashboard = showing([last(DEMO)]);
    press(&mut dashboard, "a?");
    assert!(text(&mut dashboard, 80, 24).contains("help with adjusting"));
    press(&mut dashboard, "x");
    assert!(text(&mut dashboard, 80, 24).contains("adjust by hand"));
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

#[test]
fn the_first_change_can_be_scrolled_to() {
    let mut dashboard = showing(frames(DEMO));
    press(&mut dashboard, &format!("8{}", "⇟".repeat(20)));
    assert!(text(&mut dashboard, 80, 24).contains("▼1 "));
}
