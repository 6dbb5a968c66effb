//! What the tuners of other programs have done, by program.
//!
//! The processes of a program share what they learn, and may each last only for a query. So a
//! process that takes up the policy which its program has for that load has changed nothing, and the
//! gain belongs to the program.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringtune_model::{Change, Direction, Gain, Policy, Regime, TunerStatus};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use uring_engine::tune::Memory;

use super::{Program, Setup};
use crate::os::thread::lock;

const MOST_CHANGES: usize = 256;
const MOST_PROGRAMS: usize = 256;
/// A program is shown for this long after its last process.
const SHOWN: Duration = Duration::from_secs(3600);

pub struct Journal {
    started: Instant,
    history: Mutex<History>,
    programs: Mutex<BTreeMap<(Program, Direction), Known>>,
}

struct Known {
    memory: Memory,
    /// The policy that was last reported for each load.
    held: BTreeMap<Option<Regime>, Policy>,
    bytes: u64,
    seen: Instant,
}

/// What the tuners have done, those of processes that have ended included.
#[derive(Clone, Default, Serialize)]
pub struct History {
    pub trials: u64,
    pub change_count: u64,
    /// The latest, oldest first, timed from the start of tuning.
    pub changes: VecDeque<ProcessChange>,
}

#[derive(Clone, Serialize)]
pub struct ProcessChange {
    pub pid: u32,
    /// The name and direction of its subject, and its place among that one's changes, from 1.
    #[serde(skip)]
    pub(super) whose: (String, Direction, u64),
    #[serde(flatten)]
    pub change: Change,
}

/// Whether tuning has helped one program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Benefit {
    #[serde(flatten)]
    pub program: Program,
    pub direction: Direction,
    pub gain: Option<Gain>,
    /// What its tuners have seen it move, by which gains are weighed.
    pub bytes: u64,
    /// The waiting that the extension's hints have saved. Its gain is not measured, since that would
    /// slow a query.
    pub saved_ns_estimate: Option<u64>,
}

impl Benefit {
    /// The gain over all of them.
    pub fn combined(all: &[Self]) -> Option<Gain> {
        Gain::combine(all.iter().map(|each| (each.gain, each.bytes as f64)))
    }
}

impl Journal {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            history: Mutex::default(),
            programs: Mutex::default(),
        })
    }

    fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    pub fn history(&self) -> History {
        lock(&self.history).clone()
    }

    /// The gain of each program that has had a process lately.
    pub(super) fn benefits(&self) -> Vec<Benefit> {
        let mut programs = lock(&self.programs);
        programs.retain(|_, known| known.seen.elapsed() < SHOWN);
        let benefit = |((program, direction), known): (&(Program, _), &Known)| Benefit {
            program: program.clone(),
            direction: *direction,
            gain: known.memory.gain(host_ns()).map(|mut gain| {
                gain.at_ns = self.now_ns().saturating_sub(gain.age_ns);
                gain
            }),
            bytes: known.bytes,
            saved_ns_estimate: None,
        };
        programs.iter().map(benefit).collect()
    }
}

/// The clock that a program's tuners share, by which its gain has an age.
pub fn host_ns() -> u64 {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic));
    now.unwrap_or_default().as_nanos() as u64
}

/// Writes what the tuners of one process and direction do into a journal.
pub struct Reporter {
    journal: Arc<Journal>,
    key: (Program, Direction),
    pid: u32,
    start: Policy,
    memory: Memory,
    /// The present tuner's trials and changes, as far as they have been taken in.
    counted: (u64, u64),
    reported: u64,
}

impl Reporter {
    pub fn new(journal: &Arc<Journal>, program: Program, direction: Direction, pid: u32) -> Self {
        Self {
            journal: Arc::clone(journal),
            key: (program, direction),
            pid,
            start: Policy::default(),
            memory: Memory::default(),
            counted: (0, 0),
            reported: 0,
        }
    }

    pub fn program(&self) -> &Program {
        &self.key.0
    }

    pub fn direction(&self) -> Direction {
        self.key.1
    }

    /// What frames call the process.
    pub fn name(&self) -> String {
        format!("{} {}", self.program().name, self.pid)
    }

    /// From now on it reports on a new tuner, which was made from `setup`.
    pub fn follow(&mut self, setup: &Setup) {
        (self.start, self.counted) = (setup.config.start, (0, 0));
        self.memory = setup.memory.clone();
        self.with_known(|known| known.memory = setup.memory.clone());
    }

    /// Takes in what the tuner has done since the last call, in which the process moved `bytes`.
    pub fn take_in(&mut self, status: TunerStatus, bytes: u64) {
        let (trials, changes) = self.counted;
        self.counted = (status.trials, status.change_count);
        let mut fresh = status.changes;
        fresh.drain(..(fresh.len()).saturating_sub((status.change_count - changes) as usize));
        self.with_known(|known| {
            known.bytes = known.bytes.saturating_add(bytes);
            fresh.retain(|change| {
                let held = known.held.insert(status.regime, change.to);
                held.unwrap_or(self.start) != change.to
            });
        });
        let mut history = lock(&self.journal.history);
        history.trials += status.trials.saturating_sub(trials);
        for mut change in fresh {
            change.at_ns = self.journal.now_ns();
            self.reported += 1;
            history.change_count += 1;
            if history.changes.len() == MOST_CHANGES {
                history.changes.pop_front();
            }
            history.changes.push_back(ProcessChange {
                pid: self.pid,
                whose: (self.name(), self.direction(), self.reported),
                change,
            });
        }
    }

    fn with_known(&self, act: impl FnOnce(&mut Known)) {
        let (mut programs, seen) = (lock(&self.journal.programs), Instant::now());
        if !programs.contains_key(&self.key) {
            if programs.len() >= MOST_PROGRAMS {
                let stalest = programs.values().map(|known| known.seen).min();
                programs.retain(|_, known| Some(known.seen) != stalest);
            }
            let (memory, held) = (self.memory.clone(), BTreeMap::new());
            programs.insert(
                self.key.clone(),
                Known {
                    memory,
                    held,
                    bytes: 0,
                    seen,
                },
            );
        }
        if let Some(known) = programs.get_mut(&self.key) {
            known.seen = seen;
            act(known);
        }
    }
}

#[cfg(test)]
mod tests {
    use ringtune_model::Source;
    use uring_engine::tune::Config;

    use super::*;
    use crate::tuning::Kind;

    /// A process of `name` whose tuner has gone from inline to `policy`, under a load from `source`.
    fn process(journal: &Arc<Journal>, name: &str, source: Source, policy: Policy) {
        let (kind, name) = (Kind::Steered, name.into());
        let mut reporter =
            Reporter::new(journal, Program { kind, uid: 1, name }, Direction::Read, 7);
        reporter.follow(&Setup::new("auto", Config::default(), Memory::default()));
        let mut status = TunerStatus::new(policy);
        (status.regime, status.change_count) = (Some(Regime::new(source, 1)), 1);
        status.changes = vec![Change::new(0, Policy::INLINE, policy, "")];
        reporter.take_in(status.clone(), 1);
        reporter.take_in(status, 1);
    }

    #[test]
    fn a_policy_is_news_once_for_each_program_and_load() {
        let journal = Journal::new();
        for _ in 0..3 {
            process(&journal, "db", Source::Cached, Policy::ASYNC);
            process(&journal, "db", Source::Cold, Policy::PG19);
            process(&journal, "other", Source::Cold, Policy::PG19);
        }
        assert_eq!(journal.history().change_count, 3);
        process(&journal, "db", Source::Cold, Policy::ASYNC);
        process(&journal, "db", Source::Cold, Policy::PG19);
        assert_eq!(journal.history().changes.len(), 5);
    }
}
