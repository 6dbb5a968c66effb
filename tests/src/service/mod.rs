//! A running `ringtune agent` in a folder of its own, and programs for it to tune.

mod programs;
mod tasks;
mod usage;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use ringtune_model::Key;
use ringtune_model::frame::{self, Frame};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use uring_engine::wire::{Channel, Request};

use crate::product;
pub use programs::Dialogue;
pub use tasks::TaskGroup;
pub use usage::{Usage, cpu_ns};

/// How long anything may take to happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Settings under which a test soon sees what it waits for.
pub const BRISK: &str = "metrics = 0\ninterval = '50ms'\nsave_interval = '100ms'\n";

/// Waits until `look` finds something. `what` names the wish in a failure.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// [`wait_for`] a condition.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// An agent's folder, and the agent while it runs. Dropping it ends the agent.
pub struct Agent {
    child: Option<Child>,
    folder: TempDir,
}

impl Agent {
    /// A folder with this configuration, and no agent yet.
    pub fn prepare(settings: &str) -> Self {
        product::require_root();
        let agent = Self {
            child: None,
            folder: product::scratch(),
        };
        agent.configure(settings);
        agent
    }

    /// A running agent with this configuration.
    pub fn running(settings: &str) -> Self {
        let mut agent = Self::prepare(settings);
        agent.start();
        agent
    }

    /// Replaces the configuration file.
    pub fn configure(&self, settings: &str) {
        fs::write(self.path("agent.toml"), settings).expect("room for the settings");
    }

    /// The folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Something in the folder, such as `agent.sock` or `agent.state/agent.rec`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// A command of `ringtune`, aimed at this agent's socket.
    pub fn command(&self, name: &str) -> Command {
        let mut command = product::ringtune([name]);
        command.arg("--socket").arg(self.path("agent.sock"));
        if name == "agent" {
            command.arg("--config").arg(self.path("agent.toml"));
        }
        command
    }

    /// The same, run by `nobody`.
    pub fn unprivileged(&self, name: &str) -> Command {
        let mut command = product::unprivileged(self.folder());
        command.args(self.command(name).get_args());
        command
    }

    /// Starts the agent and waits until it answers.
    pub fn start(&mut self) {
        self.start_as(self.command("agent"));
    }

    /// The same under a `wrapper` that ends by running its arguments in its own place.
    pub fn start_under(&mut self, wrapper: &[&str]) {
        let (agent, mut command) = (self.command("agent"), Command::new(wrapper[0]));
        command
            .args(&wrapper[1..])
            .arg(agent.get_program())
            .args(agent.get_args());
        self.start_as(command);
    }

    fn start_as(&mut self, mut command: Command) {
        assert!(self.child.is_none(), "an agent is running already");
        command.stderr(File::create(self.path("log")).expect("a new file"));
        self.child = Some(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("not run: {command:?}: {error}")),
        );
        wait_until("the agent has started", || {
            let ended = self.child.as_mut().and_then(|child| child.try_wait().ok()?);
            assert!(ended.is_none(), "the agent ended: {}", self.log());
            self.log().contains("started, and listening")
        });
    }

    /// Takes charge of an agent that the test has started in a way of its own.
    pub fn adopt(&mut self, child: Child) {
        assert!(self.child.replace(child).is_none(), "an agent was running");
    }

    /// The agent's process.
    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the agent runs").id()
    }

    /// Sends the agent a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(
            Pid::from_child(self.child.as_ref().expect("the agent runs")),
            signal,
        )
        .expect("the agent is our child");
    }

    /// Sends the agent a signal, and waits for it to end.
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        let status = wait_for("the agent has ended", || {
            self.child.as_mut()?.try_wait().ok()?
        });
        self.child = None;
        assert!(!self.log().contains("panicked"), "{}", self.log());
        status
    }

    /// What the latest agent has written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Runs `status`, `freeze`, `thaw` or `off`, and gives its JSON.
    pub fn ask(&self, name: &str) -> Value {
        product::json(self.command(name).arg("--json"))
    }

    /// The row of `status` for a process, once it is being tuned.
    pub fn tuned(&self, pid: u32) -> Option<Value> {
        self.ask("status")["tuned"]
            .as_array()?
            .iter()
            .find(|row| row["pid"] == pid)
            .cloned()
    }

    /// A connection to the control socket.
    pub fn connect(&self) -> Channel {
        Channel::connect(&self.path("agent.sock"), PATIENCE, 32 << 20).expect("the agent listens")
    }

    /// Pins a key of a tuned process, as the dashboard does.
    pub fn pin(&self, pid: u32, key: Key, value: &str) {
        self.pin_where(|name| name.ends_with(&format!(" {pid}")), key, value);
    }

    /// The same for the first subject whose name is wanted.
    pub fn pin_where(&self, is_wanted: impl Fn(&str) -> bool, key: Key, value: &str) {
        let mut channel = self.connect();
        let subject = wait_for("the process is on the dashboard", || {
            channel.request(&Request::Frame).expect("the agent listens");
            let frame: Frame = channel.reply().expect("a frame");
            frame
                .subjects
                .iter()
                .position(|subject| is_wanted(&subject.name))
        });
        let command = frame::Command::Set {
            subject,
            key,
            value: value.into(),
        };
        channel
            .request(&Request::Command(command))
            .expect("the agent listens");
        channel.reply::<String>().expect("the key can be pinned");
    }

    /// Sends a datagram, as the PostgreSQL extension does.
    pub fn send_report(&self, bytes: &[u8]) {
        let sent = UnixDatagram::unbound()
            .and_then(|socket| socket.send_to(bytes, self.path("agent.postgres")));
        sent.expect("the agent listens");
    }

    /// A cached file of 16 MiB in the folder.
    pub fn data(&self) -> PathBuf {
        let data = self.path("data");
        if !data.exists() {
            product::noise_file(&data, 16 << 20, 1);
        }
        data
    }

    /// Where the metrics are served.
    pub fn metrics_address(&self) -> String {
        self.ask("status")["host"]["metrics"]
            .as_str()
            .expect("metrics are on")
            .to_owned()
    }

    /// The page of metrics.
    pub fn metrics(&self) -> String {
        Self::scrape(TcpStream::connect(self.metrics_address()).expect("the metrics are served"))
    }

    /// The same, over a connection to the agent's port.
    pub fn scrape(mut stream: TcpStream) -> String {
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
            .expect("the request is taken");
        let mut response = String::new();
        stream.read_to_string(&mut response).expect("a response");
        let (head, body) = response.split_once("\r\n\r\n").expect("a head and a body");
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        body.into()
    }

    /// The value of one series, named with its labels as on the page.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.metrics()
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// The variables that bring a program under this agent's steering.
    pub fn environment(&self) -> Vec<(String, String)> {
        let printed = product::succeed(self.command("agent").arg("--environment")).stdout;
        let pair = |line: &str| {
            line.split_once('=')
                .map(|(name, value)| (name.into(), value.into()))
        };
        String::from_utf8_lossy(&printed)
            .lines()
            .filter_map(pair)
            .collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}
