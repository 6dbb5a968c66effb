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
use crate::steer::expected::Gone;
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
        let processes = Processes::new(file, terms, &collector, &tuners.journal);
        let steered = tuners.add("steering", processes)?;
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

    /// Obeys `status`, `freeze`, `thaw` or `off`.
    pub fn obey(&self, request: &Request, peer: Peer) -> Result<()> {
        let wanted = match request {
            Request::Status | Request::FullStatus => None,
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
        Ok(())
    }

    /// As much of the status as `peer` may see.
    pub fn status(&self, request: &Request, peer: Peer, gone: Vec<Gone>) -> Status {
        let tuned = match request {
            Request::FullStatus => self.tuners.all(),
            _ => self.tuners.tuned(),
        };
        let mut status = Status {
            role: self.role,
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_ns: self.uptime_ns(),
            mode: self.tuners.mode(),
            unprobed: self.collector.unprobed(),
            host: None,
            gone,
            gain: None,
            programs: self.tuners.benefits(),
            tuned: tuned.into_iter().map(Into::into).collect(),
            is_filtered: false,
            others: Vec::new(),
        };
        status.keep(&|program, _| peer.is_trusted() || program.uid == peer.uid);
        status
    }

    /// Takes those requests at `path`, for as long as the returned name is kept.
    pub fn answer_at(self: &Arc<Self>, path: &Path) -> Result<SocketName> {
        let (listener, name) = listener::listen(path)?;
        // Weak, so that no client keeps steering going after its command has let go.
        let core = Arc::downgrade(self);
        socket::serve(listener, move |channel, peer, _| {
            let request = channel.receive_request().map_err(Into::into);
            let obey = |request| {
                let core = core.upgrade().context("steering has ended")?;
                core.obey(&request, peer)?;
                Ok(core.status(&request, peer, Vec::new()))
            };
            socket::answer(channel, request.and_then(obey))
        })?;
        Ok(name)
    }
}
