//! Short transactions, and how long each took.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Cluster, output};

/// The milliseconds that each transaction of two clients took, in order of size.
pub fn pgbench(cluster: &Cluster, length: Duration, options: &[&str]) -> Result<Vec<f64>> {
    let mut pgbench = cluster.command("pgbench");
    pgbench
        .args([
            "--client=2",
            "--no-vacuum",
            "--log",
            "--log-prefix=latencies",
        ])
        .args(options);
    output(pgbench.arg(format!("--time={}", length.as_secs())))?;
    let mut latencies = Vec::new();
    for entry in fs::read_dir(cluster.folder())? {
        let path = entry?.path();
        if path.file_stem().is_some_and(|stem| stem == "latencies") {
            for line in fs::read_to_string(&path)?.lines() {
                latencies.push(
                    line.split(' ')
                        .nth(2)
                        .context("a latency")?
                        .parse::<f64>()?
                        / 1e3,
                );
            }
            fs::remove_file(path)?;
        }
    }
    latencies.sort_by(f64::total_cmp);
    Ok(latencies)
}
