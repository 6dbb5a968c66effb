//! The one collector: the probes' figures in, frames and findings out.

pub mod feed;
mod findings;
mod frames;
mod slow;
mod waiting;

use std::fmt;
use std::sync::{Arc, Mutex};

use ringtune_bpf::{Options, Probes, Target};
use ringtune_model::finding::Finding;
use ringtune_model::kernel::Snapshot;
use serde::Serialize;

use crate::os::thread::lock;
use crate::os::{limits, memory};
use crate::output;
pub use frames::Frames;
pub use slow::Slow;
use waiting::Waiting;

/// Loading the probes takes about this much, mostly for the kernel's BTF.
const PROBES_BYTES: usize = 48 << 20;

/// How closely the rings are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Probing {
    /// Count every request
    Full,
    /// Count up to about 20,000 requests a second, and estimate from short spells beyond that
    Light,
}

impl Probing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Light => "light",
        }
    }

    pub fn options(self) -> Options {
        let mut options = Options::default();
        options.light = self == Self::Light;
        options
    }
}

/// The probes of one command, or why it has none.
#[derive(Clone)]
pub struct Collector {
    probes: Result<Arc<Probes>, String>,
    /// Whether the target is another program, which may not use io_uring at all.
    is_foreign: bool,
    is_compact: bool,
    /// Whether a tuner chooses the target's settings, so that advice on them is of no use.
    is_tuned: bool,
    /// The looks at rings that are not in use, if they are taken.
    waiting: Option<Arc<Mutex<Waiting>>>,
}

impl Collector {
    /// Attaches the probes, if they are `wanted` and the host allows it.
    pub fn attach(wanted: bool, target: Target, options: &Options) -> Self {
        let is_foreign = !matches!(target, Target::ThisProcess);
        let probes = match wanted {
            false => Err("--no-probes was given".into()),
            true if !memory::has_room(PROBES_BYTES) => Err(limits::Memory.to_string()),
            true => Probes::attach_with(target, options)
                .map(Arc::new)
                .map_err(limits::explain),
        };
        Self {
            probes,
            is_foreign,
            is_compact: options.compact,
            is_tuned: false,
            waiting: None,
        }
    }

    /// A collector that has no probes, for this reason.
    pub fn without_probes(why: &str) -> Self {
        Self {
            probes: Err(why.into()),
            is_foreign: false,
            is_compact: false,
            is_tuned: false,
            waiting: None,
        }
    }

    /// With `is_tuned`, leaves out the findings that advise on settings.
    pub fn tuned(self, is_tuned: bool) -> Self {
        Self { is_tuned, ..self }
    }

    /// Also looks in /proc, at each frame, for the target's rings that are not in use.
    pub fn with_idle_rings(self, target: Target) -> Self {
        let mut waiting = Waiting::new(target);
        waiting.look(&Snapshot::default());
        Self {
            waiting: Some(Arc::new(Mutex::new(waiting))),
            ..self
        }
    }

    pub fn probes(&self) -> Option<&Probes> {
        self.probes.as_deref().ok()
    }

    /// Why there are no probes.
    pub fn unprobed(&self) -> Option<String> {
        self.probes.as_ref().err().cloned()
    }

    /// The kernel's figures since the start.
    pub fn snapshot(&self) -> Result<Snapshot, String> {
        self.probes
            .as_ref()?
            .snapshot()
            .map_err(|error| error.to_string())
    }

    /// The same, with their findings, for a report.
    pub fn collected(&self) -> Collected {
        let kernel = self.snapshot();
        let (findings, limit) = kernel
            .iter()
            .map(|all| self.judge(all, Some(all)))
            .next()
            .unzip();
        Collected {
            findings: findings.unwrap_or_default(),
            limit,
            unprobed: kernel.as_ref().err().cloned(),
            kernel: kernel.ok(),
        }
    }

    /// Brings `last` up to date, and gives the interval.
    fn advance(&self, last: &mut Snapshot) -> Result<Snapshot, String> {
        if self.is_compact {
            return self
                .probes
                .as_ref()?
                .advance(last)
                .map_err(|error| error.to_string());
        }
        let earlier = std::mem::replace(last, self.snapshot()?);
        Ok(last.since_dropping(earlier))
    }

    fn look_at_idle_rings(&self, interval: &Snapshot) {
        self.waiting
            .iter()
            .for_each(|waiting| lock(waiting).look(interval));
    }

    /// What holds in `interval`, and in `all` that has been seen of the target, and what limits it.
    fn judge(&self, interval: &Snapshot, all: Option<&Snapshot>) -> (Vec<Finding>, String) {
        let mut found = findings::findings(interval);
        found.retain(|finding| !(self.is_tuned && findings::is_about_settings(finding)));
        let (more, limit) = match (all.filter(|_| self.is_foreign), &self.waiting) {
            (Some(all), Some(waiting)) => lock(waiting).conclude(all),
            (all, _) => (all.and_then(waiting::no_io_uring), None),
        };
        found.extend(more);
        (found, limit.unwrap_or_else(|| findings::limit(interval)))
    }
}

/// The kernel's part of a report.
#[derive(Serialize)]
pub struct Collected {
    pub kernel: Option<Snapshot>,
    /// Why `kernel` is absent.
    pub unprobed: Option<String>,
    /// One sentence on what limits the target.
    pub limit: Option<String>,
    pub findings: Vec<Finding>,
}

impl fmt::Display for Collected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kernel) = &self.kernel {
            writeln!(f, "{}", output::kernel::summary(kernel).trim_end())?;
        }
        if let Some(why) = &self.unprobed {
            writeln!(f, "kernel    unprobed: {why}")?;
        }
        for finding in &self.findings {
            writeln!(
                f,
                "finding   {}\n          {}",
                finding.evidence, finding.advice
            )?;
        }
        Ok(())
    }
}
