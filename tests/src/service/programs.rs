//! Programs that opt in to an agent's tuning, and answer each line of input with one of output.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

use super::Agent;
use crate::postgres::Requests;
use crate::product::{self, NOBODY};

/// A running program. Dropping it kills the program.
pub struct Dialogue {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Dialogue {
    /// Starts the `embedder` program as the user `uid`, under the process name `name`.
    pub fn embedder(agent: &Agent, uid: u32, name: &str) -> Self {
        let (program, data) = (agent.path("embedder"), agent.data());
        if !program.exists() {
            fs::copy(product::program("embedder"), &program).expect("a copy of the program");
        }
        Self::start(
            Command::new(program)
                .arg(agent.path("agent.sock"))
                .arg(data)
                .arg(name)
                .uid(uid)
                .gid(uid),
        )
    }

    /// Starts a liburing program as `nobody`, with these variables. It reads once for each line.
    pub fn liburing(requests: &Requests, environment: &[(String, String)]) -> Self {
        chown(requests.folder(), Some(NOBODY), None).expect("our own folder");
        let [program, arguments @ ..] = requests.arguments("ask", 0);
        Self::start(
            Command::new(program)
                .args(arguments)
                .envs(environment.iter().cloned())
                .uid(NOBODY)
                .gid(NOBODY),
        )
    }

    /// The same as root, and as the first process of a PID namespace of its own.
    pub fn contained(requests: &Requests, environment: &[(String, String)]) -> Self {
        Self::start(
            Command::new("unshare")
                .args(["--pid", "--kill-child"])
                .args(requests.arguments("ask", 0))
                .envs(environment.iter().cloned()),
        )
    }

    /// Starts reader.c under the agent's steering. It reads `file` until it is dropped.
    pub fn reader(agent: &Agent, file: &Path, pause_us: u32) -> Self {
        let program = agent.path("reader");
        if !program.exists() {
            let source = product::checkout().join("tests/src/service/reader.c");
            let mut cc = Command::new("cc");
            cc.args(["-O2", "-Wall", "-Werror", "-pthread", "-o"]);
            product::succeed(cc.args([&program, &source]).arg("-luring"));
        }
        let mut command = Command::new(program);
        Self::start(
            command
                .arg(file)
                .arg(pause_us.to_string())
                .envs(agent.environment()),
        )
    }

    fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the program starts");
        let answers = BufReader::new(child.stdout.take().expect("a pipe"));
        Self { child, answers }
    }

    /// Its process.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn ask(&mut self) -> String {
        writeln!(self.child.stdin.as_ref().expect("a pipe")).expect("the program runs");
        let mut answer = String::new();
        self.answers.read_line(&mut answer).expect("an answer");
        assert!(!answer.is_empty(), "the program has ended");
        answer
    }

    /// An embedder's `policy`, `trouble`, `kernel` and `ios`.
    pub fn state(&mut self) -> Value {
        serde_json::from_str(&self.ask()).expect("one JSON object")
    }

    /// Makes a liburing program read, and tells whether that read was handed to a worker.
    pub fn hands_over(&mut self) -> bool {
        self.ask().starts_with("answer 1")
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
