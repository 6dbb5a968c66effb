//! Carries out a plan: starts the jobs, hands them passes, and ends each phase on time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::{Direction, Policy};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde::Serialize;
use uring_engine::{Control, MethodKind};

use super::consumer::Tally;
use super::coverage::Reach;
use super::job::{Done, Job, Task};
use super::plan::Plan;
use super::verify::Verify;
use crate::os;

/// A run that goes round its phases for days reports only the latest of them.
const MAX_PHASES_KEPT: usize = 1000;
const NEVER_COLD: &str = "files on tmpfs cannot be evicted, so their reads are not cold";
const JOB_LOST: &str = "a job ended without a result";

#[derive(Clone, Debug, Serialize)]
pub struct PhaseReport {
    pub name: String,
    pub start_ns: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub passes: u64,
    pub ios: u64,
    /// The blocks in those I/Os, which include any that were read ahead and never delivered.
    pub io_blocks: u64,
    /// The mean time from submitting a read to reaping it, if the stream's sample caught one.
    pub latency_ns: Option<f64>,
    /// As it stood when the phase ended.
    pub policy: Policy,
}

#[derive(Debug, Default)]
pub struct Results {
    pub tally: Tally,
    /// Time spent streaming, which leaves out start-up and eviction.
    pub seconds: f64,
    pub passes: u64,
    pub phases: VecDeque<PhaseReport>,
    /// For each phase that started, how far its first turn came.
    pub reaches: Vec<Reach>,
    /// Whether [`Conductor::stop`] cut the plan short.
    pub stopped: bool,
}

/// One thread calls [`Self::conduct`], and others may watch it or stop it.
pub struct Conductor<'a> {
    pub plan: &'a Plan,
    pub control: Control,
    /// When the engines were ready, and the method that they use.
    pub ready: OnceLock<(Instant, MethodKind)>,
    notes: Mutex<Vec<String>>,
    phase: AtomicUsize,
    /// Tells the jobs to end the task in hand.
    halt: AtomicBool,
    stop: AtomicBool,
}

/// The conductor's ends of the channels to one job.
struct Link {
    tasks: Sender<Task>,
    results: Receiver<Result<Done>>,
}

impl<'a> Conductor<'a> {
    pub fn new(plan: &'a Plan, control: &Control) -> Self {
        let (ready, notes, phase, halt, stop) = Default::default();
        Self {
            plan,
            control: control.clone(),
            ready,
            notes,
            phase,
            halt,
            stop,
        }
    }

    pub fn phase_name(&self) -> &str {
        &self.plan.phases[self.phase.load(SeqCst)].name
    }

    /// Time since the engines were ready.
    pub fn elapsed(&self) -> Duration {
        self.ready
            .get()
            .map_or(Duration::ZERO, |ready| ready.0.elapsed())
    }

    /// What the host has refused so far, and what was done instead. The list only grows.
    pub fn notes(&self) -> MutexGuard<'_, Vec<String>> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, more: impl IntoIterator<Item = String>) {
        let mut notes = self.notes();
        for note in more {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }

    pub fn stop(&self) {
        self.stop.store(true, SeqCst);
        self.halt.store(true, SeqCst);
    }

    pub fn conduct(&self) -> Result<Results> {
        allow_more_files();
        thread::scope(|scope| {
            let results = self
                .start_jobs(scope)
                .and_then(|links| self.run_phases(&links));
            self.halt.store(true, SeqCst);
            results
        })
    }

    fn start_jobs<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<Vec<Link>> {
        let (mut links, mut greetings) = (Vec::new(), Vec::new());
        for number in 0..self.plan.setup.jobs {
            let (tasks, inbox) = mpsc::channel();
            let (outbox, results) = mpsc::channel();
            let (greet, greeting) = mpsc::channel();
            // A send fails only once the conductor has left, and then so does the job.
            let serve = move || match Job::new(self.plan, number, &self.control, &self.halt) {
                Err(error) => drop(greet.send(Err(error))),
                Ok(mut job) => {
                    self.note(job.engine().notes());
                    let _ = greet.send(Ok(job.engine().method()));
                    for task in inbox {
                        let done = job
                            .perform(task)
                            .inspect_err(|_| self.halt.store(true, SeqCst));
                        self.note(job.engine().notes());
                        let _ = outbox.send(done);
                    }
                }
            };
            os::thread::spawn_scoped(scope, &format!("job-{number}"), serve)?;
            links.push(Link { tasks, results });
            greetings.push(greeting);
        }
        let mut method = self.plan.setup.method;
        for greeting in greetings {
            method = greeting.recv().context(JOB_LOST)??;
        }
        self.ready.get_or_init(|| (Instant::now(), method));
        Ok(links)
    }

    fn run_phases(&self, links: &[Link]) -> Result<Results> {
        let mut results = Results::default();
        let end = self
            .plan
            .repeat_for
            .map(|duration| Instant::now() + duration);
        let turns = if end.is_some() {
            usize::MAX
        } else {
            self.plan.phases.len()
        };
        for phase in (0..self.plan.phases.len()).cycle().take(turns) {
            self.halt.store(false, SeqCst);
            if self.stop.load(SeqCst) || has_passed(end) {
                break;
            }
            self.phase.store(phase, SeqCst);
            let report = self.run_phase(links, phase, end, &mut results)?;
            results.seconds += report.seconds;
            results.passes += report.passes;
            if results.phases.len() == MAX_PHASES_KEPT {
                results.phases.pop_front();
            }
            results.phases.push_back(report);
        }
        results.stopped = self.stop.load(SeqCst);
        Ok(results)
    }

    fn run_phase(
        &self,
        links: &[Link],
        index: usize,
        end: Option<Instant>,
        Results { tally, reaches, .. }: &mut Results,
    ) -> Result<PhaseReport> {
        let (setup, phase) = (&self.plan.setup, &self.plan.phases[index]);
        if phase.load.evict {
            phase.input.evict(true)?;
            self.note(phase.input.is_in_memory().then(|| NEVER_COLD.into()));
        }
        let stats = || self.control.stats(Direction::Read);
        let (start, bytes_before, stats_before) = (self.elapsed(), tally.bytes, stats());
        let own_end = phase
            .load
            .duration
            .map(|duration| Instant::now() + duration);
        let deadline = own_end.into_iter().chain(end).min();

        // Jobs wait for one another after each pass only to evict, or to keep the CRC in order.
        let in_step = phase.load.evict || (setup.jobs > 1 && setup.verify == Some(Verify::Crc32));
        let most = phase.load.most_passes();
        let task = Task {
            phase: index,
            passes: if in_step { 1 } else { most },
        };
        let (mut passes, mut seconds) = (0, 0.0);
        loop {
            let round = self.run_round(links, task, deadline)?;
            if reaches.len() == index {
                reaches.push(Reach {
                    finished: round.passes > 0,
                    taken: round.taken,
                });
            }
            let idle = round.tally.blocks + round.tally.rows + round.tally.bad_pages.count == 0;
            passes += if idle {
                round.passes.min(1)
            } else {
                round.passes
            };
            seconds += (round.streaming.end - round.streaming.start).as_secs_f64();
            tally.append(round.tally);
            if idle || passes == most || self.halt.load(SeqCst) || has_passed(deadline) {
                break;
            }
            if phase.load.evict {
                phase.input.evict(false)?;
            }
        }
        let stats = stats().since(&stats_before);
        Ok(PhaseReport {
            name: phase.name.clone(),
            start_ns: start.as_nanos() as u64,
            bytes: tally.bytes - bytes_before,
            seconds,
            passes,
            ios: stats.counters.ios,
            io_blocks: stats.counters.io_blocks,
            latency_ns: stats.latency_ns.mean(),
            policy: self.control.policy(Direction::Read),
        })
    }

    /// Gives every job the task, and joins their results in the order of their shares.
    fn run_round(&self, links: &[Link], task: Task, deadline: Option<Instant>) -> Result<Done> {
        links
            .iter()
            .try_for_each(|link| link.tasks.send(task))
            .context(JOB_LOST)?;
        let mut all = self.collect(&links[0], deadline)?;
        for link in &links[1..] {
            let Done {
                streaming,
                passes,
                taken,
                tally,
            } = self.collect(link, deadline)?;
            all.streaming.start = all.streaming.start.min(streaming.start);
            all.streaming.end = all.streaming.end.max(streaming.end);
            all.passes = all.passes.min(passes);
            all.taken.extend(taken);
            all.tally.append(tally);
        }
        Ok(all)
    }

    fn collect(&self, link: &Link, deadline: Option<Instant>) -> Result<Done> {
        if let Some(deadline) = deadline {
            match link
                .results
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Err(RecvTimeoutError::Timeout) => self.halt.store(true, SeqCst),
                result => return result.context(JOB_LOST)?,
            }
        }
        link.results.recv().context(JOB_LOST)?
    }
}

fn has_passed(moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| Instant::now() >= moment)
}

/// Every job opens every file, and a database has more files than the usual soft limit allows.
/// If the limit stays, opening a file says so.
pub fn allow_more_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}
