//! What the agent's threads share, and its side of a connection.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ringtune_bpf::Target;
use ringtune_model::{Direction, Profile, text};
use uring_engine::wire::{Channel, Peer, Request};

use super::choices::Choices;
use super::embedders::{self, Embedders};
use super::gone::Lookout;
use super::import::{self, Imported};
use super::metrics::Tally;
use super::programs::Plans;
use super::settings::Settings;
use super::view::TimedView;
use crate::collect::Collector;
use crate::control::Core;
use crate::control::socket::{NO_THREAD, ONLY_ROOT, answer};
use crate::control::status::{Host, Role, Status};
use crate::os::thread::lock;
use crate::os::{limits, process};
use crate::steer::expected::Expected;
use crate::steer::postgres::Devices;
use crate::steer::{PolicyFile, preload, terms};
use crate::tuning::{Knees, Mode, Program, Remarks, SavedCurves, Store, Tuners};

/// The parts that can fail while the rest goes on.
pub const PARTS: [&str; 6] = [
    "configuration",
    "expected",
    "postgres",
    "recording",
    "state",
    "steering",
];
/// The pause after each request of another user, which bounds the work that they can cause.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Agent {
    pub core: Core,
    pub choices: Arc<Choices>,
    lookout: Mutex<Lookout>,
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
    pub fn start(
        settings: &Settings,
        plans: Plans,
        store: Store,
        mut remarks: Remarks,
    ) -> Result<Self> {
        let file = PolicyFile::new(&preload::open_policy(&settings.policy_file())?)?;
        let mut options = settings.probes.options();
        options.compact = true;
        let collector = Collector::attach(true, Target::All, &options);
        let (saved, store) = (store.mode(), Arc::new(store));
        // It may have been `off`, so that is the safe guess.
        let mode = *saved.as_ref().unwrap_or(&Mode::Off);
        let tuners = Tuners::new(mode, Mode::meaning, Some(Arc::clone(&store)));
        let (curves, known) = SavedCurves::open(store.folder(), &mut remarks);
        let knees = Arc::new(Knees::new(&collector, known));
        (store.imported_curves().iter()).for_each(|curves| knees.import(curves));
        plans.compare(&mut remarks);
        let mut devices = Devices::new(Arc::clone(&knees));
        devices.set_observed(plans.observes(Program::POSTGRES));
        let choices = Arc::new(Choices {
            store,
            expected: Expected::new(&settings.state()),
            plans: Mutex::new(plans),
        });
        let embedders = Embedders::new(&choices, &tuners.journal);
        let mut core = Core::start(
            Role::Agent,
            collector,
            tuners,
            file,
            choices.terms(settings.tune_workers),
        )?;
        let agent = Self {
            embedders: core.tuners.add("embedders", embedders)?,
            devices: core.tuners.add("devices", devices)?,
            knees,
            curves: Mutex::new(curves),
            core,
            choices,
            lookout: Mutex::default(),
            host: Mutex::default(),
            tally: Mutex::default(),
            share_names: settings.share_names.into(),
        };
        agent.remark(remarks);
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

    /// Gives every process a new tuner, under changed settings.
    pub fn retune(&self, settings: &Settings, plans: Plans) {
        let mut remarks = Remarks::default();
        plans.compare(&mut remarks);
        self.remark(remarks);
        lock(&self.devices).set_observed(plans.observes(Program::POSTGRES));
        *lock(&self.choices.plans) = plans;
        lock(&self.core.steered).retune(self.choices.terms(settings.tune_workers));
        lock(&self.embedders).retune();
    }

    /// The programs that were steered, and at the last look ran without the library.
    pub fn gone(&self) -> Vec<Program> {
        let lookout = lock(&self.lookout);
        lookout
            .gone
            .iter()
            .map(|gone| gone.program.clone())
            .collect()
    }

    /// Looks for such programs, if that is due or `is_wanted`.
    pub fn look_out(&self, is_wanted: bool) {
        let mut lookout = lock(&self.lookout);
        if is_wanted || lookout.is_due() {
            let news = lookout.look(&self.choices.expected);
            news.into_iter().for_each(|line| self.notice(line));
        }
    }

    /// Saves which programs have been steered, if that has changed.
    pub fn save_expected(&self) {
        self.report("expected", self.choices.expected.sync());
    }

    /// Saves what has been learned, and a mode that could not be saved before.
    pub fn save(&self) {
        let (mode, profiles) = (self.choices.store.save_mode(), self.save_profiles());
        self.report("state", mode.and(profiles.map(drop)));
    }

    /// Says what was saved.
    fn save_profiles(&self) -> Result<String> {
        let (store, mut curves) = (&self.choices.store, lock(&self.curves));
        let saved = curves.save(&self.knees.curves_within(Duration::MAX));
        let folder = text::path(store.save()?);
        saved.map(|()| match store.is_empty() && curves.is_empty() {
            true => "nothing to save: nothing has been learned yet".into(),
            false => format!("saved the profiles in {folder}"),
        })
    }

    fn import(&self, profile: &Profile, name: Option<&str>) -> Result<Imported> {
        let mut imported = import::keep(&self.choices.store, profile, name)?;
        self.knees.import(&profile.curves);
        let setup = lock(&self.choices.plans).setup(
            name.unwrap_or(""),
            Direction::Read,
            terms::config(false),
        );
        (imported.to_agent, imported.is_overridden) = (true, !setup.is_tuned());
        self.notice(imported.to_string());
        let mut remarks = Remarks::default();
        remarks.compare(profile, "imported".into());
        self.remark(remarks);
        Ok(imported)
    }

    fn dismiss(&self, name: &str) -> Result<()> {
        ensure!(
            self.choices.expected.dismiss(name),
            "no program called `{}` has been steered; `ringtune status` names those that are gone",
            text::excerpt(name)
        );
        self.look_out(true);
        self.choices.expected.sync()
    }

    fn status(&self, request: &Request, peer: Peer) -> Status {
        let gone = lock(&self.lookout).gone.clone();
        Status {
            host: peer.is_trusted().then(|| self.host()),
            ..self.core.status(request, peer, gone)
        }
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
                        probes,
                        &self.knees,
                    );
                    return answer::<()>(channel, Err(why));
                }
                Request::Frame | Request::Command(_) if !peer.is_trusted() => {
                    answer::<()>(channel, Err(anyhow!(ONLY_ROOT)))
                }
                Request::Import(_) | Request::Dismiss(_) if !peer.is_trusted() => {
                    return answer::<()>(channel, Err(anyhow!(ONLY_ROOT)));
                }
                Request::Import(name) => {
                    let imported = import::receive(channel)
                        .and_then(|profile| self.import(&profile, name.as_deref()));
                    return answer(channel, imported);
                }
                Request::Dismiss(ref name) => answer(
                    channel,
                    self.dismiss(name).map(|()| self.status(&request, peer)),
                ),
                Request::Frame => {
                    let view = view.get_or_insert_with(|| TimedView::from_now(core));
                    answer(channel, Ok(view.frame(core)))
                }
                Request::Command(command) => {
                    let find = |subject| view.as_ref()?.view.address(subject);
                    answer(
                        channel,
                        core.tuners.obey(command, find, || self.save_profiles()),
                    )
                }
                _ => {
                    if matches!(request, Request::Status | Request::FullStatus) {
                        self.look_out(peer.is_trusted());
                    }
                    answer(
                        channel,
                        core.obey(&request, peer)
                            .map(|()| self.status(&request, peer)),
                    )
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

    fn remark(&self, remarks: Remarks) {
        remarks
            .lines()
            .into_iter()
            .for_each(|line| self.notice(line));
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
