//! What the service and `steer` share: the steering of processes, and the socket that reaches it.

pub mod client;
pub mod listener;
pub mod socket;
pub mod status;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use uring_engine::wire::{Peer, Request};

use crate::collect::Collector;
use crate::steer::{PolicyFile, Processes, Terms};
use crate::tuning::{Mode, Tuners};
use listener::SocketName;
use status::{Role, Status};

/// Dropping it returns every steered process to stock behaviour.
pub struct Core {
    role: Role,
    started: Instant,
    pub collector: Collector,
    /// The steered processes are its first group.
    pub tuners: Tuners,
    pub steered: Arc<Mutex<Processes>>,
}

impl Core {
    pub fn start(
        role: Role,
        collector: Collector,
        mut tuners: Tuners,
        file: PolicyFile,
        terms: Terms,
    ) -> Result<Self> {
        let steered = tuners.add("steering", Processes::new(file, terms, &collector))?;
        Ok(Self {
            role,
            started: Instant::now(),
            collector,
            tuners,
            steered,
        })
    }

    pub fn uptime_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    /// Obeys `status`, `freeze`, `thaw` or `off`, and gives as much status as `peer` may see.
    pub fn obey(&self, request: &Request, peer: Peer) -> Result<Status> {
        let wanted = match request {
            Request::Status => None,
            Request::Freeze => Some(Mode::Frozen),
            Request::Thaw => Some(Mode::Tuning),
            Request::Off => Some(Mode::Off),
            _ => bail!(
                "this is `ringtune {}`, which takes only status, freeze, thaw and off",
                self.role.name()
            ),
        };
        if let Some(wanted) = wanted {
            ensure!(peer.is_trusted(), socket::ONLY_ROOT);
            self.tuners.set_mode(wanted)?;
        }
        let mut tuned = self.tuners.tuned();
        tuned.retain(|tuned| peer.is_trusted() || tuned.program.uid == peer.uid);
        Ok(Status {
            role: self.role,
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_ns: self.uptime_ns(),
            mode: self.tuners.mode(),
            unprobed: self.collector.unprobed(),
            host: None,
            tuned: tuned.into_iter().map(Into::into).collect(),
            others: Vec::new(),
        })
    }

    /// Takes those requests at `path`, for as long as the returned name is kept.
    pub fn answer_at(self: &Arc<Self>, path: &Path) -> Result<SocketName> {
        let (listener, name) = listener::listen(path)?;
        // Weak, so that no client keeps steering going after its command has let go.
        let core = Arc::downgrade(self);
        socket::serve(listener, move |channel, peer, _| {
            let request = channel.receive_request().map_err(Into::into);
            let obey = |request| {
                core.upgrade()
                    .context("steering has ended")?
                    .obey(&request, peer)
            };
            socket::answer(channel, request.and_then(obey))
        })?;
        Ok(name)
    }
}
