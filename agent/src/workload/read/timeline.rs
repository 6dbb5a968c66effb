//! `--timeline`: the bytes delivered so far, sampled more finely than the dashboard does.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use ringtune_model::{Direction, units};
use serde::Serialize;

use super::schedule::Schedule;

/// Over half an hour at 20 ms. A longer run is thinned out to fit.
const MAX_POINTS: usize = 100_000;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Point {
    at_ns: u64,
    bytes: u64,
}

pub fn parse_interval(value: &str) -> Result<Duration> {
    let interval = units::parse_duration(value)?;
    ensure!(interval >= Duration::from_millis(1), "give 1ms or more");
    Ok(interval)
}

/// Samples until the sender of `end` is dropped, and once more then.
pub fn record(schedule: &Schedule, mut interval: Duration, end: &Receiver<()>) -> Vec<Point> {
    let mut points = Vec::new();
    loop {
        let ended = end.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
        if points.len() == MAX_POINTS {
            points = points.into_iter().step_by(2).collect();
            interval *= 2;
        }
        if schedule.ready.get().is_some() {
            let bytes = schedule.control.counters(Direction::Read).bytes;
            points.push(Point {
                at_ns: schedule.elapsed().as_nanos() as u64,
                bytes,
            });
        }
        if ended {
            return points;
        }
    }
}
