//! The processes that are being steered, each with a tuner of its own.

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
use super::remarks::Remarks;
use super::steered::Steered;
use super::terms::{self, Rules, STOCK};
use super::{PolicyFile, Terms, tasks};
use crate::collect::Collector;
use crate::os::process::cpu_ns;
use crate::os::thread::lock;
use crate::tuning::{Group, Journal, Member, Mode, Pin, Program, Reporter, Setup, Tuned};

/// However many processes there are, the loop rests this many times as long as it works.
const REST_FACTOR: u32 = 60;
/// The policy file's heartbeat lasts for nearly twice this.
const LONGEST_REST: Duration = Duration::from_secs(1);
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
/// They are also held for a process's first slices, or a short-lived one would never have a trial.
const FIRST_SLICES: u32 = 8;
const MOST_SUBJECTS: usize = 16;
/// So many processes have their limits on tasks read in a window. The library reads its own too.
const LIMITS_READ: usize = 8;

/// A process that has read.
#[derive(Default)]
struct Reader {
    submitted: u64,
    read_at_ns: u64,
    /// When to find out whether it can be steered, and how often that has been done.
    inspect_at_ns: u64,
    inspections: u8,
    slices: u32,
    limits_read_at_ns: u64,
    member: Option<Member<Steered>>,
}

/// Steers every process that maps a policy file. Dropping it returns them all to stock behaviour.
pub struct Processes {
    file: Arc<Mutex<PolicyFile>>,
    terms: Terms,
    /// They hold in every process, those that start later included.
    pins: Vec<Pin>,
    journal: Arc<Journal>,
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
    /// How many processes have been steered.
    pub admitted: u64,
    pub remarks: Remarks,
}

impl Processes {
    /// Without probes, every process gets the start policy.
    ///
    /// The caller takes a snapshot of the probes every second or so, which is how they learn that
    /// a process has ended.
    pub fn new(
        file: PolicyFile,
        terms: Terms,
        collector: &Collector,
        journal: &Arc<Journal>,
    ) -> Self {
        file.beat();
        Self {
            remarks: Remarks::new(file.late_lookup()),
            file: Arc::new(Mutex::new(file)),
            terms,
            pins: Vec::new(),
            journal: Arc::clone(journal),
            collector: collector.clone(),
            mode: Mode::Off,
            started: Instant::now(),
            pace: Default::default(),
            idle_look: None,
            unwatched_ns: 0,
            readers: BTreeMap::new(),
            load: (0, idle_ns(), None),
            admitted: 0,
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
        let waits = reading.filter_map(|(&pid, totals)| self.attend(pid, at_ns, totals));
        let usual = if at_ns < ALERT_NS {
            ALERT_WAIT
        } else {
            LONGEST_WAIT
        };
        waits.fold(usual, Duration::min)
    }

    fn attend(&mut self, pid: u32, at_ns: u64, totals: &Totals) -> Option<Duration> {
        let mut reader = self.readers.entry(pid).or_default();
        if reader.submitted != totals.reads.submitted {
            (reader.submitted, reader.read_at_ns) = (totals.reads.submitted, at_ns);
            if reader.member.is_none() && reader.inspections < 2 && at_ns >= reader.inspect_at_ns {
                let member = self.admit(pid);
                reader = self.readers.get_mut(&pid)?;
                reader.inspections += 1;
                (reader.inspect_at_ns, reader.limits_read_at_ns) = (at_ns + SECOND_LOOK_NS, at_ns);
                reader.member = member;
            }
        }
        let member = reader.member.as_mut()?;
        let (steered, totals) = (&mut member.driver.thing, *totals);
        let bytes = (totals.reads.bytes).saturating_sub(steered.now.totals.reads.bytes);
        (steered.now, steered.idle_cores) = (Look { at_ns, totals }, self.load.2);
        member.add_load(bytes);
        let stepped = member.step().filter(|(seen, _)| seen.ios > 0);
        let slice = member.driver.slice()?;
        // A trial compares slices that follow one another, so no rest may part them.
        reader.slices = reader.slices.saturating_add(stepped.is_some().into());
        let is_new = self.mode == Mode::Tuning && reader.slices < FIRST_SLICES;
        if stepped
            .is_some_and(|(_, it)| is_new || matches!(it, Activity::Trying | Activity::Watching))
        {
            (self.collector.probes()).inspect(|probes| probes.hold(HOLD + slice));
        }
        match member.driver.thing.meter.is_measuring() {
            true => Some(slice.clamp(SHORTEST_WAIT, ALERT_WAIT)),
            false => (at_ns - reader.read_at_ns < ALERT_NS).then_some(ALERT_WAIT),
        }
    }

    fn admit(&mut self, pid: u32) -> Option<Member<Steered>> {
        let standing = process::standing(pid, lock(&self.file).identity());
        let program = Program::steered(pid)?;
        let reason = match standing {
            Standing::Ended => return None,
            Standing::Untouched(reason) => reason,
            Standing::Steerable(key) => {
                // No two running processes have one key, so one that has this key has ended.
                for reader in self.readers.values_mut() {
                    reader
                        .member
                        .take_if(|member| member.driver.thing.key == key);
                }
                let setup = self.setup_of(&program, pid);
                let rules = Rules::new(&self.terms, &setup);
                if let Some(mut process) = Steered::new(&self.file, key, pid, rules) {
                    process.timed_by = setup.config.max_p99.map(|_| self.collector.clone());
                    self.remarks.note_steered(&process);
                    self.admitted += 1;
                    let reporter = Reporter::new(&self.journal, program, Direction::Read, pid);
                    return Some(Member::new(process, pid, reporter, setup, self.mode));
                }
                "the policy file has no room for it, so it has the default policy"
            }
        };
        self.remarks.note_untouched(pid, program.name, reason);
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
        let mut busy = Vec::new();
        for (&pid, reader) in &mut self.readers {
            let Some(member) = &mut reader.member else {
                continue;
            };
            let (steered, has_read) = (&mut member.driver.thing, reader.read_at_ns > then_ns);
            let cpu_ns = has_read.then(|| cpu_ns(pid)).flatten();
            (steered.cores, steered.cpu_ns) =
                (cores(cpu_ns, steered.cpu_ns).unwrap_or(1.0), cpu_ns);
            busy.extend(has_read.then_some((&mut reader.limits_read_at_ns, &mut member.driver)));
        }
        busy.sort_by_key(|(read_at_ns, _)| **read_at_ns);
        for (read_at_ns, driver) in busy.into_iter().take(LIMITS_READ) {
            (*read_at_ns, driver.thing.near_limit) = (now_ns, tasks::near_limit(driver.thing.pid));
            self.remarks.note_steered(&driver.thing);
            driver.enforce();
        }
    }

    fn members(&mut self) -> impl Iterator<Item = &mut Member<Steered>> {
        self.readers
            .values_mut()
            .flat_map(|reader| &mut reader.member)
    }

    fn setup_of(&self, program: &Program, pid: u32) -> Setup {
        self.terms.pinned((self.terms.of)(program, pid), &self.pins)
    }

    fn default_setup(&self) -> Setup {
        self.terms.pinned(self.terms.default.clone(), &self.pins)
    }

    /// What the library applies, in a process that has not been found, when `learned` is the policy
    /// for its load; `None` is stock.
    pub fn rule(&self, learned: Option<Policy>) -> Option<Policy> {
        let setup = self.default_setup();
        let (start, movable) = (setup.config.start, setup.config.movable);
        let policy = learned.map_or(start, |learned| start.with(&learned, movable));
        let is_steered = self.mode != Mode::Off && !setup.is_observed;
        Rules::new(&self.terms, &setup)
            .rule(policy)
            .filter(|_| is_steered)
    }

    fn post_default(&self) {
        lock(&self.file).set_default(self.rule(None).as_ref());
    }

    /// Gives every process a new tuner, on these terms.
    pub fn retune(&mut self, terms: Terms) {
        self.terms = terms;
        self.post_default();
        let mut readers = std::mem::take(&mut self.readers);
        for (&pid, reader) in &mut readers {
            if let Some(member) = &mut reader.member {
                let setup = self.setup_of(member.reporter().program(), pid);
                let steered = &mut member.driver.thing;
                steered.rules = Rules::new(&self.terms, &setup);
                steered.timed_by = setup.config.max_p99.map(|_| self.collector.clone());
                member.retune(setup, self.mode);
            }
        }
        self.readers = readers;
    }

    /// The steered processes, starting with the one that has read most lately. The probes take some
    /// seconds to drop a process that has ended, and it must not be shown meanwhile.
    fn running(&self) -> impl Iterator<Item = &Member<Steered>> {
        let now = Instant::now();
        let members = self.readers.values().flat_map(|reader| &reader.member);
        let mut members = Vec::from_iter(members.map(|member| (member.load_at(now), member)));
        members.sort_by(|a, b| b.0.total_cmp(&a.0));
        let members = members.into_iter().map(|(_, member)| member);
        members.filter(|member| is_running(member.driver.thing.pid))
    }

    /// How many processes are steered, of which only some may be shown.
    pub fn count(&self) -> usize {
        self.running().count()
    }

    /// A subject for the processes that have not read yet.
    pub fn default_subject(&self, name: &str) -> Subject {
        let (setup, mut subject) = (
            self.default_setup(),
            Subject::new(name, Direction::Read, STOCK),
        );
        (subject.policy_name, subject.policy) = match self.mode {
            Mode::Off => (Mode::STOCK.into(), STOCK),
            _ => (setup.name, setup.config.start),
        };
        subject
    }
}

impl Group for Processes {
    fn wait(&self) -> Option<Duration> {
        Some(self.pace.0)
    }

    fn look(&mut self) {
        lock(&self.file).beat();
        let collector = self.collector.clone();
        let probes = collector.probes();
        if let Some(probes) = probes {
            let Some(unwatched_ns) = probes.rested_ns() else {
                self.pace.0 = ALERT_WAIT / 2;
                return;
            };
            if std::mem::replace(&mut self.unwatched_ns, unwatched_ns) != unwatched_ns {
                self.members()
                    .for_each(|member| member.driver.thing.meter.interrupt());
                if self.mode == Mode::Tuning && self.members().next().is_some() {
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
        // Finding a few processes takes a moment too, and that should not keep them waiting.
        let rest = rest.min(LONGEST_WAIT).max(rest / 2).min(LONGEST_REST);
        self.pace = (wanted.max(rest), worked);
    }

    /// It holds from each process's next submit call.
    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.post_default();
        self.members().for_each(|member| member.set_mode(mode));
    }

    fn pin(&mut self, _: Option<u64>, pin: &Pin) -> Result<String> {
        terms::check(pin.key, self.terms.allowed)?;
        if let Some(value) = &pin.value {
            Policy::default().set(pin.key, value)?;
        }
        self.pins.retain(|old| old.key != pin.key);
        self.pins.push(pin.clone());
        if pin.value.is_some() {
            self.post_default();
            let mut steered = self.members().filter(|member| !member.setup().is_observed);
            steered.try_for_each(|member| member.pin(pin))?;
        } else {
            self.retune(self.terms.clone());
        }
        Ok("every steered process".into())
    }

    /// The few that have read most lately.
    fn tuned(&self) -> Vec<Tuned> {
        let shown = self.running().take(MOST_SUBJECTS);
        let mut tuned = Vec::from_iter(shown.map(|member| member.tuned(None)));
        tuned.sort_by_key(|tuned| tuned.pid);
        tuned
    }

    fn all(&self) -> Vec<Tuned> {
        self.running().map(|member| member.tuned(None)).collect()
    }

    fn take_news(&mut self) -> Vec<String> {
        self.remarks.take_news()
    }
}
