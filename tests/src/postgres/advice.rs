//! Runs `advise postgres`, and follows what it prints as an administrator would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Cluster, bin, evict, output};
use crate::product::ringtune;

/// A scan of the table that [`fill`] makes, which reads about one block in a thousand rows for each `k`.
pub fn bitmap_scan(keys: u32) -> String {
    format!("SELECT sum(i) FROM t WHERE k < {keys};")
}

/// A plain index scan of as many scattered rows.
pub fn index_scan(rows: u32) -> String {
    format!("SELECT sum(i) FROM (SELECT i FROM t ORDER BY k LIMIT {rows}) first;")
}

/// Makes the table `t` of [`Cluster::fill`] in a new tablespace under `parent`, and gives its folder.
pub fn fill(cluster: &Cluster, parent: &Path, name: &str, rows: u32) -> Result<PathBuf> {
    let tablespace = cluster.add_tablespace(name, parent)?;
    cluster.sql(&format!(
        "ALTER DATABASE postgres SET default_tablespace = {name}"
    ))?;
    cluster.fill("t", rows)?;
    cluster.sql("CHECKPOINT")?;
    evict(&tablespace)?;
    Ok(tablespace)
}

/// `advise postgres` on these queries, aimed at the cluster.
pub fn command(cluster: &Cluster, queries: &str, pairs: usize) -> Result<Command> {
    let file = cluster.folder().join("queries.sql");
    fs::write(&file, queries)?;
    let mut command = ringtune([
        "advise",
        "postgres",
        "--pairs",
        &pairs.to_string(),
        "--queries",
    ]);
    cluster.aim(&mut command).arg(file).env("PATH", bin());
    Ok(command)
}

/// The statements with which a text report ends.
#[derive(Debug)]
pub struct Statements {
    /// All that applies the advice, with or without a restart.
    pub apply: String,
    /// What undoes that.
    pub undo: String,
}

impl Statements {
    /// Both are empty if nothing was advised.
    pub fn of(printed: &str) -> Self {
        let (advice, undo) =
            printed.split_at(printed.find("\n-- To undo").unwrap_or(printed.len()));
        Self {
            apply: advice[advice.find("\n-- ").unwrap_or(advice.len())..].into(),
            undo: undo.into(),
        }
    }
}

/// Gives statements to psql one by one, as `role`.
pub fn paste(cluster: &Cluster, role: &str, statements: &str) -> Result<()> {
    let file = cluster.folder().join("pasted.sql");
    fs::write(&file, statements)?;
    output(
        cluster
            .psql()
            .args(["--username", role, "--file"])
            .arg(file),
    )
    .map(drop)
}
