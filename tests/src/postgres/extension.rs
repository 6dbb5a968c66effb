//! Builds the extension for a cluster, and reads its counts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Cluster, Session, output};
use crate::product;

/// The major versions that the extension supports.
pub const VERSIONS: [u32; 4] = [15, 16, 17, 18];

/// Builds the library with these options for the compiler, and puts it where the server can read it.
pub fn build(cluster: &Cluster, options: &str) -> Result<PathBuf> {
    let mut script = Command::new(product::checkout().join("scripts/extension"));
    script
        .arg(&cluster.bin)
        .arg(format!("COPT=-Werror {options}"));
    let library = cluster.folder().join("ringtune.so");
    fs::copy(output(&mut script)?, &library)?;
    // An agent that runs on this host has nothing to do with the cluster.
    let socket = cluster.folder().join("agent.sock");
    cluster.configure(&format!("ringtune.agent_socket = '{}'", socket.display()))?;
    Ok(library)
}

/// Builds the library, and has the server find it by its name. Removing the file uninstalls it.
pub fn install(cluster: &Cluster) -> Result<PathBuf> {
    let folder = cluster.folder().display();
    cluster.configure(&format!("dynamic_library_path = '{folder}:$libdir'"))?;
    build(cluster, "")
}

/// Does what `CREATE EXTENSION` would, for the library that [`build`] made.
pub fn create(cluster: &Cluster) -> Result<()> {
    let script = fs::read_to_string(product::checkout().join("postgres/ringtune--1.0.sql"))?;
    let (_guard, statements) = script.split_once('\n').context("the extension's script")?;
    let library = cluster.folder().join("ringtune.so");
    let statements = statements.replace("MODULE_PATHNAME", &library.to_string_lossy());
    cluster.sql(&statements).map(drop)
}

/// What `ringtune_counts()` gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counts {
    /// Blocks hinted.
    pub hinted: u64,
    /// Those that a scan came to.
    pub used: u64,
    /// Those that none did.
    pub wasted: u64,
    /// The mean of the hints in flight, or 0.
    pub in_flight: f64,
    /// The estimate of the waiting that was saved.
    pub saved_ms: f64,
}

impl Counts {
    /// The counts of a session so far.
    pub fn of(session: &mut Session) -> Result<Self> {
        let row = session.run(
            "SELECT json_build_array(hinted, used, wasted, coalesce(in_flight_estimate, 0), \
             saved_ms_estimate) FROM ringtune_counts()",
        )?;
        let (hinted, used, wasted, in_flight, saved_ms) = serde_json::from_str(&row)?;
        Ok(Self {
            hinted,
            used,
            wasted,
            in_flight,
            saved_ms,
        })
    }
}
