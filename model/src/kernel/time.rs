//! The parts of a request's life, and of its submitting thread's time.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// One part of a file request's life. They do not overlap, and leave nothing out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Inside the submit call, which includes copying cached data.
    Submit,
    /// Handed over, and not yet started.
    Worker,
    /// Its submitter was ready to run, and had no CPU.
    Cpu,
    /// Held back by a cgroup's limit.
    Throttled,
    /// In the block layer, before the device.
    Queued,
    /// On the device, or waiting for pages that another request reads.
    Device,
    /// Being run by a worker, or behind another request of its chain.
    Running,
    /// Done, and not yet read by the program.
    Reap,
}

impl Part {
    /// Every part, in the order of the probes' `enum part_kind`.
    pub const ALL: [Self; 8] = [
        Self::Submit,
        Self::Worker,
        Self::Cpu,
        Self::Throttled,
        Self::Queued,
        Self::Device,
        Self::Running,
        Self::Reap,
    ];

    /// The word for it, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Submit => "submit",
            Self::Worker => "worker",
            Self::Cpu => "cpu",
            Self::Throttled => "throttled",
            Self::Queued => "queued",
            Self::Device => "device",
            Self::Running => "running",
            Self::Reap => "reap",
        }
    }

    /// What reports call it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Submit => "inside submit",
            Self::Worker => "waiting for a worker",
            Self::Cpu => "waiting for a CPU",
            Self::Throttled => "throttled",
            Self::Queued => "queued before the device",
            Self::Device => "on the device",
            Self::Running => "in a worker or a chain",
            Self::Reap => "waiting to be reaped",
        }
    }
}

/// Nanoseconds in each [`Part`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parts {
    submit: u64,
    worker: u64,
    cpu: u64,
    throttled: u64,
    queued: u64,
    device: u64,
    running: u64,
    reap: u64,
}

impl Parts {
    /// From the nanoseconds of each part.
    pub fn new(ns: impl Fn(Part) -> u64) -> Self {
        let [
            submit,
            worker,
            cpu,
            throttled,
            queued,
            device,
            running,
            reap,
        ] = Part::ALL.map(ns);
        Self {
            submit,
            worker,
            cpu,
            throttled,
            queued,
            device,
            running,
            reap,
        }
    }

    /// The nanoseconds of one part.
    pub fn get(&self, part: Part) -> u64 {
        match part {
            Part::Submit => self.submit,
            Part::Worker => self.worker,
            Part::Cpu => self.cpu,
            Part::Throttled => self.throttled,
            Part::Queued => self.queued,
            Part::Device => self.device,
            Part::Running => self.running,
            Part::Reap => self.reap,
        }
    }

    /// All of them together.
    pub fn total(&self) -> u64 {
        Part::ALL
            .into_iter()
            .fold(0, |total, part| total.saturating_add(self.get(part)))
    }

    /// Whether nothing was measured.
    pub fn is_empty(&self) -> bool {
        self.total() == 0
    }

    /// One part's share of the whole, from 0 to 1.
    pub fn share(&self, part: Part) -> f64 {
        self.get(part) as f64 / self.total().max(1) as f64
    }

    /// The largest part, unless nothing was measured.
    pub fn largest(&self) -> Option<Part> {
        let largest = Part::ALL.into_iter().max_by_key(|part| self.get(*part));
        largest.filter(|_| !self.is_empty())
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        Self::new(|part| self.get(part).saturating_sub(earlier.get(part)))
    }
}

impl AddAssign for Parts {
    fn add_assign(&mut self, other: Self) {
        *self = Self::new(|part| self.get(part).saturating_add(other.get(part)));
    }
}

/// What submitting threads did between their timed requests. A thread counts once for each of its
/// rings, so only the shares mean anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Threads {
    /// The time that is covered.
    pub span_ns: u64,
    /// The part of it on a CPU.
    pub running_ns: u64,
    /// The part of it ready to run, with no CPU.
    pub runnable_ns: u64,
}

impl Threads {
    /// The share of the time on a CPU, from 0 to 1.
    pub fn running(&self) -> f64 {
        (self.running_ns as f64 / self.span_ns.max(1) as f64).min(1.0)
    }

    /// The share of the time waiting for one.
    pub fn runnable(&self) -> f64 {
        (self.runnable_ns as f64 / self.span_ns.max(1) as f64).min(1.0)
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        Self {
            span_ns: self.span_ns.saturating_sub(earlier.span_ns),
            running_ns: self.running_ns.saturating_sub(earlier.running_ns),
            runnable_ns: self.runnable_ns.saturating_sub(earlier.runnable_ns),
        }
    }
}

impl AddAssign for Threads {
    fn add_assign(&mut self, other: Self) {
        self.span_ns = self.span_ns.saturating_add(other.span_ns);
        self.running_ns = self.running_ns.saturating_add(other.running_ns);
        self.runnable_ns = self.runnable_ns.saturating_add(other.runnable_ns);
    }
}
