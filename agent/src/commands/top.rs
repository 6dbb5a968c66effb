//! `ringtune top`: a running agent's frames, on the dashboard or as lines.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::frame::{Command, Frame};
use ringtune_model::{text, units};
use uring_engine::Link;
use uring_engine::wire::Request;

use crate::control::client::Connection;
use crate::control::status::Status;
use crate::output::{Only, Output, Source};

#[derive(clap::Args)]
pub struct Top {
    /// The agent's control socket
    #[arg(long, value_name = "PATH", default_value = Link::SOCKET)]
    socket: PathBuf,
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    only: Only,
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
        live.only(self.only.filter.clone());
        live.run(&mut watcher)?;
        let mut status: Status = Connection::open(&self.socket)?.ask(&Request::Status)?;
        status.only(&self.only);
        live.report(&status, &status.to_string())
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
            unprobed: Some(why.clone()),
            gap: Some(why),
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
