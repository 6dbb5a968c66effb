//! Carries out a plan: starts the jobs, hands them passes, and ends each phase on time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_model::{Direction, Policy};
use serde::Serialize;
use uring_engine::{Control, MethodKind};

use super::consumer::Tally;
use super::coverage::Reach;
use super::job::{Done, Job, Task};
use super::plan::Plan;
use super::verify::Verify;
use crate::os::limits;
use crate::os::thread::lock;
use crate::workload::{Jobs, Supervisor};

/// A run that goes round its phases for days reports only the latest of them.
const MAX_PHASES_KEPT: usize = 1000;
const NEVER_COLD: &str = "files on tmpfs cannot be evicted, so their reads are not cold";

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
    /// Whether a signal or the dashboard cut the plan short.
    pub stopped: bool,
}

/// One thread calls [`Self::run`], and others may watch it.
pub struct Schedule<'a> {
    pub plan: &'a Plan,
    pub control: Control,
    /// When the engines were ready, and the method that they use.
    pub ready: OnceLock<(Instant, MethodKind)>,
    notes: Mutex<Vec<String>>,
    phase: AtomicUsize,
    /// Whether an engine did I/O inline because the kernel could start no worker.
    lacked_workers: AtomicBool,
    supervisor: &'a Supervisor,
}

impl<'a> Schedule<'a> {
    pub fn new(plan: &'a Plan, control: &Control, supervisor: &'a Supervisor) -> Self {
        let (ready, notes, phase, lacked_workers) = Default::default();
        Self {
            plan,
            control: control.clone(),
            ready,
            notes,
            phase,
            lacked_workers,
            supervisor,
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
        lock(&self.notes)
    }

    fn note(&self, more: impl IntoIterator<Item = String>) {
        let mut notes = self.notes();
        for note in more {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }

    pub fn lacked_workers(&self) -> bool {
        self.lacked_workers.load(SeqCst)
    }

    pub fn run(&self) -> Result<Results> {
        limits::allow_more_files();
        let (setup, method) = (&self.plan.setup, OnceLock::new());
        let prepare = |number| {
            let job = Job::new(self.plan, number, &self.control, &self.supervisor.halt)?;
            self.note(job.notes());
            method.get_or_init(|| job.method());
            Ok(job)
        };
        let perform = |job: &mut Job, task| {
            let done = job.perform(task);
            self.note(job.notes());
            self.lacked_workers.fetch_or(job.lacked_workers(), SeqCst);
            done
        };
        self.supervisor.run(setup.jobs, prepare, perform, |jobs| {
            self.ready
                .get_or_init(|| (Instant::now(), *method.get().unwrap_or(&setup.method)));
            self.run_phases(jobs)
        })
    }

    fn run_phases(&self, jobs: &Jobs<Task, Done>) -> Result<Results> {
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
            if !self.supervisor.resume() || has_passed(end) {
                break;
            }
            self.phase.store(phase, SeqCst);
            let report = self.run_phase(jobs, phase, end, &mut results)?;
            results.seconds += report.seconds;
            results.passes += report.passes;
            if results.phases.len() == MAX_PHASES_KEPT {
                results.phases.pop_front();
            }
            results.phases.push_back(report);
        }
        results.stopped = self.supervisor.stop.is_requested();
        Ok(results)
    }

    fn run_phase(
        &self,
        jobs: &Jobs<Task, Done>,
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
            let round = join(jobs.round(task, deadline)?);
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
            if idle || passes == most || self.supervisor.halt.is_requested() || has_passed(deadline)
            {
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
}

/// Joins the jobs' results, which come in the order of their shares.
fn join(mut each: Vec<Done>) -> Done {
    let mut all = each.remove(0);
    for done in each {
        all.streaming.start = all.streaming.start.min(done.streaming.start);
        all.streaming.end = all.streaming.end.max(done.streaming.end);
        all.passes = all.passes.min(done.passes);
        all.taken.extend(done.taken);
        all.tally.append(done.tally);
    }
    all
}

fn has_passed(moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| Instant::now() >= moment)
}
