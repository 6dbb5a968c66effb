//! What `ringtune status` shows.

use std::fmt;
use std::net::SocketAddr;

use ringtune_model::{Activity, Direction, Policy, Regime, text, units};
use serde::{Deserialize, Serialize, Serializer};

use crate::output::envelope;
use crate::tuning::{Mode, Program, Tuned};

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
    pub tuned: Vec<Row>,
    /// The rest of those that answered, when several did.
    #[serde(serialize_with = "as_reports")]
    pub others: Vec<Self>,
}

fn as_reports<S: Serializer>(others: &[Status], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(others.iter().map(envelope))
}

impl Status {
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
    /// How many processes are steered. Only those that read last have rows.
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
    pub policy: Policy,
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
            policy: *subject.held_policy(),
            activity: tuner.map(|tuner| tuner.activity),
            regime: tuner.and_then(|tuner| tuner.regime),
            trials: tuner.map_or(0, |tuner| tuner.trials),
            changes: subject.change_count(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, words: &str| writeln!(f, "{label:<10}{}", text::safe(words));
        line(
            self.role.name(),
            &format!(
                "{}, pid {}, up {}",
                self.version,
                self.pid,
                uptime(self.uptime_ns)
            ),
        )?;
        line("mode", self.mode.meaning())?;
        if let Some(why) = &self.unprobed {
            line("probes", &format!("none: {why}"))?;
        }
        if let Some(host) = &self.host {
            if let Some((processes, rings)) = host.processes.zip(host.rings) {
                line(
                    "probes",
                    &format!(
                        "attached; processes: {processes}, rings: {rings}, steered: {}",
                        host.steered
                    ),
                )?;
            }
            line(
                "metrics",
                &host
                    .metrics
                    .map_or("off".into(), |address| format!("http://{address}/metrics")),
            )?;
            line("recording", host.recording.as_deref().unwrap_or("off"))?;
            for (part, trouble) in &host.troubles {
                line("trouble", &format!("{part}: {trouble}"))?;
            }
        }
        if self.tuned.is_empty() {
            line(
                "tuned",
                if rustix::process::geteuid().is_root() {
                    "nothing"
                } else {
                    "nothing of yours"
                },
            )?;
        }
        for row in &self.tuned {
            let Program { kind, uid, name } = &row.program;
            let mut facts = vec![format!("{} {}s", kind.name(), row.direction)];
            facts.extend(row.activity.map(|activity| activity.to_string()));
            facts.extend(row.regime.map(|regime| regime.to_string()));
            facts.push(format!("trials: {}, changes: {}", row.trials, row.changes));
            line(
                "tuned",
                &format!("{name} (pid {}, user {uid}): {}", row.pid, facts.join(", ")),
            )?;
            line("", &row.policy.to_string())?;
        }
        self.others
            .iter()
            .try_for_each(|other| write!(f, "\n{other}"))
    }
}

fn uptime(nanoseconds: u64) -> String {
    match nanoseconds / 60_000_000_000 {
        0 => units::time(nanoseconds as f64),
        minutes @ ..1440 => format!("{}h {}m", minutes / 60, minutes % 60),
        minutes => format!("{}d {}h", minutes / 1440, minutes / 60 % 24),
    }
}
