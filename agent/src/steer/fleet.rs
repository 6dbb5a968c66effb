//! The processes that are being steered, each with a tuner of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::Result;
use ringtune_bpf::{idle_ns, is_running};
use ringtune_model::frame::Subject;
use ringtune_model::kernel::Totals;
use ringtune_model::{Change, Direction, Key, Policy, TunerStatus};
use serde::Serialize;
use uring_engine::tune::Tuner;

use super::board::Board;
use super::meter::{self, Look, Meter};
use super::process::{self, Standing};
use super::tasks;
use super::terms::{self, STOCK, Terms};
use crate::mode::Mode;

const SHORTEST_WAIT: Duration = Duration::from_millis(2);
/// The wait between looks while reads may come at any moment, and when there have long been none.
const ALERT_WAIT: Duration = Duration::from_millis(20);
pub const LONGEST_WAIT: Duration = Duration::from_millis(100);
const ALERT_NS: u64 = 10_000_000_000;
/// The kernel counts idle time in hundredths of a second, so a shorter window would be noise.
const LOAD_WINDOW_NS: u64 = 500_000_000;
/// A library that started before the agent has found the board by then.
const SECOND_LOOK_NS: u64 = 1_500_000_000;
const MOST_SUBJECTS: usize = 16;
const MOST_CHANGES: usize = 256;
const MOST_UNTOUCHED: usize = 32;

/// What steering has come to so far.
#[derive(Serialize)]
pub struct Summary {
    /// That of the process that read last; absent for stock behaviour.
    pub policy: Option<Policy>,
    pub tuner: History,
    /// How many processes were seen to read, and could be steered.
    pub tuned: u64,
    /// The first few that could not.
    pub untouched: Vec<Untouched>,
}

/// What the tuners have done, those of processes that have ended included.
#[derive(Clone, Default, Serialize)]
pub struct History {
    pub trials: u64,
    pub change_count: u64,
    /// The latest, oldest first, timed from the start of steering.
    pub changes: VecDeque<ProcessChange>,
}

#[derive(Clone, Serialize)]
pub struct ProcessChange {
    pub pid: u32,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Serialize)]
pub struct Untouched {
    pub pid: u32,
    pub name: String,
    pub reason: &'static str,
}

struct Pid(u32);

impl meter::Process for Pid {
    fn is_busy(&self) -> bool {
        process::is_busy(self.0)
    }

    fn cpu_ns(&self) -> Option<u64> {
        process::cpu_ns(self.0)
    }
}

struct Member {
    /// Its name on the board.
    key: u64,
    name: String,
    tuner: Tuner,
    meter: Meter,
    /// The policy that was last put on the board.
    posted: Policy,
    /// Its tuner's counts, as far as the history has them.
    trials: u64,
    change_count: u64,
    /// The cores that it kept busy in the last window, and its processor time at the end of that.
    cores: f64,
    cpu_ns: Option<u64>,
    /// The limit on tasks that it is near.
    near_limit: Option<&'static str>,
}

/// A process that has read.
struct Reader {
    submitted: u64,
    read_at_ns: u64,
    /// When to find out whether it can be steered.
    inspect_at_ns: Option<u64>,
    member: Option<Member>,
}

pub struct Fleet {
    board: Board,
    terms: Terms,
    mode: Mode,
    readers: BTreeMap<u32, Reader>,
    /// The end of the last window, the host's idle time then, and the cores that were idle in it.
    load: (u64, Option<u64>, Option<f64>),
    latest: Policy,
    history: History,
    tuned: u64,
    untouched: Vec<Untouched>,
    warnings: Vec<String>,
}

impl Fleet {
    pub fn new(board: Board, terms: Terms, mode: Mode) -> Self {
        let late = |why| {
            format!(
                "{why}, so only PostgreSQL's reads are handed over: another program might close one first"
            )
        };
        let mut fleet = Self {
            warnings: board.late_lookup().map(late).into_iter().collect(),
            board,
            latest: terms.config.start,
            terms,
            mode,
            readers: BTreeMap::new(),
            load: (0, idle_ns(), None),
            history: History::default(),
            tuned: 0,
            untouched: Vec::new(),
        };
        fleet.post_all();
        fleet.board.beat();
        fleet
    }

    /// Tells the processes that their policies still hold, which a look does too.
    pub fn beat(&self) {
        self.board.beat();
    }

    /// Takes a look at every process that has a ring, and says when the next is wanted.
    pub fn look(&mut self, now_ns: u64, processes: &BTreeMap<u32, Totals>) -> Duration {
        self.board.beat();
        let ended = self
            .readers
            .extract_if(.., |pid, _| !processes.contains_key(pid));
        ended
            .filter_map(|(_, reader)| reader.member)
            .for_each(|member| self.board.remove(member.key));
        self.measure_load(now_ns);
        let reading = processes
            .iter()
            .filter(|(pid, totals)| **pid != 0 && totals.reads.submitted > 0);
        let waits = reading.map(|(pid, totals)| {
            self.attend(
                *pid,
                Look {
                    at_ns: now_ns,
                    totals: *totals,
                },
            )
        });
        let usual = if now_ns < ALERT_NS {
            ALERT_WAIT
        } else {
            LONGEST_WAIT
        };
        waits.fold(usual, Duration::min)
    }

    fn attend(&mut self, pid: u32, now: Look) -> Duration {
        let first = !self.readers.contains_key(&pid);
        let new = || Reader {
            submitted: 0,
            read_at_ns: 0,
            inspect_at_ns: Some(0),
            member: None,
        };
        let reader = self.readers.entry(pid).or_insert_with(new);
        if reader.submitted != now.totals.reads.submitted {
            (reader.submitted, reader.read_at_ns) = (now.totals.reads.submitted, now.at_ns);
            if reader
                .inspect_at_ns
                .take_if(|due_ns| now.at_ns >= *due_ns)
                .is_some()
            {
                let member = self.admit(pid);
                self.readers.entry(pid).and_modify(|reader| {
                    reader.inspect_at_ns =
                        (first && member.is_none()).then_some(now.at_ns + SECOND_LOOK_NS);
                    reader.member = member;
                });
            }
        }
        let Some(Reader {
            member: Some(member),
            read_at_ns,
            ..
        }) = self.readers.get_mut(&pid)
        else {
            return LONGEST_WAIT;
        };
        if self.mode == Mode::Off {
            return LONGEST_WAIT;
        }
        let patience = member.tuner.patience();
        if let Some(mut seen) = member
            .meter
            .look(now, patience.as_nanos() as u64, &Pid(pid))
        {
            // Its own workers use spare cores, and its consumer needs one to itself.
            seen.spare_cores = self.load.2.map(|idle| (idle + member.cores - 1.0).max(0.0));
            member.tuner.observe(&seen);
            let status = member.tuner.status();
            if seen.ios > 0 {
                self.latest = status.incumbent;
            }
            self.history.take_in(pid, now.at_ns, member, status);
            if member.tuner.policy() != member.posted {
                member.post(&self.board, &self.terms, self.mode);
            }
        }
        match member.meter.is_measuring() {
            true => member.tuner.patience().clamp(SHORTEST_WAIT, ALERT_WAIT),
            false if now.at_ns - *read_at_ns < ALERT_NS => ALERT_WAIT,
            false => LONGEST_WAIT,
        }
    }

    fn admit(&mut self, pid: u32) -> Option<Member> {
        let name = process::name(pid);
        let standing = process::standing(pid, self.board.identity());
        if let Standing::Steerable(key) = standing {
            // No two running processes have one key, so a member with this one has ended.
            for reader in self.readers.values_mut() {
                reader.member.take_if(|member| member.key == key);
            }
            self.board.remove(key);
        }
        let reason = match standing {
            Standing::Ended => return None,
            Standing::Untouched(reason) => reason,
            Standing::Steerable(key) if !self.board.reserve(key) => {
                "the board has no room for it, so it has the default policy"
            }
            Standing::Steerable(key) => {
                let tuner = new_tuner(&self.terms, self.mode, pid);
                let (meter, posted) = (Meter::default(), tuner.policy());
                let mut member = Member {
                    key,
                    name,
                    tuner,
                    meter,
                    posted,
                    trials: 0,
                    change_count: 0,
                    cores: 1.0,
                    cpu_ns: None,
                    near_limit: None,
                };
                member.look_at_limits(pid, &mut self.warnings);
                member.post(&self.board, &self.terms, self.mode);
                self.untouched.retain(|process| process.pid != pid);
                self.tuned += 1;
                return Some(member);
            }
        };
        if self.untouched.len() < MOST_UNTOUCHED
            && self.untouched.iter().all(|process| process.pid != pid)
        {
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
        for (pid, reader) in &mut self.readers {
            if let Some(member) = &mut reader.member {
                let cpu_ns = (reader.read_at_ns > then_ns)
                    .then(|| process::cpu_ns(*pid))
                    .flatten();
                member.cores = cores(cpu_ns, member.cpu_ns).unwrap_or(1.0);
                member.cpu_ns = cpu_ns;
                if reader.read_at_ns > then_ns && member.look_at_limits(*pid, &mut self.warnings) {
                    member.post(&self.board, &self.terms, self.mode);
                }
            }
        }
    }

    fn members(&mut self) -> impl Iterator<Item = &mut Member> {
        self.readers
            .values_mut()
            .filter_map(|reader| reader.member.as_mut())
    }

    fn post_all(&mut self) {
        let default = self
            .terms
            .rule(self.terms.config.start)
            .filter(|_| self.mode != Mode::Off);
        self.board.set_default(default.as_ref());
        for member in self
            .readers
            .values_mut()
            .filter_map(|reader| reader.member.as_mut())
        {
            member.post(&self.board, &self.terms, self.mode);
        }
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn set_mode(&mut self, wanted: Mode) -> Mode {
        let mode = self.mode.then(wanted);
        self.mode = mode;
        self.members()
            .for_each(|member| member.tuner.freeze(mode != Mode::Tuning));
        self.post_all();
        mode
    }

    pub fn retune(&mut self, terms: Terms) {
        self.terms = terms;
        for (pid, reader) in &mut self.readers {
            if let Some(member) = &mut reader.member {
                member.tuner = new_tuner(&self.terms, self.mode, *pid);
                (member.trials, member.change_count) = (0, 0);
            }
        }
        self.post_all();
    }

    pub fn pin(&mut self, key: Key, value: &str) -> Result<()> {
        terms::check(key, self.terms.allowed)?;
        let config = &mut self.terms.config;
        config.start.set(key, value)?;
        self.latest.set(key, value)?;
        config.movable = config.movable.without(key);
        self.members()
            .try_for_each(|member| member.tuner.pin(key, value))?;
        self.post_all();
        Ok(())
    }

    pub fn release(&mut self, key: Key) -> Result<()> {
        terms::check(key, self.terms.allowed)?;
        let mut terms = self.terms.clone();
        terms.config.movable = terms.config.movable.iter().chain([key]).collect();
        if terms.config.explore {
            terms.config.start.set(key, &STOCK.get(key))?;
        }
        self.retune(terms);
        Ok(())
    }

    /// The members, starting with the one that read last. The probes take some seconds to drop
    /// a process that has ended, and it must not be shown meanwhile.
    fn running(&self) -> impl Iterator<Item = (u32, &Member)> {
        let mut readers: Vec<_> = self.readers.iter().collect();
        readers.sort_by_key(|(_, reader)| Reverse(reader.read_at_ns));
        readers
            .into_iter()
            .filter_map(|(pid, reader)| Some((*pid, reader.member.as_ref()?)))
            .filter(|(pid, _)| is_running(*pid))
    }

    pub fn member_count(&self) -> usize {
        self.running().count()
    }

    pub fn subjects(&self) -> Vec<(u32, Subject)> {
        let mut members: Vec<_> = self.running().take(MOST_SUBJECTS).collect();
        members.sort_by_key(|(pid, ..)| *pid);
        let subject = |(pid, member): (u32, &Member)| {
            let mut subject = self.subject(format!("{} {pid}", member.name), member.posted);
            let tuner = subject.tuner.insert(member.tuner.status());
            if self.mode == Mode::Off {
                tuner.incumbent = STOCK;
            }
            (pid, subject)
        };
        members.into_iter().map(subject).collect()
    }

    pub fn subject(&self, name: String, policy: Policy) -> Subject {
        let mut subject = Subject::new(name, Direction::Read, policy);
        subject.policy_name.clone_from(&self.terms.name);
        if self.mode == Mode::Off {
            (subject.policy_name, subject.policy) = ("off".into(), STOCK);
        }
        subject
    }

    pub fn summary(&self) -> Summary {
        Summary {
            policy: self
                .terms
                .rule(self.latest)
                .filter(|_| self.mode != Mode::Off),
            tuner: self.history.clone(),
            tuned: self.tuned,
            untouched: self.untouched.clone(),
        }
    }
}

fn new_tuner(terms: &Terms, mode: Mode, pid: u32) -> Tuner {
    let mut config = terms.config.clone();
    config.seed = fastrand::u64(..);
    let mut tuner = Tuner::new(config, (terms.memory)(pid));
    tuner.freeze(mode != Mode::Tuning);
    tuner
}

impl Member {
    fn post(&mut self, board: &Board, terms: &Terms, mode: Mode) {
        self.posted = self.tuner.policy();
        board.set(
            self.key,
            terms
                .rule(self.posted)
                .filter(|_| mode != Mode::Off)
                .as_ref(),
            self.near_limit.is_some(),
        );
    }

    /// Tells whether it has come near a limit on tasks, or left one. Each limit gets one warning.
    fn look_at_limits(&mut self, pid: u32, warnings: &mut Vec<String>) -> bool {
        let before = std::mem::replace(&mut self.near_limit, tasks::near_limit(pid));
        if let Some(limit) = self.near_limit
            && !warnings.iter().any(|warning| warning.contains(limit))
        {
            warnings.push(format!(
                "process {pid} is near {limit}; until that is raised, no read is handed over but those that it hands over itself"
            ));
        }
        before != self.near_limit
    }
}

impl History {
    fn take_in(&mut self, pid: u32, now_ns: u64, member: &mut Member, status: TunerStatus) {
        let fresh =
            status.change_count - std::mem::replace(&mut member.change_count, status.change_count);
        self.trials += status
            .trials
            .saturating_sub(std::mem::replace(&mut member.trials, status.trials));
        self.change_count += fresh;
        let known = status.changes.len().saturating_sub(fresh as usize);
        for mut change in status.changes.into_iter().skip(known) {
            change.at_ns = now_ns;
            self.changes.push_back(ProcessChange { pid, change });
        }
        self.changes
            .drain(..self.changes.len().saturating_sub(MOST_CHANGES));
    }
}
