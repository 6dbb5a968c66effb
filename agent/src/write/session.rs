//! Runs a command's work on a thread of its own, under the pilot, and shows it live.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::frame::{Command, Frame};
use ringtune_model::stream::Counters;
use ringtune_model::{Direction, units};
use uring_engine::Control;

use super::cost::Cost;
use crate::live::{Live, Source};
use crate::os::thread::spawn_scoped;
use crate::pilot::Pilot;

/// Asks work to end early.
#[derive(Default)]
pub struct Stop(AtomicBool);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The share of the work that is done, given the write counters and the time that has passed.
pub type Progress<'a> = &'a dyn Fn(&Counters, Duration) -> Option<f64>;

/// Runs `work`, which is asked to stop when a signal comes or the user leaves the dashboard.
pub fn run<T: Send>(
    live: &mut Live,
    pilot: &mut Pilot,
    title: String,
    progress: Progress,
    work: impl FnOnce(&Control, &Stop) -> Result<T> + Send,
) -> Result<(T, Cost)> {
    let (control, stop) = (pilot.control().clone(), Stop::default());
    thread::scope(|scope| {
        let costed = || {
            let before = Cost::now();
            work(&control, &stop).map(|done| (done, Cost::now().since(before)))
        };
        let worker = spawn_scoped(scope, "writer", costed)?;
        let shown = live.run(&mut View {
            title,
            pilot,
            progress,
            started: Instant::now(),
            finished: &|| worker.is_finished(),
        });
        stop.request();
        let done = join(worker);
        shown.and(done)
    })
}

/// Runs `work` on `count` threads, and halts them when the time is up, one fails or `stop` is
/// requested. A job that is halted must not fail for it, or it would hide the cause.
pub fn jobs<T: Send>(
    count: u64,
    duration: Option<Duration>,
    stop: &Stop,
    work: impl Fn(u64, &Stop) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    /// How often to look whether it is time to halt.
    const LOOK: Duration = Duration::from_millis(50);
    let (halt, (running, all_ended)) = (&Stop::default(), mpsc::channel::<()>());
    let work = &work;
    thread::scope(|scope| {
        let start = Instant::now();
        let spawn = |number| {
            let running = running.clone();
            let job = move || {
                let _running = running;
                work(number, halt).inspect_err(|_| halt.request())
            };
            spawn_scoped(scope, &format!("job-{number}"), job).inspect_err(|_| halt.request())
        };
        let jobs: Result<Vec<_>, _> = (0..count).map(spawn).collect();
        drop(running);
        let jobs = jobs.context("cannot run so many --jobs")?;
        let left = || {
            duration
                .unwrap_or(Duration::MAX)
                .saturating_sub(start.elapsed())
        };
        while !stop.is_requested()
            && !left().is_zero()
            && all_ended.recv_timeout(left().min(LOOK)) == Err(RecvTimeoutError::Timeout)
        {}
        halt.request();
        jobs.into_iter().map(join).collect()
    })
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Such as `1 GiB in 2 s, 512 MiB/s`.
pub fn throughput(bytes: u64, seconds: f64) -> String {
    let (size, time) = (units::size(bytes as f64), units::time(seconds * 1e9));
    match bytes {
        0 => format!("{size} in {time}"),
        _ => format!("{size} in {time}, {}", units::rate(bytes as f64 / seconds)),
    }
}

struct View<'a> {
    title: String,
    pilot: &'a mut Pilot,
    progress: Progress<'a>,
    started: Instant,
    finished: &'a dyn Fn() -> bool,
}

impl Source for View<'_> {
    fn frame(&mut self) -> Result<Frame> {
        let mut frame = self.pilot.frame()?;
        let written = self.pilot.control().counters(Direction::Write);
        let progress = (self.progress)(&written, self.started.elapsed());
        frame.progress = progress.map(|share| share.min(1.0));
        frame.title = self.title.clone();
        Ok(frame)
    }

    fn finished(&mut self) -> bool {
        (self.finished)()
    }

    fn command(&mut self, command: Command) -> Result<String> {
        self.pilot.command(command)
    }
}
