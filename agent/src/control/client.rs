//! Talks to a running agent, or to a `steer`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{iter, thread};

use anyhow::{Result, anyhow};
use ringtune_model::text;
use serde::de::DeserializeOwned;
use uring_engine::Link;
use uring_engine::wire::{Channel, Request};

use super::status::Status;
use crate::os;
use crate::steer::preload;

/// Long enough for the agent to save its mode on a busy disk.
const PATIENCE: Duration = Duration::from_secs(10);
/// The dashboard answers no key while it waits.
const DASHBOARD_PATIENCE: Duration = Duration::from_secs(2);
const LARGEST_REPLY_BYTES: usize = 32 << 20;

/// Makes a request at `socket`, or else at the agent's and that of every `steer`. Gives the status of
/// those that obeyed, and a line for each that listens and did not.
pub fn ask(socket: Option<PathBuf>, request: &Request) -> Result<(Option<Status>, Vec<String>)> {
    let sockets: Vec<_> = match socket {
        Some(socket) => vec![socket],
        None => iter::once(Link::SOCKET.into())
            .chain(preload::sockets())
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
    let first = answers.next();
    let with_others = |first| Status {
        others: answers.by_ref().collect(),
        ..first
    };
    Ok((first.map(with_others), failures))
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
            Ok(thread) => os::thread::join(thread),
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

/// A connection to the agent, for many requests.
pub struct Connection<'a> {
    channel: Channel,
    socket: &'a Path,
}

impl<'a> Connection<'a> {
    pub fn open(socket: &'a Path) -> Result<Self> {
        let channel = Channel::connect(socket, DASHBOARD_PATIENCE, LARGEST_REPLY_BYTES)
            .map_err(|error| explain(socket, &error))?;
        Ok(Self { channel, socket })
    }

    /// A connection for a request that may wait for a disk, unless no agent listens.
    pub fn open_if_listening(socket: &'a Path) -> Result<Option<Self>> {
        match Channel::connect(socket, PATIENCE, LARGEST_REPLY_BYTES) {
            Ok(channel) => Ok(Some(Self { channel, socket })),
            Err(error) if is_vacant(&error) => Ok(None),
            Err(error) => Err(explain(socket, &error)),
        }
    }

    /// Makes a request that `pieces` follow.
    pub fn ask_with<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        mut pieces: impl Iterator<Item = String>,
    ) -> Result<T> {
        let channel = &mut self.channel;
        let answer = channel.request(request).and_then(|()| {
            // An agent that refuses says why before it hangs up.
            let _ = pieces.try_for_each(|piece| channel.send(&piece));
            channel.reply()
        });
        answer.map_err(|error| explain(self.socket, &error))
    }

    pub fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        self.channel.request(request)?;
        self.channel.reply()
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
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
