//! What passes over the agent's control socket: one JSON value on each line.
//!
//! The agent shares this module. It is no part of the library's interface.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use ringtune_model::frame::Command;
use ringtune_model::kernel::Totals;
use ringtune_model::stream::Stats;
use ringtune_model::{Direction, Observation, Policy, text};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version of the protocol.
pub const VERSION: u32 = 1;
/// The longest line that the agent takes, and that it sends to an embedder.
pub const LARGEST_REQUEST_BYTES: usize = 64 << 10;
/// The agent writes to an embedder at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// A request, with the version that it is written in.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope<T> {
    /// [`VERSION`].
    pub version: u32,
    /// A [`Request`], if the version is known.
    pub request: T,
}

/// What a client asks. Each but `Tune` gets one [`Reply`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The mode, and whatever the client may see of the tuning.
    Status,
    /// The same, with every process and not only the busiest.
    FullStatus,
    /// Hold every policy.
    Freeze,
    /// Go on tuning.
    Thaw,
    /// Return everything to stock.
    Off,
    /// What has happened since this connection's last frame.
    Frame,
    /// A key of the dashboard.
    Command(Command),
    /// Tune the programs of this name, or all, on from a profile. Its text follows, as strings; an
    /// empty one ends it.
    Import(Option<String>),
    /// Stop expecting that the programs of this name are steered.
    Dismiss(String),
    /// Tune the caller. From here on the agent sends replies that hold [`Order`]s.
    Tune {
        /// Which of its streams.
        direction: Direction,
        /// What it runs under with no agent.
        stock: Policy,
    },
}

/// Whatever the agent sends.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    /// What was asked for.
    Ok(T),
    /// Why not.
    Error(String),
}

/// What the agent tells an embedder.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Run under this policy. It takes no answer.
    Apply(Policy),
    /// Answer with a [`Slice`].
    Measure {
        /// Whether to add the statistics.
        stats: bool,
    },
    /// The probes' counters for the embedder's own process. It takes no answer.
    Kernel(Box<Totals>),
}

/// What an embedder measured.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    /// Since the last slice.
    pub observation: Observation,
    /// Since it connected.
    pub stats: Option<Stats>,
}

/// Who is at the other end, as the kernel tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its effective user.
    pub uid: u32,
    /// Its process; 0 if that is outside our PID namespace.
    pub pid: u32,
}

impl Peer {
    /// Whether it is root, or the user that we run as.
    pub fn is_trusted(&self) -> bool {
        self.uid == 0 || self.uid == rustix::process::geteuid().as_raw()
    }
}

/// One end of a connection. No call on it outlasts its patience, however the other end trickles.
#[derive(Debug)]
pub struct Channel {
    stream: UnixStream,
    patience: Duration,
    largest_bytes: usize,
    pending: Vec<u8>,
}

impl Channel {
    /// A channel that takes lines of up to `largest_bytes`.
    pub fn new(stream: UnixStream, patience: Duration, largest_bytes: usize) -> Self {
        Self {
            stream,
            patience,
            largest_bytes,
            pending: Vec::new(),
        }
    }

    /// Connects to an agent that is run by root or by our own user.
    pub fn connect(path: &Path, patience: Duration, largest_bytes: usize) -> io::Result<Self> {
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        // Without this, connecting waits for ever on a listener whose queue is full.
        set_socket_timeout(&socket, Timeout::Send, Some(patience))?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        let channel = Self::new(socket.into(), patience, largest_bytes);
        let peer = channel.peer()?;
        if !peer.is_trusted() {
            return Err(io::Error::other(format!(
                "user {} listens there, and is neither root nor you",
                peer.uid
            )));
        }
        Ok(channel)
    }

    /// The socket.
    pub fn stream(&self) -> &UnixStream {
        &self.stream
    }

    /// Who connected, or listened.
    #[expect(unsafe_code, reason = "the safe wrappers cannot hold the process id 0")]
    pub fn peer(&self) -> io::Result<Peer> {
        let mut found = libc::ucred {
            pid: 0,
            uid: 0,
            gid: 0,
        };
        let mut length = size_of::<libc::ucred>() as libc::socklen_t;
        let socket = self.stream.as_raw_fd();
        // SAFETY: the kernel writes at most `length` bytes to `found`, for which any bytes are valid.
        match unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut found).cast(),
                &mut length,
            )
        } {
            0 => Ok(Peer {
                uid: found.uid,
                pid: found.pid.cast_unsigned(),
            }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Sends a request.
    pub fn request(&mut self, request: &Request) -> io::Result<()> {
        match self.send(&Envelope {
            version: VERSION,
            request,
        }) {
            // An agent that turns a client away says why before it hangs up.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            sent => sent,
        }
    }

    /// Receives a [`Reply`]. The agent's refusal becomes the error.
    pub fn reply<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.receive()? {
            Reply::Ok(value) => Ok(value),
            Reply::Error(why) => Err(io::Error::other(text::safe(&why))),
        }
    }

    /// Sends one line.
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.write_all(b"\n")?;
        let (deadline, mut rest) = (Instant::now() + self.patience, &line[..]);
        while !rest.is_empty() {
            self.stream.set_write_timeout(Some(left_until(deadline)?))?;
            // The program that embeds us may not ignore SIGPIPE.
            let sent = rustix::net::send(&self.stream, rest, rustix::net::SendFlags::NOSIGNAL);
            rest = &rest[progress(sent.map_err(Into::into))?.unwrap_or(0)..];
        }
        Ok(())
    }

    /// Receives one line. One that is too long, or is not a `T`, is `InvalidData`.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let deadline = Instant::now() + self.patience;
        let mut searched = 0;
        loop {
            let found = self.pending[searched..]
                .iter()
                .position(|&byte| byte == b'\n');
            searched = found.map_or(self.pending.len(), |found| searched + found);
            if searched > self.largest_bytes {
                return Err(invalid(format!(
                    "the message is over the limit of {} KiB",
                    self.largest_bytes >> 10
                )));
            }
            if found.is_some() {
                let message = serde_json::from_slice(&self.pending[..searched]);
                self.pending.drain(..=searched);
                return message.map_err(not_understood);
            }
            self.stream.set_read_timeout(Some(left_until(deadline)?))?;
            let mut chunk = [0; 8192];
            match progress(self.stream.read(&mut chunk))? {
                Some(0) => {
                    return Err(io::Error::new(
                        ErrorKind::UnexpectedEof,
                        "the connection was closed",
                    ));
                }
                read => self.pending.extend(&chunk[..read.unwrap_or(0)]),
            }
        }
    }

    /// Receives a request, of this version only.
    pub fn receive_request(&mut self) -> io::Result<Request> {
        // A later version may differ in any other way, so it is the first thing to tell.
        let Envelope::<serde_json::Value> { version, request } = self.receive()?;
        if version != VERSION {
            return Err(invalid(format!(
                "the client speaks protocol {version} and the agent {VERSION}; run the same release on both sides"
            )));
        }
        serde_json::from_value(request).map_err(not_understood)
    }
}

fn left_until(deadline: Instant) -> io::Result<Duration> {
    let left = deadline
        .checked_duration_since(Instant::now())
        .filter(|left| !left.is_zero());
    left.ok_or_else(|| io::Error::new(ErrorKind::TimedOut, "there was no answer in time"))
}

/// The bytes moved, or nothing if the call is to be tried again.
fn progress(moved: io::Result<usize>) -> io::Result<Option<usize>> {
    match moved {
        Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {
            Ok(None)
        }
        moved => moved.map(Some),
    }
}

fn not_understood(error: serde_json::Error) -> io::Error {
    let cause: String = error.to_string().chars().take(200).collect();
    invalid(format!(
        "the message is not understood: {}",
        text::safe(&cause)
    ))
}

fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
