//! Whose a process is, and what it costs in processor time.

use serde::{Deserialize, Serialize};

/// What /proc shows of a process. Every name in it comes from outside: pass it through
/// `text::safe` to print it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// Its id.
    pub pid: u32,
    /// Its name.
    pub name: String,
    /// Its effective user.
    pub uid: u32,
    /// That user's name, or else the number.
    pub user: String,
    /// The cores that it has kept busy since the last look at it, if there was one.
    pub cores: Option<f64>,
    /// The first of the unbroken line of its ancestors that have its name, or else itself.
    pub server_pid: u32,
    /// The data folder of a PostgreSQL server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// The systemd service that it belongs to, without `.service`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// Its command line, which can hold secrets. It never leaves the process that read it.
    #[serde(skip)]
    pub command: Option<String>,
}
