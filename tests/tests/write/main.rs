//! Writing, end to end, and the slow disk that it is tried on.

mod copy;
mod failures;
mod faithful;
mod limits;
mod rig;
mod uringlet;
mod workloads;

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use ringtune_tests::product::ringtune;

const METHODS: [&str; 4] = ["io_uring", "sync", "worker", "uringlet"];

fn write(dir: &Path, options: &str) -> Command {
    let mut command = ringtune(["write", "--no-probes"]);
    command.arg(dir).args(options.split_whitespace());
    command
}

fn copy(from: &Path, to: &Path, options: &str) -> Command {
    let mut command = ringtune(["copy", "--no-probes"]);
    command.args([from, to]).args(options.split_whitespace());
    command
}

/// What a folder holds, in order.
fn names(folder: &Path) -> Vec<OsString> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| name != "lost+found");
    names.sort();
    names
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
