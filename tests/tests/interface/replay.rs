//! `replay`, on a recording of `demo` in the first version of the format.

use std::fs;
use std::process::Command;

use ringtune_tests::product::{checkout, json, refusal, ringtune, scratch, succeed};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::on_terminal;

/// A folder with the recording in it, as `rec`, less its last `cut` bytes.
fn recorded(cut: usize) -> TempDir {
    let folder = scratch();
    let bytes = fs::read(checkout().join("tests/data/recording-v1.rec")).unwrap();
    fs::write(folder.path().join("rec"), &bytes[..bytes.len() - cut]).unwrap();
    folder
}

fn replay(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut replay = ringtune(["replay"]);
    replay.args(arguments).current_dir(folder).env("TZ", "UTC");
    replay
}

#[test]
fn a_version_1_recording_still_plays() {
    let summary = json(&mut replay(&recorded(0), &["rec", "--json"]));
    assert_eq!(summary["frames"], 13);
    assert_eq!(summary["damaged_frames"], 0);
    assert_eq!(summary["bytes"], 5_335_957_504_u64);
    assert_eq!(summary["changes"].as_array().unwrap().len(), 3);
    assert_eq!(summary["changes"][2]["unix_ms"], 1_798_188_959_020_u64);
}

#[test]
fn lines_start_at_a_local_wall_clock_time_and_tell_only_later_changes() {
    let folder = recorded(0);
    let mut replay = replay(&folder, &["rec", "--at", "10:55:58"]);
    let lines = String::from_utf8(succeed(replay.env("TZ", "EET-2")).stderr).unwrap();
    assert!(lines.starts_with("2026-12-25 10:55:58 "), "{lines}");
    assert_eq!(lines.matches("IOPS").count(), 3, "{lines}");
    assert_eq!(lines.matches(" tuner: ").count(), 1, "{lines}");
}

#[test]
fn spans_that_meet_add_up_and_say_who_read_and_what_the_tuner_did() {
    let folder = recorded(0);
    let [whole, before, after] = ["--from=08:00", "--to=08:55:56", "--from=08:55:56"]
        .map(|span| json(&mut replay(&folder, &["rec", "--json", span])));
    for key in [
        "/frames",
        "/bytes",
        "/change_count",
        "/processes/0/read_bytes",
    ] {
        let [whole, before, after] =
            [&whole, &before, &after].map(|span| span.pointer(key).unwrap().as_u64().unwrap());
        assert!(before > 0 && after > 0 && before + after == whole, "{key}");
    }
    let span = ["rec", "--from", "08:55:54", "--to", "08:55:59"];
    let printed = String::from_utf8(succeed(&mut replay(&folder, &span)).stdout).unwrap();
    assert!(printed.contains("The tuner's changes"), "{printed}");
}

#[test]
fn a_filter_keeps_only_the_processes_that_it_names() {
    let folder = recorded(0);
    let [named, other] = ["--filter=RINGTUNE", "--filter=postgres"]
        .map(|filter| json(&mut replay(&folder, &["rec", "--json", filter])));
    assert_eq!(named["processes"][0]["name"], "ringtune");
    assert!(
        other["processes"][0].is_null() && other["bytes"] == 0,
        "{other}"
    );
}

#[test]
fn the_keys_step_go_to_a_time_and_play_to_the_end() {
    let folder = recorded(0);
    let tmux = on_terminal(folder.path(), &[], &["replay", "rec", "--at=08:55:54"]);
    let shows = |state: &str, time: &str| {
        tmux.wait_until(time, |screen| {
            let header = screen.lines().next().unwrap_or_default();
            header.contains(state) && header.contains(time)
        })
    };
    shows("paused", "08:55:54");
    tmux.press(&["Right", "Right"]);
    shows("paused", "08:55:55");
    tmux.press(&["Home"]);
    assert!(!shows("paused", "08:55:52").contains("▼2"));

    tmux.type_text("g9:30\r");
    tmux.wait_for("give a time from 2026-12-25 08:55:52 to");
    tmux.type_text("g8:55:58\r");
    assert!(shows("paused", "08:55:58").contains("▼2"));
    tmux.press(&["Space"]);
    assert!(shows("paused", "08:55:59").contains("▼3"));

    tmux.press(&["q"]);
    assert_eq!(tmux.wait_for_exit(), 0);
    tmux.assert_restored();
}

#[test]
fn a_cut_off_recording_says_so_and_plays_up_to_the_cut() {
    let folder = recorded(100);
    let summary = json(&mut replay(&folder, &["rec", "--json"]));
    assert_eq!(summary["frames"], 12);
    assert!(
        summary["flaws"][0]
            .as_str()
            .unwrap()
            .contains("cut off after frame 12")
    );

    let tmux = on_terminal(folder.path(), &[], &["replay", "rec"]);
    tmux.wait_until("the flaw, on the dashboard", |screen| {
        screen.contains("throughput") && screen.contains("cut off after frame 12")
    });
    tmux.signal(Signal::TERM);
    assert_eq!(tmux.wait_for_exit(), 0);
    tmux.assert_restored();
}

#[test]
fn what_cannot_be_played_is_refused_with_the_cause() {
    let folder = recorded(0);
    succeed(Command::new("mkfifo").arg("fifo").current_dir(&folder));
    for (name, contents) in [("empty", ""), ("text", "hello\n"), ("stub", "ringtune r")] {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let cases: [(&[&str], _); _] = [
        (&["missing"], "No such file"),
        (&["."], "not a regular file"),
        (&["fifo"], "not a regular file"),
        (&["empty"], "it is empty"),
        (&["text"], "not a ringtune recording"),
        (&["stub"], "cut off before its first frame"),
        (&["rec", "--at=noon"], "write it like 03:12"),
        (&["rec", "--at=03:12"], "give a time from"),
        (
            &["rec", "--from=08:55:58", "--to=08:55:54"],
            "must be later",
        ),
    ];
    for (arguments, cause) in cases {
        let said = refusal(&mut replay(&folder, arguments));
        assert!(said.contains(cause), "{arguments:?}: {said}");
    }
}
