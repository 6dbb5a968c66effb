//! The terminal is taken only when that is right, and is given back however the command ends.

use std::path::Path;
use std::time::{Duration, Instant};

use ringtune_tests::product::{program, require_root};
use ringtune_tests::tmux::Tmux;
use rustix::process::Signal;

use crate::{data, on_terminal, running};

#[test]
fn every_key_and_signal_that_ends_a_run_gives_back_the_terminal_and_the_report() {
    let (folder, _) = data();
    let endings: [&dyn Fn(&Tmux); _] = [
        &|tmux| tmux.press(&["q"]),
        &|tmux| tmux.press(&["C-c"]),
        &|tmux| tmux.press(&["a", "Enter", "C-c"]),
        &|tmux| tmux.signal(Signal::INT),
        &|tmux| tmux.signal(Signal::TERM),
        &|tmux| tmux.signal(Signal::HUP),
        &|tmux| tmux.signal(Signal::QUIT),
    ];
    for end in endings {
        let tmux = running(&folder, &[], &["--no-probes", "--json"]);
        assert_eq!(tmux.show("#{alternate_on} #{cursor_flag}"), "1 0");
        end(&tmux);
        assert_eq!(tmux.wait_for_exit(), 0, "{}", tmux.screen());
        tmux.assert_restored();
        tmux.wait_until("the report", |screen| screen.contains("\n}\n"));
    }
}

#[test]
fn a_failure_under_the_dashboard_is_told_on_the_main_screen() {
    let (folder, path) = data();
    let tmux = running(&folder, &[], &["--no-probes"]);
    std::fs::write(path, "").unwrap();
    assert_eq!(tmux.wait_for_exit(), 1, "{}", tmux.screen());
    tmux.assert_restored();
    tmux.wait_for("ringtune: ");
}

#[test]
fn a_run_whose_terminal_goes_away_ends_and_saves_its_report() {
    let (folder, _) = data();
    let tmux = running(&folder, &[], &["--no-probes", "--json=report"]);
    let command_line = format!("/proc/{}/cmdline", tmux.pid());
    drop(tmux);
    let deadline = Instant::now() + Duration::from_secs(60);
    while std::fs::read(Path::new(&command_line)).is_ok_and(|words| !words.is_empty()) {
        assert!(Instant::now() < deadline, "it outlived its terminal");
        std::thread::sleep(Duration::from_millis(20));
    }
    let report = std::fs::read(folder.path().join("report")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert!(report["bytes"].as_u64().unwrap() > 0);
}

#[test]
fn plain_a_dumb_terminal_a_pipe_and_a_background_job_get_lines() {
    let (folder, path) = data();
    let run = [
        "run",
        "data",
        "--no-probes",
        "--duration=5m",
        "--interval=50ms",
    ];
    let in_shell = |script: &str| {
        let script = script.replace("RUN", r#""$0" run "$1" --no-probes --duration=5m"#);
        Tmux::start(
            80,
            24,
            &[&"sh", &"-c", &script, &program("ringtune"), &path],
        )
    };
    let starts: [&dyn Fn() -> Tmux; _] = [
        &|| on_terminal(folder.path(), &[], &[&run[..], &["--plain"]].concat()),
        &|| on_terminal(folder.path(), &["TERM=dumb"], &run),
        &|| in_shell("RUN | cat"),
        &|| in_shell("set -m; RUN & trap 'kill $!' HUP; wait"),
    ];
    for start in starts {
        let tmux = start();
        let screen = tmux.wait_for("IOPS");
        assert!(!screen.contains('╭'), "{screen}");
        assert_eq!(tmux.show("#{alternate_on}"), "0");
    }
}

#[test]
fn the_dashboard_opens_in_a_pid_namespace_that_hides_its_process_group() {
    require_root();
    let (_folder, path) = data();
    let script =
        r#"unshare --pid --kill-child --mount-proc "$0" run "$1" --no-probes --duration=5m"#;
    let tmux = Tmux::start(
        80,
        24,
        &[&"sh", &"-c", &script, &program("ringtune"), &path],
    );
    tmux.wait_for("throughput");
    tmux.press(&["q"]);
    assert_eq!(tmux.wait_for_exit(), 0);
}

#[test]
fn the_dashboard_follows_the_terminals_size() {
    let (folder, _) = data();
    let tmux = running(&folder, &[], &["--no-probes"]);
    for (columns, rows) in [(200, 60), (40, 10), (1, 1), (80, 24), (133, 31)] {
        tmux.resize(columns, rows);
        if columns >= 80 {
            tmux.wait_until("a dashboard of the new size", |screen| {
                let lines: Vec<_> = screen.lines().collect();
                let edge = lines[lines.len().saturating_sub(2)];
                lines.len() == usize::from(rows)
                    && edge.ends_with('╯')
                    && edge.chars().count() == usize::from(columns)
            });
        } else if columns > 1 {
            tmux.wait_for("needs 80x24");
        }
    }
}

#[test]
fn no_color_takes_the_colours_and_leaves_the_emphasis() {
    let (folder, _) = data();
    let drawn = |setting| {
        let tmux = running(&folder, &[setting], &["--no-probes"]);
        tmux.wait_for("quit");
        tmux.coloured_screen()
    };
    let coloured = |screen: &str| {
        let sequences = screen.split("\x1b[").skip(1);
        let mut codes = sequences.flat_map(|rest| rest.split('m').next().unwrap().split(';'));
        codes.any(|code| matches!(code.parse(), Ok(30..=38 | 40..=48 | 90..=107)))
    };
    assert!(coloured(&drawn("NO_COLOR=")), "an empty NO_COLOR is unset");
    let bare = drawn("NO_COLOR=1");
    assert!(!coloured(&bare), "{bare:?}");
    assert!(bare.contains("7m1 overview"), "{bare:?}");
}
