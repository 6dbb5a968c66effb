//! What `advise` may vary, and what it takes to change each.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Takes {
    /// A session can have it by `SET` or `LOAD`.
    Nothing,
    Reload,
    Restart,
}

impl fmt::Display for Takes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nothing => "nothing",
            Self::Reload => "a reload",
            Self::Restart => "a restart",
        })
    }
}

/// One difference from the present settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Extension,
    Workers(u32),
    Concurrency(u32),
    Combine(u32),
    /// It is never measured, since that would restart the server.
    SyncMethod,
}

impl Change {
    pub fn takes(self) -> Takes {
        match self {
            Self::Workers(_) => Takes::Reload,
            Self::SyncMethod => Takes::Restart,
            _ => Takes::Nothing,
        }
    }

    /// The setting's name and value.
    pub fn setting(self) -> (&'static str, String) {
        match self {
            Self::Extension => ("ringtune.enabled", "on".into()),
            Self::Workers(count) => ("io_workers", count.to_string()),
            Self::Concurrency(depth) => ("effective_io_concurrency", depth.to_string()),
            Self::Combine(blocks) => ("io_combine_limit", blocks.to_string()),
            Self::SyncMethod => ("io_method", "sync".into()),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.setting()) {
            (Self::Extension, _) => f.write_str("the ringtune extension"),
            (_, (name, value)) => write!(f, "{name} = {value}"),
        }
    }
}

/// The most that any of `changes` takes.
pub fn takes(changes: &[Change]) -> Takes {
    let each = changes.iter().map(|change| change.takes());
    each.max().unwrap_or(Takes::Nothing)
}

pub fn listed(changes: &[Change]) -> String {
    Vec::from_iter(changes.iter().map(Change::to_string)).join(", ")
}

/// The settings under which a query can be measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Settings {
    pub effective_io_concurrency: u32,
    /// In blocks. It came in 17.
    pub io_combine_limit: Option<u32>,
    /// Only under `io_method = worker`, which came in 18.
    pub io_workers: Option<u32>,
    /// Whether ringtune's extension is loaded and enabled.
    pub extension: bool,
}

impl Settings {
    pub fn with(mut self, change: Change) -> Self {
        match change {
            Change::Extension => self.extension = true,
            Change::Workers(count) => self.io_workers = Some(count),
            Change::Concurrency(depth) => self.effective_io_concurrency = depth,
            Change::Combine(blocks) => self.io_combine_limit = Some(blocks),
            Change::SyncMethod => self.io_workers = None,
        }
        self
    }

    pub fn changes_from(self, present: Self) -> Vec<Change> {
        let mut changes = self.all();
        changes.retain(|change| present.with(*change) != present);
        changes
    }

    fn all(self) -> Vec<Change> {
        let all = [
            self.extension.then_some(Change::Extension),
            self.io_workers.map(Change::Workers),
            Some(Change::Concurrency(self.effective_io_concurrency)),
            self.io_combine_limit.map(Change::Combine),
        ];
        all.into_iter().flatten().collect()
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&listed(&self.all()))
    }
}
