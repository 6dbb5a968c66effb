//! What becomes of a command that `trace` starts, when the trace ends first.

use std::fs;

use ringtune_tests::product::{program, require_root, ringtune, scratch};
use ringtune_tests::tmux::Tmux;
use serde_json::Value;

use crate::rig::wait_until;

#[test]
fn leaving_the_dashboard_leaves_the_command_running_even_without_its_terminal() {
    require_root();
    let folder = scratch();
    let job = "echo before; until [ -e go -o ! -e \"$PWD\" ]; do sleep 0.05; done; echo after";
    let tmux = Tmux::start(
        120,
        50,
        &[
            &"env",
            &"-C",
            &folder.path(),
            &"TMPDIR=.",
            &program("ringtune"),
            &"trace",
            &"--",
            &"sh",
            &"-c",
            &job,
        ],
    );
    tmux.wait_for("trace sh");
    tmux.press(&["q"]);
    assert_eq!(tmux.wait_for_exit(), 0);
    tmux.wait_for("sh runs on, as process");
    let screen = tmux.wait_for("its output is in");
    drop(tmux);

    let name = screen
        .lines()
        .find_map(|line| line.strip_prefix("its output is in "));
    let output = folder.path().join(name.unwrap());
    fs::write(folder.path().join("go"), "").unwrap();
    wait_until("the command to finish", || {
        fs::read(&output).unwrap() == b"before\nafter\n"
    });
}

#[test]
fn a_command_that_the_duration_cuts_short_is_no_success() {
    require_root();
    for (reply, own, status) in [("-", 143, 143), ("'exit 0'", 0, 143), ("'exit 3'", 3, 3)] {
        let job = format!("trap {reply} TERM; while :; do sleep 0.05; done");
        let mut trace = ringtune([
            "trace",
            "--json",
            "--duration=500ms",
            "--",
            "sh",
            "-c",
            &job,
        ]);
        let output = trace.output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{job}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("cut short"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["command"]["terminated"], true);
        assert_eq!(report["command"]["status"], own);
    }
}
