//! What `ringtune status` shows.

mod lines;

use std::net::SocketAddr;

use ringtune_model::{Activity, Direction, Gain, Policy, Regime};
use serde::{Deserialize, Serialize, Serializer};

use crate::output::{Only, envelope};
use crate::steer::expected::Gone;
use crate::tuning::{Benefit, Mode, Program, Tuned};

/// Which command is tuning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Agent,
    Steer,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Steer => "steer",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub role: Role,
    pub version: String,
    pub pid: u32,
    pub uptime_ns: u64,
    pub mode: Mode,
    /// Why there are no probes.
    pub unprobed: Option<String>,
    /// Absent unless root asks the agent.
    pub host: Option<Host>,
    /// The programs that were steered, and now run without the library.
    pub gone: Vec<Gone>,
    /// The gain over all of `programs`.
    pub gain: Option<Gain>,
    pub programs: Vec<Benefit>,
    pub tuned: Vec<Row>,
    #[serde(skip)]
    pub is_filtered: bool,
    /// The rest of those that answered, when several did.
    #[serde(serialize_with = "as_reports")]
    pub others: Vec<Self>,
}

fn as_reports<S: Serializer>(others: &[Status], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(others.iter().map(envelope))
}

impl Status {
    /// Keeps what `--filter` picks.
    pub fn only(&mut self, only: &Only) {
        self.is_filtered = only.filter.is_some();
        self.keep(&|program, pid| only.keeps(pid.unwrap_or(0), program.process_name()));
    }

    /// Keeps the programs and processes that are wanted. A program as a whole has no pid.
    pub(super) fn keep(&mut self, is_wanted: &impl Fn(&Program, Option<u32>) -> bool) {
        self.gone
            .retain(|gone| is_wanted(&gone.program, Some(gone.pid)));
        self.tuned
            .retain(|row| is_wanted(&row.program, Some(row.pid)));
        let has_row = |program: &Program| self.tuned.iter().any(|row| row.program.is_like(program));
        (self.programs).retain(|each| is_wanted(&each.program, None) || has_row(&each.program));
        self.gain = Benefit::combined(&self.programs);
        self.others
            .iter_mut()
            .for_each(|other| other.keep(is_wanted));
    }

    /// The mode of each that answered, a line for each.
    pub fn modes(&self) -> String {
        if self.others.is_empty() {
            return self.mode.meaning().into();
        }
        let line = |each: &Self| {
            let (role, meaning) = (each.role.name(), each.mode.meaning());
            format!("{role} (pid {}) is {meaning}\n", each.pid)
        };
        std::iter::once(self)
            .chain(&self.others)
            .map(line)
            .collect()
    }
}

/// What only root sees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    /// Running processes that have used a ring, and their rings. Absent when unprobed.
    pub processes: Option<usize>,
    pub rings: Option<usize>,
    /// How many processes are steered. Only those that have read most lately have rows.
    pub steered: usize,
    pub metrics: Option<SocketAddr>,
    pub recording: Option<String>,
    /// How many times the configuration was reloaded and taken.
    pub reloads: u64,
    /// What is wrong now, by the part that it is wrong with.
    pub troubles: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub pid: u32,
    #[serde(flatten)]
    pub program: Program,
    pub direction: Direction,
    pub policy_name: String,
    pub policy: Policy,
    pub gain: Option<Gain>,
    pub activity: Option<Activity>,
    pub regime: Option<Regime>,
    pub trials: u64,
    pub changes: u64,
}

impl From<Tuned> for Row {
    fn from(
        Tuned {
            program,
            pid,
            subject,
            ..
        }: Tuned,
    ) -> Self {
        let tuner = subject.tuner.as_ref();
        Self {
            pid,
            program,
            direction: subject.direction,
            policy_name: subject.policy_name.clone(),
            gain: tuner.and_then(|tuner| tuner.gain),
            policy: *subject.held_policy(),
            activity: tuner.map(|tuner| tuner.activity),
            regime: tuner.and_then(|tuner| tuner.regime),
            trials: tuner.map_or(0, |tuner| tuner.trials),
            changes: subject.change_count(),
        }
    }
}
