//! What the agent's threads share, and its side of a connection.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use ringtune_bpf::Target;
use ringtune_model::{Direction, text};
use uring_engine::tune::Memory;
use uring_engine::wire::{Channel, Peer, Request};

use super::embedders::{self, Embedders};
use super::metrics::Tally;
use super::settings::Settings;
use super::view::TimedView;
use crate::collect::Collector;
use crate::control::Core;
use crate::control::socket::{NO_THREAD, ONLY_ROOT, answer};
use crate::control::status::{Host, Role, Status};
use crate::os::thread::lock;
use crate::os::{limits, process};
use crate::steer::postgres::Devices;
use crate::steer::{self, PolicyFile, Terms, preload};
use crate::tuning::{Knees, Mode, Program, SavedCurves, Store, Tuners};

/// The parts that can fail while the rest goes on.
pub const PARTS: [&str; 5] = [
    "configuration",
    "postgres",
    "recording",
    "state",
    "steering",
];
/// The pause after each request of another user, which bounds the work that they can cause.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Agent {
    pub core: Core,
    store: Arc<Store>,
    embedders: Arc<Mutex<Embedders>>,
    pub devices: Arc<Mutex<Devices>>,
    pub knees: Arc<Knees>,
    curves: Mutex<SavedCurves>,
    pub host: Mutex<Host>,
    pub tally: Mutex<Tally>,
    /// The setting of that name.
    pub share_names: AtomicBool,
}

impl Agent {
    /// Attaches the probes and starts to steer, in the mode that the last agent was left in.
    pub fn start(settings: &Settings, store: Store) -> Result<Self> {
        let file = PolicyFile::new(&preload::open_policy(&settings.policy_file())?)?;
        let mut options = settings.probes.options();
        options.compact = true;
        let collector = Collector::attach(true, Target::All, &options);
        let (saved, store) = (store.mode(), Arc::new(store));
        // It may have been `off`, so that is the safe guess.
        let mode = *saved.as_ref().unwrap_or(&Mode::Off);
        let tuners = Tuners::new(mode, Mode::meaning, Some(Arc::clone(&store)));
        let mut core = Core::start(
            Role::Agent,
            collector,
            tuners,
            file,
            terms(settings, &store),
        )?;
        let (curves, known, flaws) = SavedCurves::open(store.folder());
        let knees = Arc::new(Knees::new(&core.collector, known));
        let agent = Self {
            embedders: core.tuners.add("embedders", Embedders::new())?,
            devices: core
                .tuners
                .add("devices", Devices::new(Arc::clone(&knees)))?,
            knees,
            curves: Mutex::new(curves),
            core,
            store,
            host: Mutex::default(),
            tally: Mutex::default(),
            share_names: settings.share_names.into(),
        };
        flaws.into_iter().for_each(|flaw| agent.notice(flaw));
        if let Err(why) = saved {
            agent.notice(format!("{why:#}; the tuning is off until `ringtune thaw`"));
        }
        if let Some(why) = agent.core.collector.unprobed() {
            agent.notice(format!("no probes, so only embedders are tuned: {why}"));
        }
        let library = preload::install(&settings.library());
        agent.report(
            "steering",
            library.and_then(|()| process::can_inspect_others()),
        );
        Ok(agent)
    }

    /// Keeps how the link to the PostgreSQL extension fares.
    pub fn check_postgres(&self) {
        let trouble = lock(&self.devices)
            .trouble()
            .map(|why| anyhow!("PostgreSQL's scans are not tuned: {why}"));
        self.report("postgres", trouble.map_or(Ok(()), Err));
    }

    /// Gives steered processes new tuners, under changed settings.
    pub fn resteer(&self, settings: &Settings) {
        lock(&self.core.steered).retune(terms(settings, &self.store));
    }

    /// Saves what has been learned, and a mode that could not be saved before.
    pub fn save(&self) {
        let (mode, profiles) = (self.store.save_mode(), self.save_profiles());
        self.report("state", mode.and(profiles.map(drop)));
    }

    /// Gives their folder.
    fn save_profiles(&self) -> Result<&Path> {
        let curves = lock(&self.curves).save(&self.knees.curves_within(Duration::MAX));
        let folder = self.store.save()?;
        curves.map(|()| folder)
    }

    /// Serves one connection. Without a thread of its own, it takes one brief request.
    pub fn converse(&self, channel: &mut Channel, peer: Peer, has_thread: bool) -> io::Result<()> {
        let (core, mut view) = (&self.core, None::<TimedView>);
        loop {
            let request = match channel.receive_request() {
                Ok(request) => request,
                // A dashboard may ask for its frames as seldom as it likes.
                Err(error) if error.kind() == ErrorKind::TimedOut && view.is_some() => continue,
                Err(error) => return answer::<()>(channel, Err(error.into())),
            };
            match request {
                Request::Tune { .. } | Request::Frame if !has_thread => {
                    answer::<()>(channel, Err(anyhow!(NO_THREAD)))
                }
                Request::Tune { direction, stock } => {
                    let (all, probes) = (&self.embedders, core.collector.probes());
                    let Err(why) = embedders::serve(
                        all,
                        channel,
                        peer,
                        (direction, stock),
                        &self.store,
                        probes,
                        &self.knees,
                    );
                    return answer::<()>(channel, Err(why));
                }
                Request::Frame | Request::Command(_) if !peer.is_trusted() => {
                    answer::<()>(channel, Err(anyhow!(ONLY_ROOT)))
                }
                Request::Frame => {
                    let view = view.get_or_insert_with(|| TimedView::from_now(core));
                    answer(channel, Ok(view.frame(core)))
                }
                Request::Command(command) => {
                    let find = |subject| view.as_ref()?.view.address(subject);
                    let save = || {
                        Ok(format!(
                            "saved the profiles in {}",
                            text::path(self.save_profiles()?)
                        ))
                    };
                    answer(channel, core.tuners.obey(command, find, save))
                }
                _ => {
                    let with_host = |status| Status {
                        host: peer.is_trusted().then(|| self.host()),
                        ..status
                    };
                    answer(channel, core.obey(&request, peer).map(with_host))
                }
            }?;
            if !has_thread {
                return Ok(());
            }
            if !peer.is_trusted() {
                std::thread::sleep(PAUSE);
            }
        }
    }

    fn host(&self) -> Host {
        let mut host = lock(&self.host).clone();
        if let Ok(kernel) = self.core.collector.snapshot() {
            let rings = || kernel.rings.iter().filter(|ring| !ring.exited);
            host.rings = Some(rings().count());
            host.processes = Some(rings().map(|ring| ring.pid).collect::<BTreeSet<_>>().len());
        }
        host.steered = lock(&self.core.steered).count();
        host
    }

    /// Gives a line to the log, the recording and every dashboard.
    pub fn notice(&self, line: String) {
        self.core.tuners.notice(line);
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
    Terms::new("auto", steer::terms::config(settings.tune_workers), memory)
}
