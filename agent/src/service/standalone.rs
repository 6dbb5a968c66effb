//! Lets `status`, `freeze`, `thaw` and `off` reach a `ringtune steer`, which runs without the agent.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use uring_engine::wire::{Channel, Peer, Request};

use super::files::{self, SocketName};
use super::socket::{self, ONLY_ROOT};
use super::status::{Role, Status, Tuned};
use crate::mode::Mode;
use crate::steer::Steering;

struct Standalone {
    /// Weak, so that no client keeps steering going after its command has let go.
    steering: Weak<Steering>,
    started: Instant,
    unprobed: Option<String>,
}

/// Answers for `steering` at `path`, for as long as the returned name is kept.
pub fn answer_for(
    steering: &Arc<Steering>,
    unprobed: Option<String>,
    path: &Path,
) -> Result<SocketName> {
    let (listener, name) = files::listen(path)?;
    let standalone = Standalone {
        steering: Arc::downgrade(steering),
        started: Instant::now(),
        unprobed,
    };
    socket::serve(listener, move |channel, peer, _| {
        standalone.converse(channel, peer)
    })?;
    Ok(name)
}

impl Standalone {
    fn converse(&self, channel: &mut Channel, peer: Peer) -> io::Result<()> {
        let request = channel.receive_request().map_err(Into::into);
        socket::answer(
            channel,
            request.and_then(|request| self.obey(&request, peer)),
        )
    }

    fn obey(&self, request: &Request, peer: Peer) -> Result<Status> {
        let steering = self.steering.upgrade().context("steering has ended")?;
        let wanted = match request {
            Request::Status => None,
            Request::Freeze => Some(Mode::Frozen),
            Request::Thaw => Some(Mode::Tuning),
            Request::Off => Some(Mode::Off),
            _ => bail!("this is `ringtune steer`, which takes only status, freeze, thaw and off"),
        };
        if let Some(wanted) = wanted {
            ensure!(peer.is_trusted(), ONLY_ROOT);
            steering.set_mode(wanted);
        }
        Ok(Status {
            uptime_ns: self.started.elapsed().as_nanos() as u64,
            unprobed: self.unprobed.clone(),
            ..Status::new(
                Role::Steer,
                steering.mode(),
                Tuned::steered(&steering),
                peer,
            )
        })
    }
}
