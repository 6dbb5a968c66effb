//! What the agent's threads share: the probes, the tuners and the mode.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ringtune_bpf::{Options, Probes, Target};
use ringtune_model::frame::Command;
use ringtune_model::kernel::Snapshot;
use ringtune_model::{Direction, Policy, text};
use uring_engine::tune::Memory;
use uring_engine::wire::{Channel, Peer};

use super::embedders::Embedders;
use super::metrics::Tally;
use super::settings::Settings;
use super::status::{Host, Program, Role, Status, Tuned};
use super::store::Store;
use super::{files, lock, process};
use crate::mode::Mode;
use crate::os::limits;
use crate::steer::{self, Board, Steering, Terms};

/// The parts that can fail while the rest goes on.
pub const PARTS: [&str; 4] = ["configuration", "recording", "state", "steering"];
const KEPT_NOTICES: usize = 64;

pub struct Agent {
    started: Instant,
    /// The probes, or why there are none.
    probes: Result<Arc<Probes>, String>,
    store: Arc<Store>,
    steering: Steering,
    embedders: Embedders,
    /// Held while the mode changes. It is true once the agent is stopping.
    stopping: Mutex<bool>,
    /// The latest notices, and how many there have been.
    notices: Mutex<(VecDeque<String>, u64)>,
    pub host: Mutex<Host>,
    pub tally: Mutex<Tally>,
    /// The setting of that name.
    pub share_names: AtomicBool,
}

impl Agent {
    /// Attaches the probes and starts to steer, in the mode that the last agent was left in.
    pub fn start(settings: &Settings, store: Store) -> Result<Self> {
        let board = Board::new(&files::open_policy(&settings.policy_file())?)?;
        let mut options = Options::default();
        options.compact = true;
        let probes = Probes::attach_with(Target::All, &options)
            .map(Arc::new)
            .map_err(|error| error.to_string());
        let (saved, store) = (store.mode(), Arc::new(store));
        // It may have been `off`, so that is the safe guess.
        let mode = *saved.as_ref().unwrap_or(&Mode::Off);
        let agent = Self {
            started: Instant::now(),
            steering: Steering::start(board, terms(settings, &store), mode, probes.clone().ok())?,
            probes,
            store,
            embedders: Embedders::new(mode),
            stopping: Mutex::new(false),
            notices: Mutex::default(),
            host: Mutex::default(),
            tally: Mutex::default(),
            share_names: settings.share_names.into(),
        };
        if let Err(why) = saved {
            agent.notice(format!("{why:#}; the tuning is off until `ringtune thaw`"));
        }
        if let Err(why) = &agent.probes {
            agent.notice(format!("no probes, so only embedders are tuned: {why}"));
        }
        let library = files::install_library(&settings.library());
        agent.report(
            "steering",
            library.and_then(|()| process::can_inspect_others()),
        );
        Ok(agent)
    }

    pub fn uptime_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    pub fn snapshot(&self) -> Result<Snapshot, String> {
        self.probes
            .as_ref()?
            .snapshot()
            .map_err(|error| error.to_string())
    }

    /// Brings a snapshot up to date, and gives the interval.
    pub fn advance(&self, last: &mut Snapshot) -> Result<Snapshot, String> {
        let interval = self.probes.as_ref()?.advance(last);
        interval.map_err(|error| error.to_string())
    }

    pub fn mode(&self) -> Mode {
        self.steering.mode()
    }

    /// Returns every program to stock for good, and leaves the saved mode as it is.
    pub fn stop(&self) {
        let mut stopping = lock(&self.stopping);
        *stopping = true;
        self.embedders.set_mode(self.steering.set_mode(Mode::Off));
    }

    /// Puts a mode in force, and then saves it, so that a slow or full disk cannot delay `off`.
    pub fn set_mode(&self, wanted: Mode) -> Result<()> {
        let mode = {
            let stopping = lock(&self.stopping);
            ensure!(
                !*stopping,
                "the agent is stopping; ask again once it has restarted"
            );
            let mode = self.steering.set_mode(wanted);
            self.embedders.set_mode(mode);
            self.store.note_mode(mode);
            self.notice(mode.meaning().into());
            mode
        };
        self.store.save_mode().with_context(|| {
            format!(
                "the mode is now {}, but will not outlast a restart until it can be saved",
                mode.name()
            )
        })
    }

    /// Why reads that a policy picks are not handed over. The list only grows.
    pub fn steering_warnings(&self) -> Vec<String> {
        self.steering.warnings()
    }

    /// Gives steered processes new tuners, under changed settings.
    pub fn resteer(&self, settings: &Settings) {
        self.steering.retune(terms(settings, &self.store));
    }

    pub fn tune_embedder(
        &self,
        channel: &mut Channel,
        peer: Peer,
        direction: Direction,
        stock: Policy,
    ) -> Result<Infallible> {
        self.embedders.serve(
            channel,
            peer,
            (direction, stock),
            &self.store,
            self.probes.as_deref().ok(),
        )
    }

    /// Saves what has been learned, and a mode that could not be saved before.
    pub fn save(&self) {
        let (mode, profiles) = (self.store.save_mode(), self.store.save());
        self.report("state", mode.and(profiles.map(drop)));
    }

    /// Every embedder, and the steered processes that read last.
    pub fn tuned(&self) -> Vec<Tuned> {
        let mut tuned = Tuned::steered(&self.steering);
        tuned.extend(self.embedders.tuned());
        if self.mode() == Mode::Off {
            for Tuned { subject, .. } in &mut tuned {
                subject.policy_name = "off".into();
                let stock = subject.policy;
                subject
                    .tuner
                    .iter_mut()
                    .for_each(|tuner| tuner.incumbent = stock);
            }
        }
        tuned
    }

    /// How many processes are steered, of which [`Self::tuned`] may show only some.
    pub fn steered_count(&self) -> usize {
        self.steering.member_count()
    }

    /// As much as `peer` may see.
    pub fn status(&self, peer: Peer) -> Status {
        Status {
            uptime_ns: self.uptime_ns(),
            unprobed: self.probes.as_ref().err().cloned(),
            host: peer.is_trusted().then(|| self.host()),
            ..Status::new(Role::Agent, self.mode(), self.tuned(), peer)
        }
    }

    fn host(&self) -> Host {
        let mut host = lock(&self.host).clone();
        if let Ok(kernel) = self.snapshot() {
            let rings = || kernel.rings.iter().filter(|ring| !ring.exited);
            host.rings = Some(rings().count());
            host.processes = Some(rings().map(|ring| ring.pid).collect::<BTreeSet<_>>().len());
        }
        host.steered = self.steered_count();
        host
    }

    /// Does what a key of the dashboard asks. `shown` has the subjects of that dashboard's last frame.
    pub fn command(&self, command: Command, shown: &[Tuned]) -> Result<String> {
        let link = |subject: usize| {
            shown
                .get(subject)
                .map(|tuned| tuned.link)
                .context("there is no such program")
        };
        let set_mode = |mode: Mode| {
            self.set_mode(mode)
                .map(|()| self.mode().meaning().to_owned())
        };
        let whose = |subject: usize| match shown[subject].link {
            Some(_) => text::safe(&shown[subject].subject.name),
            None => "every steered process".into(),
        };
        let done = match command {
            Command::Freeze => return set_mode(Mode::Frozen),
            Command::Thaw => return set_mode(Mode::Tuning),
            Command::SaveProfile => {
                return Ok(format!(
                    "saved the profiles in {}",
                    text::path(self.store.save()?)
                ));
            }
            Command::Quit => return Ok(String::new()),
            Command::Set {
                subject,
                key,
                value,
            } => {
                match link(subject)? {
                    Some(link) => self
                        .embedders
                        .with_tuner(link, |tuner| tuner.pin(key, &value))??,
                    None => self.steering.pin(key, &value)?,
                }
                format!(
                    "{key} is pinned at {} for {}",
                    text::excerpt(&value),
                    whose(subject)
                )
            }
            Command::Release { subject, key } => {
                match link(subject)? {
                    Some(link) => self
                        .embedders
                        .with_tuner(link, |tuner| tuner.release(key))?,
                    None => self.steering.release(key)?,
                }
                format!("{key} may move again for {}", whose(subject))
            }
        };
        self.notice(done.clone());
        Ok(done)
    }

    /// Gives a line to the log, the recording and every dashboard.
    pub fn notice(&self, line: String) {
        let (lines, count) = &mut *lock(&self.notices);
        if lines.len() == KEPT_NOTICES {
            lines.pop_front();
        }
        lines.push_back(line);
        *count += 1;
    }

    /// The notices after the first `seen`, and how many there have been.
    pub fn notices_since(&self, seen: u64) -> (Vec<String>, u64) {
        let (lines, count) = &*lock(&self.notices);
        let known = lines.len().saturating_sub((count - seen) as usize);
        (lines.iter().skip(known).cloned().collect(), *count)
    }

    /// Keeps how one of the [`PARTS`] has fared, with a notice if it has failed in a new way.
    pub fn report(&self, part: &str, outcome: Result<()>) {
        let troubles = &mut lock(&self.host).troubles;
        match outcome.map_err(|error| limits::explain(&error)) {
            Ok(()) => drop(troubles.remove(part)),
            Err(why) if troubles.get(part) == Some(&why) => {}
            Err(why) => {
                troubles.insert(part.into(), why.clone());
                self.notice(why);
            }
        }
    }
}

fn terms(settings: &Settings, store: &Arc<Store>) -> Terms {
    let store = Arc::clone(store);
    let memory = move |pid| {
        Program::steered(pid).map_or_else(Memory::default, |program| {
            store.memory(&program, Direction::Read)
        })
    };
    Terms::new("auto", steer::config(settings.tune_workers), memory)
}
