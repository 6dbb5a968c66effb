//! Keeps the worker signs attached only while the target hands requests over.
//!
//! The signs are tracepoints that show a worker's start, but they fire at every context switch
//! and buffered read on the host. The probes time no start while they are off.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya::programs::Program;
use aya::programs::tp_btf::BtfTracePointLinkId;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::load::{share, take};
use crate::shared::Shared;
use crate::{Error, layout};

/// Programs by name, each with its link while it is attached.
pub type Signs = Vec<(&'static str, Option<BtfTracePointLinkId>)>;

/// The thread that owns the programs. Dropping this takes them all off.
pub struct Keeper {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

struct Watch {
    ebpf: Ebpf,
    signs: Signs,
    host: Shared<layout::Host>,
    bell: RingBuf<MapData>,
    stop: Arc<OwnedFd>,
}

impl Keeper {
    /// The signs must be attached. They come off after `linger` with no hand-over.
    pub fn start(mut ebpf: Ebpf, signs: Signs, linger: Duration) -> Result<Self, Error> {
        let refused = |error: io::Error| Error::refused("start the probes' thread", &error);
        let stop = eventfd(0, EventfdFlags::CLOEXEC).map_err(|error| refused(error.into()))?;
        let stop = Arc::new(stop);
        let watch = Watch {
            host: share(&ebpf, "rt_host")?,
            bell: take(&mut ebpf, "rt_bell")?,
            stop: Arc::clone(&stop),
            ebpf,
            signs,
        };
        watch.host[0].watch.store(1, SeqCst);
        let thread = thread::Builder::new().name("probes".to_owned());
        let thread = thread.spawn(move || watch.run(linger)).map_err(refused)?;
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Watch {
    fn run(mut self, linger: Duration) {
        // A request keeps its spell's number in a byte.
        let mut spells = (1..=u8::MAX).cycle().skip(1).map(u64::from);
        while self.wait(Timespec::try_from(linger).ok(), false) {
            while self.bell.next().is_some() {}
            if self.host[0].handed_over.swap(0, SeqCst) != 0 {
                continue;
            }
            self.host[0].watch.store(0, SeqCst);
            self.switch(false);
            if !self.wait(None, true) {
                break;
            }
            // With a sign missing, device time could pass for dispatch latency.
            if self.switch(true) {
                let spell = spells.next().unwrap_or_default();
                self.host[0].watch.store(spell, SeqCst);
            }
        }
    }

    /// Sleeps until the timeout, or the bell if that is wanted. False when it is time to stop.
    fn wait(&self, timeout: Option<Timespec>, for_bell: bool) -> bool {
        let mut sources = [
            PollFd::new(&self.stop, PollFlags::IN),
            PollFd::new(&self.bell, PollFlags::IN),
        ];
        let sources = &mut sources[..1 + usize::from(for_bell)];
        while poll(sources, timeout.as_ref()) == Err(rustix::io::Errno::INTR) {}
        sources[0].revents().is_empty()
    }

    /// Attaches or detaches every sign, and tells whether all are attached now.
    fn switch(&mut self, on: bool) -> bool {
        for (name, link) in &mut self.signs {
            if let Some(Program::BtfTracePoint(program)) = self.ebpf.program_mut(name) {
                match link.take() {
                    Some(attached) => drop(program.detach(attached)),
                    None if on => *link = program.attach().ok(),
                    None => {}
                }
            }
        }
        self.signs.iter().all(|(_, link)| link.is_some())
    }
}
