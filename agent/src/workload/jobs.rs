//! Starts jobs, hands them tasks, and halts them when the time is up or one of them fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::os::thread::spawn_scoped;

const JOB_LOST: &str = "a job ended without a result";

/// Asks work to end early.
#[derive(Default)]
pub struct Stop(AtomicBool);

impl Stop {
    fn set(&self, is_requested: bool) {
        self.0.store(is_requested, Ordering::SeqCst);
    }

    #[inline]
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Supervisor {
    /// Ends all the work, as a signal or the dashboard asks.
    pub stop: Stop,
    /// Ends the task in hand. A job that is halted must not fail for it, or it would hide the cause.
    pub halt: Stop,
}

/// Jobs that are ready for tasks.
pub struct Jobs<'a, Task, Done> {
    halt: &'a Stop,
    links: Vec<(Sender<Task>, Receiver<Result<Done>>)>,
}

impl Supervisor {
    pub fn request_stop(&self) {
        self.stop.set(true);
        self.halt.set(true);
    }

    /// Lifts a halt for the next task, and tells whether there is to be one.
    pub fn resume(&self) -> bool {
        self.halt.set(false);
        !self.stop.0.load(Ordering::SeqCst)
    }

    /// Runs `work` once on each of `count` threads, for `duration` at most.
    pub fn run_once<Done: Send>(
        &self,
        count: u64,
        duration: Option<Duration>,
        work: impl Fn(u64, &Stop) -> Result<Done> + Sync,
    ) -> Result<Vec<Done>> {
        let perform = |number: &mut u64, ()| work(*number, &self.halt);
        self.run(count, Ok, perform, |jobs| {
            jobs.round((), duration.and_then(|all| Instant::now().checked_add(all)))
        })
    }

    /// Starts `count` threads, on each of which `prepare` makes a job from its number. Once all are
    /// ready, `direct` gives them tasks, which they `perform`.
    pub fn run<Job, Task: Copy + Send, Done: Send, T>(
        &self,
        count: u64,
        prepare: impl Fn(u64) -> Result<Job> + Sync,
        perform: impl Fn(&mut Job, Task) -> Result<Done> + Sync,
        direct: impl FnOnce(&Jobs<Task, Done>) -> Result<T>,
    ) -> Result<T> {
        let (prepare, perform, halt) = (&prepare, &perform, &self.halt);
        thread::scope(|scope| {
            let (mut links, mut greetings) = (Vec::new(), Vec::new());
            for number in 0..count {
                let (tasks, inbox) = mpsc::channel();
                let (outbox, results) = mpsc::channel();
                let (greet, greeting) = mpsc::channel();
                // A send fails only once the supervisor has left, and then so does the job.
                let serve = move || match prepare(number) {
                    Err(error) => drop(greet.send(Err(error))),
                    Ok(mut job) => {
                        let _ = greet.send(Ok(()));
                        for task in inbox {
                            let _ = outbox
                                .send(perform(&mut job, task).inspect_err(|_| halt.set(true)));
                        }
                    }
                };
                spawn_scoped(scope, &format!("job-{number}"), serve)
                    .context("cannot run so many --jobs")?;
                links.push((tasks, results));
                greetings.push(greeting);
            }
            for greeting in greetings {
                greeting.recv().context(JOB_LOST)??;
            }
            direct(&Jobs { halt, links }).inspect_err(|_| halt.set(true))
        })
    }
}

impl<Task: Copy, Done> Jobs<'_, Task, Done> {
    /// Gives every job the task, and returns their results in the order of their numbers.
    pub fn round(&self, task: Task, deadline: Option<Instant>) -> Result<Vec<Done>> {
        for (tasks, _) in &self.links {
            tasks.send(task).ok().context(JOB_LOST)?;
        }
        let collect = |(_, results): &(_, Receiver<Result<Done>>)| {
            if let Some(deadline) = deadline {
                match results.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Err(RecvTimeoutError::Timeout) => self.halt.set(true),
                    result => return result.context(JOB_LOST)?,
                }
            }
            results.recv().context(JOB_LOST)?
        };
        self.links.iter().map(collect).collect()
    }
}
