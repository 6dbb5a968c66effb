//! The commands that talk to a running agent, or to a `steer`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result, anyhow, ensure};
use ringtune_model::frame::{Command, Frame};
use ringtune_model::{text, units};
use serde::de::DeserializeOwned;
use uring_engine::Link;
use uring_engine::wire::{Channel, Request};

use super::status::Status;
use crate::live::{Format, Output, Source};
use crate::os;
use crate::steer::library;

/// Long enough for the agent to save its mode on a busy disk.
const PATIENCE: Duration = Duration::from_secs(10);
/// The dashboard answers no key while it waits.
const DASHBOARD_PATIENCE: Duration = Duration::from_secs(2);
const LARGEST_REPLY_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
pub struct Ask {
    /// Ask only at this control socket [default: the agent's, and that of every steer]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Ask {
    /// Makes a request that is answered with a status. It fails if any that listens does not obey.
    pub fn run(self, request: &Request) -> Result<()> {
        let printer = self.format.open()?;
        let sockets: Vec<_> = match self.socket {
            Some(socket) => vec![socket],
            None => iter::once(Link::SOCKET.into())
                .chain(library::sockets())
                .collect(),
        };
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        for (socket, outcome) in iter::zip(&sockets, ask_all(&sockets, request)) {
            match outcome {
                Ok(status) => answers.push(status),
                Err(error) if is_vacant(&error) => {}
                Err(error) => failures.push(explain(socket, &error).to_string()),
            }
        }
        if answers.is_empty() && failures.is_empty() {
            return Err(explain(&sockets[0], &ErrorKind::NotFound.into()));
        }
        let mut answers = answers.into_iter();
        if let Some(mut status) = answers.next() {
            status.others = answers.collect();
            match request {
                Request::Status => printer.report(&status, &status.to_string()),
                _ => printer.report(&status, &status.modes()),
            }?;
        }
        ensure!(failures.is_empty(), failures.join("; "));
        Ok(())
    }
}

/// Asks at once, so that one which has hung does not keep `off` from the rest.
fn ask_all(sockets: &[PathBuf], request: &Request) -> Vec<io::Result<Status>> {
    let ask = |socket| {
        let mut channel = Channel::connect(socket, PATIENCE, LARGEST_REPLY_BYTES)?;
        channel.request(request)?;
        channel.reply()
    };
    thread::scope(|scope| {
        let asking: Vec<_> = sockets
            .iter()
            .map(|socket| os::thread::spawn_scoped(scope, "ask", move || ask(socket)))
            .collect();
        let answers = iter::zip(sockets, asking).map(|(socket, thread)| match thread {
            Ok(thread) => thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // `off` matters most on a host that has run out of tasks.
            Err(_) => ask(socket),
        });
        answers.collect()
    })
}

fn is_vacant(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused
    )
}

#[derive(clap::Args)]
pub struct Top {
    /// The agent's control socket
    #[arg(long, value_name = "PATH", default_value = Link::SOCKET)]
    socket: PathBuf,
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

impl Top {
    pub fn run(self) -> Result<()> {
        let mut watcher = Watcher {
            connection: Some(Watcher::connect(&self.socket)?),
            socket: &self.socket,
            end: self.duration.map(|duration| Instant::now() + duration),
        };
        let mut live = self.output.open()?;
        live.run(&mut watcher)?;
        let status: Status = Connection::open(&self.socket)?.ask(&Request::Status)?;
        live.report(&status, &status.to_string())
    }
}

struct Connection<'a> {
    channel: Channel,
    socket: &'a Path,
}

impl<'a> Connection<'a> {
    fn open(socket: &'a Path) -> Result<Self> {
        let channel = Channel::connect(socket, DASHBOARD_PATIENCE, LARGEST_REPLY_BYTES)
            .map_err(|error| explain(socket, &error))?;
        Ok(Self { channel, socket })
    }

    fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        self.channel.request(request)?;
        self.channel.reply()
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.exchange(request)
            .map_err(|error| explain(self.socket, &error))
    }
}

fn explain(socket: &Path, error: &io::Error) -> anyhow::Error {
    let socket = text::path(socket);
    match error.kind() {
        _ if is_vacant(error) => {
            anyhow!(
                "no agent is listening at {socket}; start one with `sudo ringtune agent`, or name its socket with --socket"
            )
        }
        ErrorKind::TimedOut | ErrorKind::WouldBlock => {
            anyhow!(
                "the agent at {socket} does not answer; look at whether it is stopped or out of descriptors, or its disk has hung"
            )
        }
        _ => anyhow!("agent at {socket}: {error}"),
    }
}

/// Takes frames from the agent, and outlasts its restarts.
struct Watcher<'a> {
    socket: &'a Path,
    connection: Option<Connection<'a>>,
    end: Option<Instant>,
}

impl<'a> Watcher<'a> {
    /// A connection's first frame only marks where the next one starts.
    fn connect(socket: &'a Path) -> Result<Connection<'a>> {
        let mut connection = Connection::open(socket)?;
        connection.ask::<Frame>(&Request::Frame)?;
        Ok(connection)
    }

    fn gap(&self, why: String, notice: Option<String>) -> Frame {
        let title = format!("waiting for the agent at {}", text::path(self.socket));
        Frame {
            title,
            unprobed: Some(why),
            notices: notice.into_iter().collect(),
            ..Frame::default()
        }
    }
}

impl Source for Watcher<'_> {
    fn frame(&mut self) -> Result<Frame> {
        let Some(mut connection) = self.connection.take() else {
            return Ok(match Self::connect(self.socket) {
                Ok(connection) => {
                    self.connection = Some(connection);
                    self.gap(
                        "the agent was away".into(),
                        Some("the agent is back".into()),
                    )
                }
                Err(why) => self.gap(why.to_string(), None),
            });
        };
        Ok(match connection.ask(&Request::Frame) {
            Ok(frame) => {
                self.connection = Some(connection);
                frame
            }
            Err(why) => self.gap(
                why.to_string(),
                Some(format!("{why}; waiting for it to come back")),
            ),
        })
    }

    fn finished(&mut self) -> bool {
        self.end.is_some_and(|end| Instant::now() >= end)
    }

    fn command(&mut self, command: Command) -> Result<String> {
        let connection = self.connection.as_mut().context("the agent is away")?;
        let outcome = connection.exchange(&Request::Command(command));
        // After anything but a refusal, a late answer could be taken for the next frame.
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() != ErrorKind::Other)
        {
            self.connection = None;
        }
        Ok(outcome?)
    }
}
