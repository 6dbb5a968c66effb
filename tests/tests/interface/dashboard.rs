//! The dashboard's views and keys, on real runs.

use std::fs;

use ringtune_tests::product::{program, require_root, scratch};
use ringtune_tests::tmux::Tmux;
use serde_json::Value;

use crate::{data, on_terminal, running};

/// It would set the terminal's title and clear the screen. A process's name is at most 15 bytes.
const HOSTILE: &str = "\x1b]2;pwn\x07\x1b[2J\n";

/// The ids of the BPF programs that a process holds.
fn programs_of(pid: i32) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let id = |details: String| {
        let id = details
            .lines()
            .find_map(|line| line.strip_prefix("prog_id:"));
        Some(id?.trim().to_owned())
    };
    descriptors
        .filter_map(|entry| id(fs::read_to_string(entry.ok()?.path()).ok()?))
        .collect()
}

#[test]
fn the_demo_draws_moves_quits_and_leaves_no_file_or_probe() {
    require_root();
    let folder = scratch();
    let demo = ["demo", "--dir", ".", "--size", "64MiB"];
    let tmux = on_terminal(folder.path(), &[], &demo);
    let body = |screen: &str| screen.split_once('\n').unwrap().1.to_owned();
    let first = body(&tmux.wait_for("p50"));
    tmux.wait_until("the figures to move", |screen| body(screen) != first);
    let views = [
        ("2", "│ ringtune"),
        ("3", "╭ devices"),
        ("4", "forced async"),
        ("5", "waiting for a worker"),
        ("6", "mean distance"),
        ("7", "╭ findings"),
        ("8", "incumbent"),
        ("?", "freeze the tuner"),
    ];
    for (key, shown) in views {
        tmux.press(&[key]);
        tmux.wait_for(shown);
    }

    let programs = programs_of(tmux.pid());
    let loaded = |id: &String| {
        let mut bpftool = std::process::Command::new("bpftool");
        let output = bpftool.args(["prog", "show", "id", id]).output();
        output
            .expect("not run: bpftool is missing")
            .status
            .success()
    };
    assert!(!programs.is_empty() && programs.iter().all(loaded));
    tmux.press(&["q"]);
    assert_eq!(tmux.wait_for_exit(), 0);
    tmux.assert_restored();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    tmux.wait_until("the probes to go", |_| !programs.iter().any(loaded));
}

#[test]
fn keys_freeze_adjust_and_save_the_running_policy() {
    let (folder, _) = data();
    let tmux = running(&folder, &[], &["--json=report"]);
    tmux.press(&["f"]);
    tmux.wait_for("FROZEN");

    tmux.press(&["a", "Down", "Down", "Down", "0", "Enter"]);
    tmux.wait_for("✗");
    tmux.press(&["3", "Enter"]);
    tmux.wait_until("depth 3", |screen| row(screen, "◂") == "depth 3 pinned");
    tmux.press(&["Right"]);
    tmux.wait_until("depth 4", |screen| row(screen, "◂") == "depth 4 pinned");
    tmux.press(&["a", "s"]);
    tmux.wait_for("saved ringtune-profile-1.toml");
    let profile = fs::read_to_string(folder.path().join("ringtune-profile-1.toml")).unwrap();
    assert!(profile.contains("\ndepth = 4"), "{profile}");

    tmux.press(&["f"]);
    tmux.wait_until("a thaw", |screen| !screen.contains("FROZEN"));
    tmux.press(&["q"]);
    assert_eq!(tmux.wait_for_exit(), 0);
    let report = fs::read(folder.path().join("report")).unwrap();
    let report: Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(report["policy"]["depth"], 4);
}

/// The words in the box that holds `mark`, on that line.
fn row(screen: &str, mark: &str) -> String {
    let cell = screen.split(['│', '\n']).find(|cell| cell.contains(mark));
    let words = cell.unwrap_or_default().split_whitespace();
    let words: Vec<_> = words.filter(|word| word.is_ascii()).collect();
    words.join(" ")
}

#[test]
fn an_unprobed_run_says_so_and_still_shows_its_streams() {
    let (folder, _) = data();
    let tmux = running(&folder, &[], &["--no-probes"]);
    assert!(tmux.wait_for("p50").contains("unprobed"));
    tmux.press(&["2"]);
    tmux.wait_for("--no-probes");
    tmux.press(&["6"]);
    tmux.wait_for("mean distance");
}

#[test]
fn hostile_file_and_process_names_stay_text() {
    require_root();
    let (folder, path) = data();
    let (file, reader) = (folder.path().join("in"), folder.path().join(HOSTILE));
    fs::create_dir(&file).unwrap();
    fs::hard_link(&path, file.join(HOSTILE)).unwrap();
    std::os::unix::fs::symlink(program("ringtune"), &reader).unwrap();
    let check = |tmux: Tmux| {
        tmux.wait_for(r"\u{1b}]2;pwn");
        tmux.press(&["C-c"]);
        tmux.wait_for_exit();
        tmux.assert_restored();
        assert_ne!(tmux.show("#{pane_title}"), "pwn");
    };

    let run = ["run", HOSTILE, "--duration=5m", "--no-probes"];
    check(on_terminal(&file, &[], &run));

    let reader = reader.to_str().unwrap();
    let trace = [
        "trace",
        "--",
        reader,
        "run",
        "data",
        "--duration=5m",
        "--no-probes",
        "--interval=1h",
        "--plain",
    ];
    let tmux = on_terminal(folder.path(), &[], &trace);
    tmux.wait_for("throughput");
    tmux.press(&["2"]);
    tmux.wait_for(r"│ \u{1b}]2;pwn");
    check(tmux);
}
