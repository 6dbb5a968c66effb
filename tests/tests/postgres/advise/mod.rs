//! `advise postgres`, against a real server.

mod failures;
mod remedies;
mod secrets;
mod statements;
mod verdicts;
mod workers;
mod writes;

use std::fs;
use std::process::Command;

use ringtune_tests::postgres::{Cluster, advice};
use ringtune_tests::product::require_root;
use serde_json::Value;

use crate::rig::cluster;

const SCAN: &str = "SELECT count(*) FROM t WHERE i + k > 0;";

fn started() -> Cluster {
    require_root();
    let cluster = cluster();
    cluster.start().unwrap();
    cluster
}

fn advise(cluster: &Cluster, queries: &str) -> Command {
    advice::command(cluster, queries, 6).unwrap()
}

fn configuration(cluster: &Cluster) -> [String; 2] {
    ["postgresql.conf", "postgresql.auto.conf"]
        .map(|name| fs::read_to_string(cluster.data().join(name)).unwrap())
}

/// The report and the messages of a run that fails.
fn failure(command: &mut Command) -> (Value, String) {
    let output = command.arg("--json").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(1), "{said}");
    (serde_json::from_slice(&output.stdout).expect(&said), said)
}
