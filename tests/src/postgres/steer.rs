//! A running `ringtune steer`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::product;

/// Dropping it detaches the agent, and leaves the program to its owner.
pub struct Steer {
    /// The `ringtune` process.
    pub agent: Child,
    folder: TempDir,
}

impl Steer {
    /// Adds `program` to a `ringtune steer` command, and starts it.
    pub fn spawn(
        command: &mut Command,
        program: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Self {
        let folder = product::scratch();
        command.arg(format!("--json={}", folder.path().join("report").display()));
        command.stderr(File::create(folder.path().join("said")).expect("a new file"));
        let agent = command
            .arg("--")
            .args(program)
            .spawn()
            .expect("ringtune starts");
        Self { agent, folder }
    }

    /// Sends the agent a signal. If that is SIGSTOP, waits until it has stopped.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.agent), signal).expect("the agent is alive");
        let runs = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| !stat.contains(") T "))
        };
        let tasks =
            || fs::read_dir(format!("/proc/{}/task", self.agent.id())).expect("its threads");
        while signal == Signal::STOP && tasks().flatten().any(runs) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The file that holds the policy's memory.
    pub fn policy_file(&self) -> PathBuf {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.agent.id())).expect("its maps");
        let path = maps
            .split_whitespace()
            .find(|word| word.contains("/ringtune/policy-"));
        path.expect("the policy is mapped").into()
    }

    /// What it has written to standard error.
    pub fn said(&self) -> String {
        fs::read_to_string(self.folder.path().join("said")).unwrap_or_default()
    }

    /// Waits for the agent to end, and gives its report.
    pub fn report(&mut self) -> Value {
        self.agent.wait().expect("the agent is our child");
        let report = fs::read(self.folder.path().join("report")).unwrap_or_default();
        serde_json::from_slice(&report).unwrap_or_else(|_| panic!("no report: {}", self.said()))
    }
}

impl Drop for Steer {
    fn drop(&mut self) {
        if let Ok(None) = self.agent.try_wait() {
            self.signal(Signal::CONT);
            self.signal(Signal::HUP);
            // Under nohup it ignores that.
            for _ in 0..500 {
                if !matches!(self.agent.try_wait(), Ok(None)) {
                    return;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            let _ = self.agent.kill().and_then(|()| self.agent.wait());
        }
    }
}
