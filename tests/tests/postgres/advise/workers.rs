//! `--try-io-workers` leaves the server as it found it, however the run ends.

use std::fs;
use std::process::{Child, Stdio};

use ringtune_tests::postgres::advice::paste;
use ringtune_tests::postgres::{Cluster, output};
use ringtune_tests::product::{json, require_root};
use rustix::process::{Pid, Signal, kill_process};

use super::{advise, configuration};
use crate::rig::{cluster, eventually};

/// A server whose `postgresql.auto.conf` has these lines too, written by hand.
fn started(lines: &str) -> Cluster {
    require_root();
    let cluster = cluster();
    cluster.configure("io_method = worker").unwrap();
    let [_, auto] = configuration(&cluster);
    fs::write(cluster.data().join("postgresql.auto.conf"), auto + lines).unwrap();
    cluster.start().unwrap();
    cluster
}

/// The files of the data folder, the configuration, and the workers that run.
fn state(cluster: &Cluster) -> (Vec<String>, [String; 2], String) {
    let entries = fs::read_dir(cluster.data()).unwrap().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().display().to_string()));
    names.sort();
    (names, configuration(cluster), workers(cluster))
}

fn workers(cluster: &Cluster) -> String {
    let count = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'io worker'";
    cluster.sql(count).unwrap()
}

/// A run that stops in its first query under 32 workers.
fn midway(cluster: &Cluster) -> Child {
    let query = "SELECT count(i), pg_sleep(CASE current_setting('io_workers') WHEN '32' THEN 600 ELSE 0 END) FROM t";
    let mut command = advise(cluster, query);
    command.args(["--try-io-workers", "--no-probes", "--timeout", "5m"]);
    let advising = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("there are 32 workers", || workers(cluster) == "32");
    advising
}

fn kill_midway(cluster: &Cluster) {
    let mut advising = midway(cluster);
    advising.kill().unwrap();
    advising.wait().unwrap();
    let holders =
        "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'ringtune advise%'";
    eventually("the server sees that it is gone", || {
        cluster.sql(holders).unwrap() == "0"
    });
}

fn next_run(cluster: &Cluster) -> String {
    json(advise(cluster, "SELECT 1").args(["--json", "--no-probes"]))["notes"].to_string()
}

#[test]
fn the_setting_and_its_file_are_restored_at_the_end_after_signals_and_after_a_kill() {
    for lines in ["", "IO_WORKERS=5 # since May\n\nwork_mem = 5MB\n"] {
        let cluster = started(lines);
        let before = state(&cluster);
        let mut whole = advise(&cluster, "SELECT count(i) FROM t");
        let report = json(whole.args(["--json", "--try-io-workers", "--no-probes"]));
        assert!(
            report["tried"].to_string().contains("\"io_workers\":32"),
            "{report}"
        );
        assert_eq!(state(&cluster), before);

        let mut advising = midway(&cluster);
        assert!(next_run(&cluster).contains("another advise is changing"));
        assert_eq!(workers(&cluster), "32");
        for signal in [Signal::INT, Signal::INT, Signal::TERM] {
            kill_process(Pid::from_child(&advising), signal).unwrap();
        }
        assert_eq!(advising.wait().unwrap().code(), Some(1));
        assert_eq!(state(&cluster), before);

        kill_midway(&cluster);
        assert!(next_run(&cluster).contains("has now been undone"));
        assert_eq!(state(&cluster), before);
        assert_eq!(next_run(&cluster), "[]");
    }
}

#[test]
fn what_an_administrator_has_changed_is_left_alone() {
    let cluster = started("");
    let (names, ..) = state(&cluster);
    kill_midway(&cluster);
    let theirs = "ALTER SYSTEM SET io_workers = 32; ALTER SYSTEM SET work_mem = '6MB'";
    paste(&cluster, "postgres", theirs).unwrap();
    next_run(&cluster);
    let (left, [_, auto], count) = state(&cluster);
    assert!(
        auto.ends_with("command.\nio_workers = '32'\nwork_mem = '6MB'\n"),
        "{auto}"
    );
    assert_eq!((left, count.as_str()), (names, "32"));

    cluster.configure("random_page_cost = 9").unwrap();
    // The server dates a file to the second.
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    let edited = fs::File::open(cluster.data().join("postgresql.conf")).unwrap();
    edited.set_modified(later).unwrap();
    let printed = output(advise(&cluster, "SELECT 1").arg("--try-io-workers")).unwrap();
    assert!(printed.contains("would also apply edits"), "{printed}");
}
