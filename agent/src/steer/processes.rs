//! The processes that are being steered, each with a tuner of its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_bpf::{Probes, idle_ns, is_running};
use ringtune_model::frame::Subject;
use ringtune_model::kernel::Totals;
use ringtune_model::{Activity, Direction, Policy};
use rustix::time::{ClockId, clock_gettime};

use super::meter::Look;
use super::process::{self, Standing};
use super::report::History;
use super::steered::{Shared, Steered};
use super::terms::{self, STOCK};
use super::{PolicyFile, Summary, Terms, Untouched, tasks};
use crate::collect::Collector;
use crate::os::thread::lock;
use crate::tuning::{Driver, Group, Mode, Pin, Program, Tuned};

/// However many processes there are, the loop rests this many times as long as it works.
const REST_FACTOR: u32 = 60;
/// While nobody reads, the processes get a look only this often.
const IDLE_LOOK: Duration = Duration::from_secs(2);
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
/// The wait between looks while reads may come at any moment, and when there have long been none.
const ALERT_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
const ALERT_NS: u64 = 10_000_000_000;
/// The kernel counts idle time in hundredths of a second, so a shorter window would be noise.
const LOAD_WINDOW_NS: u64 = 500_000_000;
/// A library that started before the agent has found the policy file by then.
const SECOND_LOOK_NS: u64 = 1_500_000_000;
/// Light probes are kept from resting for this long, beyond the slice that a tuner waits for.
const HOLD: Duration = Duration::from_millis(50);
const MOST_SUBJECTS: usize = 16;
const MOST_UNTOUCHED: usize = 32;

/// A process that has read.
struct Reader {
    submitted: u64,
    read_at_ns: u64,
    /// When to find out whether it can be steered.
    inspect_at_ns: Option<u64>,
    driver: Option<Driver<Steered>>,
    /// Its tuner's trials and changes, as far as the history has them.
    counted: (u64, u64),
}

/// Steers every process that maps a policy file. Dropping it returns them all to stock behaviour.
pub struct Processes {
    shared: Arc<Mutex<Shared>>,
    collector: Collector,
    mode: Mode,
    started: Instant,
    /// The wait until the next look, and the loop's processor time at the last.
    pace: (Duration, Duration),
    /// The time of the last look and the reads before it, if it found every process idle.
    idle_look: Option<(Instant, Option<u64>)>,
    /// How long light probes had rested by the last look.
    unwatched_ns: u64,
    readers: BTreeMap<u32, Reader>,
    /// The end of the last window, the host's idle time then, and the cores that were idle in it.
    load: (u64, Option<u64>, Option<f64>),
    latest: Policy,
    history: History,
    tuned: u64,
    /// The first few processes that cannot be steered.
    pub untouched: Vec<Untouched>,
    /// Why reads that a policy picks are not handed over, oldest first.
    pub warnings: Vec<String>,
    /// How many of them have been taken as news.
    warned: usize,
}

impl Processes {
    /// Without probes, every process gets the start policy.
    ///
    /// The caller takes a snapshot of the probes every second or so, which is how they learn that
    /// a process has ended.
    pub fn new(file: PolicyFile, terms: Terms, collector: &Collector) -> Self {
        let late = |why| {
            format!(
                "{why}, so only PostgreSQL's reads are handed over: another program might close one first"
            )
        };
        file.beat();
        Self {
            warnings: file.late_lookup().map(late).into_iter().collect(),
            warned: 0,
            latest: terms.config.start,
            shared: Arc::new(Mutex::new(Shared { file, terms })),
            collector: collector.clone(),
            mode: Mode::Off,
            started: Instant::now(),
            pace: Default::default(),
            idle_look: None,
            unwatched_ns: 0,
            readers: BTreeMap::new(),
            load: (0, idle_ns(), None),
            history: History::default(),
            tuned: 0,
            untouched: Vec::new(),
        }
    }

    /// Takes a look at every process that has a ring, and says when the next is wanted.
    fn attend_all(&mut self, processes: &BTreeMap<u32, Totals>) -> Duration {
        let at_ns = self.started.elapsed().as_nanos() as u64;
        self.readers.retain(|pid, _| processes.contains_key(pid));
        self.measure_load(at_ns);
        let reading = processes
            .iter()
            .filter(|(pid, totals)| **pid != 0 && totals.reads.submitted > 0);
        let waits = reading.filter_map(|(&pid, &totals)| self.attend(pid, Look { at_ns, totals }));
        let usual = if at_ns < ALERT_NS {
            ALERT_WAIT
        } else {
            LONGEST_WAIT
        };
        waits.fold(usual, Duration::min)
    }

    fn attend(&mut self, pid: u32, now: Look) -> Option<Duration> {
        let first = !self.readers.contains_key(&pid);
        let new = || Reader {
            submitted: 0,
            read_at_ns: 0,
            inspect_at_ns: Some(0),
            driver: None,
            counted: (0, 0),
        };
        let mut reader = self.readers.entry(pid).or_insert_with(new);
        if reader.submitted != now.totals.reads.submitted {
            (reader.submitted, reader.read_at_ns) = (now.totals.reads.submitted, now.at_ns);
            if reader
                .inspect_at_ns
                .is_some_and(|due_ns| now.at_ns >= due_ns)
            {
                let driver = self.admit(pid);
                reader = self.readers.get_mut(&pid)?;
                reader.inspect_at_ns =
                    (first && driver.is_none()).then_some(now.at_ns + SECOND_LOOK_NS);
                reader.driver = driver;
            }
        }
        let driver = reader.driver.as_mut()?;
        (driver.thing.now, driver.thing.idle_cores) = (now, self.load.2);
        if let Some(seen) = driver.step() {
            let status = driver.tuner().status();
            if seen.ios > 0 {
                self.latest = status.incumbent;
                // A trial compares slices that follow one another, so no rest may part them.
                if matches!(status.activity, Activity::Trying | Activity::Watching)
                    && let Some((probes, slice)) = self.collector.probes().zip(driver.slice())
                {
                    probes.hold(HOLD + slice);
                }
            }
            self.history
                .take_in(pid, now.at_ns, &mut reader.counted, status);
        }
        let slice = driver.slice()?;
        match driver.thing.meter.is_measuring() {
            true => Some(slice.clamp(SHORTEST_WAIT, ALERT_WAIT)),
            false => (now.at_ns - reader.read_at_ns < ALERT_NS).then_some(ALERT_WAIT),
        }
    }

    fn admit(&mut self, pid: u32) -> Option<Driver<Steered>> {
        let standing = process::standing(pid, lock(&self.shared).file.identity());
        let reason = match standing {
            Standing::Ended => return None,
            Standing::Untouched(reason) => reason,
            Standing::Steerable(key) => {
                // No two running processes have one key, so one that has this key has ended.
                for reader in self.readers.values_mut() {
                    reader.driver.take_if(|driver| driver.thing.key == key);
                }
                if let Some(process) = Steered::new(&self.shared, key, pid) {
                    warn_of_limit(&process, &mut self.warnings);
                    self.untouched.retain(|process| process.pid != pid);
                    self.tuned += 1;
                    return Some(Driver::new(process, self.terms().tuner(pid), self.mode));
                }
                "the policy file has no room for it, so it has the default policy"
            }
        };
        if self.untouched.len() < MOST_UNTOUCHED
            && self.untouched.iter().all(|process| process.pid != pid)
        {
            let name = process::name(pid);
            self.untouched.push(Untouched { pid, name, reason });
        }
        None
    }

    fn measure_load(&mut self, now_ns: u64) {
        let (then_ns, idle_then_ns, _) = self.load;
        if now_ns - then_ns < LOAD_WINDOW_NS {
            return;
        }
        let cores = |now: Option<u64>, then: Option<u64>| {
            Some(now?.saturating_sub(then?) as f64 / (now_ns - then_ns) as f64)
        };
        let idle_ns = idle_ns();
        self.load = (now_ns, idle_ns, cores(idle_ns, idle_then_ns));
        for (&pid, reader) in &mut self.readers {
            let Some(driver) = &mut reader.driver else {
                continue;
            };
            let (steered, has_read) = (&mut driver.thing, reader.read_at_ns > then_ns);
            let cpu_ns = has_read.then(|| process::cpu_ns(pid)).flatten();
            (steered.cores, steered.cpu_ns) =
                (cores(cpu_ns, steered.cpu_ns).unwrap_or(1.0), cpu_ns);
            if has_read {
                steered.near_limit = tasks::near_limit(pid);
                warn_of_limit(steered, &mut self.warnings);
                driver.enforce();
            }
        }
    }

    fn drivers(&mut self) -> impl Iterator<Item = &mut Driver<Steered>> {
        self.readers
            .values_mut()
            .filter_map(|reader| reader.driver.as_mut())
    }

    fn terms(&self) -> Terms {
        lock(&self.shared).terms.clone()
    }

    /// What the library applies for `policy` in a process that has no driver; `None` is stock.
    fn rule(&self, policy: Policy) -> Option<Policy> {
        self.terms().rule(policy).filter(|_| self.mode != Mode::Off)
    }

    fn set_terms(&mut self, terms: Terms) {
        let start = terms.config.start;
        lock(&self.shared).terms = terms;
        let default = self.rule(start);
        lock(&self.shared).file.set_default(default.as_ref());
    }

    /// Gives every process a new tuner, on these terms.
    pub fn retune(&mut self, terms: Terms) {
        self.set_terms(terms.clone());
        for (&pid, reader) in &mut self.readers {
            reader.counted = (0, 0);
            if let Some(driver) = &mut reader.driver {
                driver.replace_tuner(terms.tuner(pid));
            }
        }
    }

    /// The steered processes, starting with the one that read last. The probes take some seconds to
    /// drop a process that has ended, and it must not be shown meanwhile.
    fn running(&self) -> impl Iterator<Item = &Driver<Steered>> {
        let mut readers: Vec<_> = self.readers.values().collect();
        readers.sort_by_key(|reader| Reverse(reader.read_at_ns));
        let drivers = readers
            .into_iter()
            .filter_map(|reader| reader.driver.as_ref());
        drivers.filter(|driver| is_running(driver.thing.pid))
    }

    /// How many processes are steered, of which only some may be shown.
    pub fn count(&self) -> usize {
        self.running().count()
    }

    /// A subject for the processes that have not read yet.
    pub fn default_subject(&self, name: &str) -> Subject {
        let terms = self.terms();
        let mut subject = Subject::new(name, Direction::Read, STOCK);
        (subject.policy_name, subject.policy) = match self.mode {
            Mode::Off => ("off".into(), STOCK),
            _ => (terms.name, terms.config.start),
        };
        subject
    }

    pub fn summary(&self) -> Summary {
        Summary {
            policy: self.rule(self.latest),
            tuner: self.history.clone(),
            tuned: self.tuned,
            untouched: self.untouched.clone(),
        }
    }
}

impl Group for Processes {
    fn wait(&self) -> Option<Duration> {
        Some(self.pace.0)
    }

    fn look(&mut self) {
        lock(&self.shared).file.beat();
        let collector = self.collector.clone();
        let probes = collector.probes();
        if let Some(probes) = probes {
            let Some(unwatched_ns) = probes.rested_ns() else {
                self.pace.0 = ALERT_WAIT / 2;
                return;
            };
            if std::mem::replace(&mut self.unwatched_ns, unwatched_ns) != unwatched_ns {
                self.drivers()
                    .for_each(|driver| driver.thing.meter.interrupt());
                if self.mode == Mode::Tuning && self.drivers().next().is_some() {
                    probes.hold(HOLD);
                }
            }
        }
        let reads = probes.map(Probes::reads_submitted);
        if self
            .idle_look
            .is_some_and(|(at, then)| then == reads && at.elapsed() < IDLE_LOOK)
        {
            return;
        }
        let wanted = self.attend_all(&probes.map(Probes::totals_by_process).unwrap_or_default());
        self.idle_look = (wanted == LONGEST_WAIT).then(|| (Instant::now(), reads));
        let worked: Duration = clock_gettime(ClockId::ThreadCPUTime)
            .try_into()
            .unwrap_or_default();
        let rest = worked.saturating_sub(self.pace.1) * REST_FACTOR;
        self.pace = (wanted.max(rest).min(LONGEST_WAIT), worked);
    }

    /// It holds from each process's next submit call.
    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.set_terms(self.terms());
        self.drivers().for_each(|driver| driver.set_mode(mode));
    }

    /// A pin holds in every process, those that start later included.
    fn pin(&mut self, _: Option<u64>, pin: &Pin) -> Result<String> {
        let (mut terms, key) = (self.terms(), pin.key);
        terms::check(key, terms.allowed)?;
        let config = &mut terms.config;
        if let Some(value) = &pin.value {
            config.start.set(key, value)?;
            config.movable = config.movable.without(key);
            self.latest.set(key, value)?;
            self.set_terms(terms);
            self.drivers().try_for_each(|driver| driver.pin(pin))?;
        } else {
            config.movable = config.movable.iter().chain([key]).collect();
            if config.explore {
                config.start.set(key, &STOCK.get(key))?;
            }
            self.retune(terms);
        }
        Ok("every steered process".into())
    }

    /// The few that read last.
    fn tuned(&self) -> Vec<Tuned> {
        let mut drivers: Vec<_> = self.running().take(MOST_SUBJECTS).collect();
        drivers.sort_by_key(|driver| driver.thing.pid);
        let policy_name = self.terms().name;
        let tuned = |driver: &Driver<Steered>| {
            let (pid, program) = (driver.thing.pid, Program::steered(driver.thing.pid)?);
            let subject = driver.subject(
                format!("{} {pid}", program.name),
                Direction::Read,
                &policy_name,
            );
            Some(Tuned::new(program, pid, None, subject))
        };
        drivers.into_iter().filter_map(tuned).collect()
    }

    fn take_news(&mut self) -> Vec<String> {
        let told = std::mem::replace(&mut self.warned, self.warnings.len());
        self.warnings[told..].to_vec()
    }
}

/// Each limit on tasks gets one warning.
fn warn_of_limit(process: &Steered, warnings: &mut Vec<String>) {
    if let Some(limit) = process.near_limit
        && !warnings.iter().any(|warning| warning.contains(limit))
    {
        warnings.push(format!(
            "process {} is near {limit}; until that is raised, no read is handed over but those that it hands over itself",
            process.pid
        ));
    }
}
