//! A first SIGTERM is answered, even when nobody reads standard error.

use std::fs;
use std::io::{self, Write};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringtune_tests::product::{require_root, ringtune};
use ringtune_tests::service::{PATIENCE, wait_until};
use rustix::process::{Pid, Signal, kill_process};

#[test]
fn sigterm_ends_a_live_command_whose_standard_error_is_full() {
    require_root();
    let (folder, _) = super::data();
    for command in [
        "run data --duration 5m",
        "write . --size 1MiB --duration 5m",
        "trace -- sleep 60",
        "steer -- sleep 60",
    ] {
        let (_unread, mut full) = io::pipe().unwrap();
        let room = rustix::pipe::fcntl_setpipe_size(&full, 4096).unwrap();
        full.write_all(&vec![b'\n'; room]).unwrap();
        let (name, rest) = command.split_once(' ').unwrap();
        let mut child = ringtune([name, "--interval", "50ms"])
            .args(rest.split(' '))
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .stderr(full)
            .spawn()
            .unwrap();
        let tasks = format!("/proc/{}/task", child.id());
        wait_until("it catches signals", || {
            let mut tasks = fs::read_dir(&tasks).unwrap().flatten();
            tasks.any(|task| {
                fs::read(task.path().join("comm")).is_ok_and(|name| name == b"signals\n")
            })
        });
        // By then it has a line to write.
        sleep(Duration::from_secs(1));
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        let signalled = Instant::now();
        while child.try_wait().unwrap().is_none() && signalled.elapsed() < PATIENCE {
            sleep(Duration::from_millis(20));
        }
        let has_ended = child.try_wait().unwrap().is_some();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(has_ended, "`{command}` did not answer SIGTERM");
    }
}
