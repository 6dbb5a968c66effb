//! The thread that keeps the heartbeat going and runs the tuners.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_bpf::Probes;
use ringtune_model::Key;
use ringtune_model::frame::Subject;
use rustix::time::{ClockId, clock_gettime};

use super::board::Board;
use super::fleet::{Fleet, LONGEST_WAIT, Summary};
use super::terms::Terms;
use crate::mode::Mode;
use crate::os;

/// However many processes there are, the thread rests this many times as long as it works.
const REST_FACTOR: u32 = 60;
/// While nobody reads, the processes get a look only this often.
const IDLE_LOOK: Duration = Duration::from_secs(2);

/// Steers every process that maps a board. Dropping it returns them all to stock behaviour.
pub struct Steering {
    fleet: Arc<Mutex<Fleet>>,
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Steering {
    /// Without `probes`, every process gets the start policy.
    ///
    /// The caller takes a snapshot of the probes every second or so, which is how they learn that
    /// a process has ended.
    pub fn start(
        board: Board,
        terms: Terms,
        mode: Mode,
        probes: Option<Arc<Probes>>,
    ) -> Result<Self> {
        let fleet = Arc::new(Mutex::new(Fleet::new(board, terms, mode)));
        let (stop, stopped) = mpsc::channel();
        let shared = Arc::clone(&fleet);
        let steer = move || steer(&shared, probes.as_deref(), &stopped);
        let thread = os::thread::spawn("steering", steer)?;
        Ok(Self {
            fleet,
            stop,
            thread: Some(thread),
        })
    }

    pub fn mode(&self) -> Mode {
        lock(&self.fleet).mode()
    }

    /// Gives the mode that asking for `wanted` has led to. It holds from each process's next submit call.
    pub fn set_mode(&self, wanted: Mode) -> Mode {
        lock(&self.fleet).set_mode(wanted)
    }

    /// Why reads that a policy picks are not handed over, oldest first. The list only grows.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.fleet).warnings().to_vec()
    }

    /// Gives every process a new tuner, on these terms.
    pub fn retune(&self, terms: Terms) {
        lock(&self.fleet).retune(terms);
    }

    /// Holds a key at `value` in every process.
    pub fn pin(&self, key: Key, value: &str) -> Result<()> {
        lock(&self.fleet).pin(key, value)
    }

    pub fn release(&self, key: Key) -> Result<()> {
        lock(&self.fleet).release(key)
    }

    /// How many processes are being steered.
    pub fn member_count(&self) -> usize {
        lock(&self.fleet).member_count()
    }

    /// The few of them that read last, each by its pid and with its tuner.
    pub fn members(&self) -> Vec<(u32, Subject)> {
        lock(&self.fleet).subjects()
    }

    /// A subject for the processes that have not read yet.
    pub(super) fn default_subject(&self, name: &str) -> Subject {
        let fleet = lock(&self.fleet);
        fleet.subject(name.into(), fleet.terms().config.start)
    }

    pub fn summary(&self) -> Summary {
        lock(&self.fleet).summary()
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        // Either fails only if the thread has panicked, which has stopped the heartbeat already.
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn steer(fleet: &Mutex<Fleet>, probes: Option<&Probes>, stopped: &Receiver<()>) {
    let (started, mut wait, mut worked) = (Instant::now(), Duration::ZERO, Duration::ZERO);
    // The time of the last look and the reads before it, if it found every process idle.
    let mut idle_look: Option<(Instant, Option<u64>)> = None;
    while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
        let reads = probes.map(Probes::reads_submitted);
        if idle_look.is_some_and(|(at, then)| then == reads && at.elapsed() < IDLE_LOOK) {
            lock(fleet).beat();
            continue;
        }
        let processes = probes.map(Probes::totals_by_process).unwrap_or_default();
        let wanted = lock(fleet).look(started.elapsed().as_nanos() as u64, &processes);
        idle_look = (wanted == LONGEST_WAIT).then(|| (Instant::now(), reads));
        let before = std::mem::replace(&mut worked, thread_time());
        wait = wanted
            .max((worked - before) * REST_FACTOR)
            .min(LONGEST_WAIT);
    }
}

fn lock(fleet: &Mutex<Fleet>) -> MutexGuard<'_, Fleet> {
    fleet.lock().unwrap_or_else(PoisonError::into_inner)
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}
