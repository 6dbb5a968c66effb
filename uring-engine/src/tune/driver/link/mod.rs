//! The client by which a program hands its tuning to `ringtune agent`.

pub mod wire;

use std::convert::Infallible;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use ringtune_model::kernel::Totals;
use ringtune_model::{Direction, Policy};

use super::sensor::Sensor;
use crate::io::fork::Origin;
use crate::{Control, Error, lock};
use wire::{Channel, HEARTBEAT, LARGEST_REQUEST_BYTES, Order, Request, Slice};

/// An agent that is silent for this long is taken for gone.
const PATIENCE: Duration = HEARTBEAT.saturating_mul(2);
const RETRY: Duration = Duration::from_millis(500);

/// Lets `ringtune agent` tune one direction of a [`Control`], with the probes' figures and with
/// what it has learned from earlier runs of this program. It needs no privileges.
///
/// The policy that the control has at the start is the program's *stock* policy. It holds whenever
/// there is no agent, the agent has been silent for 2 s or is turned off, and after the link is
/// dropped. Either side may start first, or restart. Use a link or an
/// [`Autopilot`](crate::tune::Autopilot) on a direction, but not both.
///
/// ```no_run
/// use uring_engine::{Control, Direction, Engine, Link};
///
/// let control = Control::default();
/// let link = Link::start(&control, Direction::Read, Link::SOCKET)?;
/// let engine = Engine::builder().control(&control).build()?;
/// // ... stream ...
/// if let Some(kernel) = link.kernel() {
///     println!("{} reads missed the page cache", kernel.reads.cache_misses);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Link {
    shared: Arc<Shared>,
    origin: Origin,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    dropped: Condvar,
}

#[derive(Default)]
struct State {
    dropped: bool,
    /// The connection, so that dropping the link can end a wait on it.
    stream: Option<UnixStream>,
    trouble: Option<String>,
    kernel: Option<Totals>,
}

impl Link {
    /// Where the agent listens unless it is told otherwise.
    pub const SOCKET: &'static str = "/run/ringtune/agent.sock";

    /// Starts a thread that keeps looking for the agent at `socket`. It fails only if no thread
    /// can be made.
    pub fn start(
        control: &Control,
        direction: Direction,
        socket: impl Into<PathBuf>,
    ) -> io::Result<Self> {
        let state = State {
            trouble: Some("not connected yet".into()),
            ..State::default()
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            dropped: Condvar::new(),
        });
        let follower = Follower {
            shared: Arc::clone(&shared),
            control: control.clone(),
            direction,
            stock: control.policy(direction),
        };
        let socket = socket.into();
        let thread = thread::Builder::new()
            .name("ringtune-link".into())
            .spawn(move || follower.run(&socket))
            .map_err(|error| crate::no_thread("the link to the agent", error))?;
        Ok(Self {
            shared,
            origin: Origin::here(),
            thread: Some(thread),
        })
    }

    /// Why the agent is not setting the policy, or nothing while it is.
    pub fn trouble(&self) -> Option<String> {
        match self.origin.is_forked() {
            true => Some(Error::Forked.to_string()),
            false => lock(&self.shared.state).trouble.clone(),
        }
    }

    /// What the agent's probes have counted of this process, about a second ago at most. The counts
    /// start again when the agent does. Absent with no agent, no probes or no io_uring request yet.
    pub fn kernel(&self) -> Option<Totals> {
        self.origin.check().ok()?;
        lock(&self.shared.state).kernel
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.origin.is_forked() {
            // The thread and the connection are the parent's.
            return std::mem::forget(self.thread.take());
        }
        {
            let mut state = lock(&self.shared.state);
            state.dropped = true;
            if let Some(stream) = &state.stream {
                // It fails only if the agent has hung up already.
                let _ = stream.shutdown(Shutdown::Both);
            }
        }
        self.shared.dropped.notify_all();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Link")
            .field("trouble", &self.trouble())
            .finish()
    }
}

/// The link's thread.
struct Follower {
    shared: Arc<Shared>,
    control: Control,
    direction: Direction,
    stock: Policy,
}

impl Follower {
    fn run(&self, socket: &Path) {
        loop {
            let Err(error) = self.follow(socket);
            self.control.set_policy(self.direction, self.stock);
            let mut state = lock(&self.shared.state);
            state.trouble = Some(format!("no agent at {socket:?}: {error}"));
            (state.stream, state.kernel) = (None, None);
            let waited = self
                .shared
                .dropped
                .wait_timeout_while(state, RETRY, |state| !state.dropped);
            if !waited.is_ok_and(|(state, _)| !state.dropped) {
                return;
            }
        }
    }

    /// Obeys the agent for as long as one connection lasts.
    fn follow(&self, socket: &Path) -> io::Result<Infallible> {
        let &Self {
            direction, stock, ..
        } = self;
        let mut channel = Channel::connect(socket, PATIENCE, LARGEST_REQUEST_BYTES)?;
        {
            let mut state = lock(&self.shared.state);
            if state.dropped {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            state.stream = Some(channel.stream().try_clone()?);
        }
        channel.request(&Request::Tune { direction, stock })?;
        let mut sensor = Sensor::new(&self.control, direction);
        let before = self.control.stats(direction);
        loop {
            match channel.reply()? {
                Order::Apply(policy) => {
                    self.control.set_policy(direction, policy);
                    lock(&self.shared.state).trouble = None;
                }
                Order::Measure { stats } => channel.send(&Slice {
                    observation: sensor.observe(),
                    stats: stats.then(|| self.control.stats(direction).since(&before)),
                })?,
                Order::Kernel(totals) => lock(&self.shared.state).kernel = Some(*totals),
            }
        }
    }
}
