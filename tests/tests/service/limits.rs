//! Under a tight limit, each command works, or names the limit and leaves nothing behind.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ringtune_tests::product;
use ringtune_tests::service::{Agent, BRISK, TaskGroup, wait_for};
use rustix::process::{Pid, Signal, kill_process};

/// Runs `command` under ever looser limits of each kind, until it works. `done` looks at its log
/// to tell that it may be stopped, and `check` follows each run.
fn loosen(command: &Command, done: impl Fn(&str) -> bool, check: impl Fn()) {
    let (group, folder) = (TaskGroup::create(), product::scratch());
    let log = folder.path().join("log");
    let kinds = [
        ("tasks", 1, 1, "pids.max"),
        ("--nofile", 4, 1, "ulimit -n"),
        ("--as", 8 << 20, 2 << 20, "ulimit -v"),
        ("--fsize", 4 << 10, 32 << 10, "ulimit -f"),
    ];
    for (kind, least, step, remedy) in kinds {
        let works = (least..).step_by(step).take(100).any(|limit| {
            let words = match kind {
                "tasks" => {
                    group.limit(limit);
                    group.wrapper().map(String::from).to_vec()
                }
                _ => vec!["prlimit".into(), format!("{kind}={limit}")],
            };
            let mut child = Command::new(&words[0])
                .args(&words[1..])
                .arg(command.get_program())
                .args(command.get_args())
                .env_remove("SUDO_UID")
                .stdout(Stdio::null())
                .stderr(File::create(&log).unwrap())
                .spawn()
                .unwrap();
            let said = || fs::read_to_string(&log).unwrap();
            let mut stopped = false;
            let status = wait_for("it has ended", || {
                if !stopped && done(&said()) {
                    stopped = kill_process(Pid::from_child(&child), Signal::TERM).is_ok();
                }
                child.try_wait().unwrap()
            });
            let said = said();
            // The least address space does not hold the program, so none of its code has run.
            let never_ran = kind == "--as"
                && (status.code().is_none() && said.is_empty() || status.code() == Some(127));
            let named = status.code() == Some(1) && said.contains(remedy);
            assert!(
                (status.success() || named || never_ran) && !said.contains("panicked"),
                "{command:?} with {kind} {limit}: {status}: {said}"
            );
            check();
            status.success()
        });
        assert!(works, "{command:?} never worked under {kind}");
    }
}

fn files_in(folder: impl AsRef<Path>) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn steer() {
    let left = || &files_in("/run/ringtune") | &files_in("/var/lib/ringtune");
    let before = left();
    let command = product::ringtune(["steer", "--policy", "async", "--", "true"]);
    loosen(
        &command,
        |_| false,
        || assert!(left().is_subset(&before), "{:?}", left()),
    );
}

#[test]
fn agent() {
    let agent = Agent::prepare(BRISK);
    loosen(
        &agent.command("agent"),
        |said| said.contains("started, and listening"),
        || {
            let drafts = files_in(agent.path("agent.state"));
            assert!(!agent.path("agent.sock").exists());
            assert!(!format!("{drafts:?}").contains("/."), "{drafts:?}");
        },
    );
}

#[test]
fn its_clients() {
    let agent = Agent::running(BRISK);
    for name in ["status", "off"] {
        loosen(&agent.command(name), |_| false, || ());
    }
    loosen(
        agent.command("top").args(["--duration", "1ms"]),
        |_| false,
        || (),
    );
}
