//! One connection, for statements that must run in the same backend.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};

use super::Cluster;

/// A psql that waits for statements.
pub struct Session {
    psql: Child,
    rows: BufReader<ChildStdout>,
}

impl Session {
    /// Connects to the cluster.
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let mut psql = cluster
            .psql()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let rows = BufReader::new(psql.stdout.take().context("psql's output")?);
        Ok(Self { psql, rows })
    }

    /// Runs statements and gives their rows.
    pub fn run(&mut self, statements: &str) -> Result<String> {
        let input = self.psql.stdin.as_mut().context("psql's input")?;
        input.write_all(format!("{statements};\n\\echo done\n").as_bytes())?;
        let mut rows = String::new();
        while !rows.ends_with("done\n") {
            ensure!(self.rows.read_line(&mut rows)? > 0, "failed: {statements}");
        }
        Ok(rows.trim_end_matches("done\n").trim().to_owned())
    }
}

impl Drop for Session {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        let _ = self.psql.wait();
    }
}
