//! The control socket's server. Each connection has a thread, so a stalled one holds up only itself.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use uring_engine::wire::{Channel, LARGEST_REQUEST_BYTES, Peer, Reply};

use crate::os;
use crate::os::thread::lock;

/// How long a client may take over one message, or stay silent.
const PATIENCE: Duration = Duration::from_secs(5);
/// Root's places are its own, so no other user can keep it out.
const MOST_OF_ROOT: usize = 512;
const MOST_OF_OTHERS: usize = 512;
const MOST_OF_A_USER: usize = 64;

pub const ONLY_ROOT: &str =
    "only root may change the tuning or see the whole host; run it with sudo";

pub const NO_THREAD: &str =
    "it cannot start a thread; raise its limit on tasks (TasksMax, ulimit -u) or on address space";

/// The open connections of each user; root's are under `None`.
type Census = Arc<Mutex<BTreeMap<Option<u32>, usize>>>;

/// One connection's place in the census.
struct Place(Census, Option<u32>);

impl Place {
    fn take(census: &Census, peer: Peer) -> Result<Self> {
        let user = (!peer.is_trusted()).then_some(peer.uid);
        let mut counts = lock(census);
        let most = if user.is_some() {
            MOST_OF_A_USER
        } else {
            MOST_OF_ROOT
        };
        ensure!(
            counts.get(&user).is_none_or(|&count| count < most),
            "user {} has {most} connections open, which is the limit; close some",
            peer.uid
        );
        let of_others: usize = counts.range(Some(0)..).map(|(_, count)| count).sum();
        ensure!(
            user.is_none() || of_others < MOST_OF_OTHERS,
            "the agent has {MOST_OF_OTHERS} connections open, which is the limit; try later"
        );
        *counts.entry(user).or_default() += 1;
        Ok(Self(Arc::clone(census), user))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = lock(&self.0);
        counts.entry(self.1).and_modify(|count| *count -= 1);
        counts.retain(|_, count| *count > 0);
    }
}

/// Serves `listener` for the rest of the process's life. `converse` is told whether the connection
/// has a thread. If none can start, root is served on the accepting one, so that `off` still works.
pub fn serve(
    listener: UnixListener,
    converse: impl Fn(&mut Channel, Peer, bool) -> io::Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let (census, converse) = (Census::default(), Arc::new(converse));
    let accept = move || {
        let mut channel = Channel::new(listener.accept()?.0, PATIENCE, LARGEST_REQUEST_BYTES);
        let peer = channel.peer()?;
        // Only the client loses by a connection that fails, and it sees that itself. A new socket
        // has room for one line, so a refusal does not wait.
        let _ = match Place::take(&census, peer) {
            Ok(place) => {
                let channel = Arc::new(Mutex::new(channel));
                let (shared, talk) = (Arc::clone(&channel), Arc::clone(&converse));
                let started = os::thread::spawn("client", move || {
                    let _place = place;
                    talk(&mut lock(&shared), peer, true)
                });
                match started {
                    Ok(_) => Ok(()),
                    Err(_) if peer.is_trusted() => converse(&mut lock(&channel), peer, false),
                    Err(_) => answer::<()>(&mut lock(&channel), Err(anyhow!(NO_THREAD))),
                }
            }
            Err(why) => answer::<()>(&mut channel, Err(why)),
        };
        io::Result::Ok(())
    };
    let keep_accepting = move || {
        loop {
            // Out of descriptors: those in use come back within PATIENCE.
            if accept().is_err() {
                thread::sleep(Duration::from_millis(100));
            }
        }
    };
    os::thread::spawn("control", keep_accepting).map(drop)
}

pub fn answer<T: Serialize>(channel: &mut Channel, outcome: Result<T>) -> io::Result<()> {
    channel.send(&outcome.map_or_else(|error| Reply::Error(os::limits::explain(&error)), Reply::Ok))
}
