//! What binds a query on a slow disk, and what is said to help.

use std::process::Command;
use std::thread;
use std::time::Duration;

use ringtune_tests::postgres::advice::{self, Statements, bitmap_scan, index_scan, paste};
use ringtune_tests::postgres::extension::{self, VERSIONS};
use ringtune_tests::postgres::{Cluster, bin_of, output};
use ringtune_tests::seccomp;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use serde_json::{Value, json};

use super::configuration;
use crate::rig::eventually;

fn disk() -> SlowDisk {
    let disk = SlowDisk::builder().size(256 << 20);
    disk.filesystem(Filesystem::Ext4).start().unwrap()
}

fn cluster(major: u32) -> Cluster {
    let cluster = Cluster::with_default_io(&bin_of(major)).unwrap();
    let plans = "enable_seqscan = off\nenable_sort = off\nmax_parallel_workers_per_gather = 0";
    cluster.configure(plans).unwrap();
    cluster
}

/// Starts the server with its table on the disk, and then slows that.
fn start(cluster: &Cluster, disk: &SlowDisk, name: &str, delay_ms: u64) {
    disk.set_delay(Duration::ZERO).unwrap();
    cluster.start().unwrap();
    advice::fill(cluster, disk.dir(), name, 30_000).unwrap();
    disk.set_delay(Duration::from_millis(delay_ms)).unwrap();
}

/// With 9 pairs, one that a busy host spoils does not spoil the interval.
fn cold(cluster: &Cluster, queries: &str) -> Command {
    let mut command = advice::command(cluster, queries, 9).unwrap();
    command.args(["--evict", "--no-probes", "--json=report.json"]);
    command
}

fn reports(cluster: &Cluster, command: &mut Command) -> (Value, String) {
    let printed = output(command).unwrap();
    let saved = std::fs::read(cluster.folder().join("report.json")).unwrap();
    (serde_json::from_slice(&saved).unwrap(), printed)
}

fn restart(cluster: &Cluster) {
    cluster.stop().unwrap();
    cluster.start().unwrap();
}

#[test]
fn a_default_server_gets_its_answer_from_one_cold_run_and_still_starts_under_seccomp() {
    let disk = disk();
    let cluster = cluster(18);
    let confined = || {
        seccomp::deny(libc::SYS_io_uring_setup);
        start(&cluster, &disk, "slow", 1);
        cluster.sql("DROP EXTENSION pg_buffercache").unwrap();

        restart(&cluster);
        let (report, printed) = reports(&cluster, &mut cold(&cluster, &index_scan(200)));
        assert_eq!(
            report["queries"][0]["binds"]["limit"], "one_block_at_a_time",
            "{printed}"
        );
        assert_eq!(
            report["remedies"][0]["changes"],
            json!({"ringtune.enabled": "on"})
        );
        assert!(
            printed.contains("scripts/extension") && !printed.contains("io_uring"),
            "{printed}"
        );
        assert!(
            report["remedies"][1].is_null() && Statements::of(&printed).apply.is_empty(),
            "{printed}"
        );

        restart(&cluster);
        let before = configuration(&cluster);
        let (report, printed) = reports(&cluster, &mut cold(&cluster, &bitmap_scan(8)));
        assert_eq!(configuration(&cluster), before);
        let (query, workers) = (&report["queries"][0], &report["remedies"][1]);
        assert_eq!(query["binds"]["limit"], "io_workers", "{printed}");
        assert!(
            query["device_latency_ns"].as_u64() >= Some(1_000_000),
            "{printed}"
        );
        assert!(
            printed.contains(" ms\n  limit") && !printed.contains("fast"),
            "{printed}"
        );
        assert!(
            workers["takes"] == "reload" && workers["gain"].is_null(),
            "{printed}"
        );
        for said in [
            "CREATE EXTENSION pg_buffercache",
            "seccomp filter",
            "`ringtune check`",
        ] {
            assert!(printed.contains(said), "{printed}");
        }

        let statements = Statements::of(&printed);
        paste(&cluster, "postgres", &statements.apply).unwrap();
        restart(&cluster);
        let count = cluster.sql("SHOW io_workers").unwrap();
        assert!(
            workers["changes"]["io_workers"] == count && count != "3",
            "{printed}"
        );
        paste(&cluster, "postgres", &statements.undo).unwrap();
        assert_eq!(configuration(&cluster), before);

        cluster.stop().unwrap();
        cluster.configure("io_method = io_uring").unwrap();
        cluster.start().expect_err("the filter forbids io_uring");
    };
    thread::scope(|scope| scope.spawn(confined).join().unwrap());
}

#[test]
fn more_workers_are_measured_when_asked_for_and_not_advised_for_a_capped_disk() {
    let disk = disk();
    let cluster = cluster(18);
    start(&cluster, &disk, "slow", 3);
    let mut command = cold(&cluster, &bitmap_scan(4));
    let (report, printed) = reports(&cluster, command.arg("--try-io-workers"));
    assert!(
        report["recommended"]["io_workers"].as_u64() > Some(3),
        "{printed}"
    );
    let best = &report["remedies"][0];
    assert!(
        best["takes"] == "reload" && best["gain"]["low"].as_f64() > Some(1.0),
        "{printed}"
    );
    assert_eq!(cluster.sql("SHOW io_workers").unwrap(), "3");

    disk.set_cap(Some(200)).unwrap();
    cluster.sql("DROP EXTENSION pg_buffercache").unwrap();
    restart(&cluster);
    let (report, printed) = reports(&cluster, &mut cold(&cluster, &bitmap_scan(4)));
    assert_eq!(
        report["queries"][0]["binds"]["limit"], "device",
        "{printed}"
    );
    assert_eq!(report["remedies"], json!([]), "{printed}");
}

#[test]
fn on_each_version_the_extension_is_measured_and_the_statements_preload_it() {
    let disk = disk();
    for major in VERSIONS {
        let cluster = cluster(major);
        extension::install(&cluster).unwrap();
        // Before 17 nothing evicts from shared buffers, so the scan must not fit in them.
        cluster.configure("shared_buffers = 512kB").unwrap();
        start(&cluster, &disk, &format!("slow{major}"), 2);
        let (report, printed) = reports(&cluster, &mut cold(&cluster, &index_scan(100)));
        assert_eq!(report["tried"], json!([report["recommended"]]), "{printed}");
        assert_eq!(report["recommended"]["extension"], true, "{printed}");
        assert_eq!(report["remedies"][0]["takes"], "nothing", "{printed}");

        let statements = Statements::of(&printed);
        let is_loaded = || cluster.sql("SHOW ringtune.max_depth").is_ok();
        assert!(!is_loaded());
        paste(&cluster, "postgres", &statements.apply).unwrap();
        eventually("new sessions have the extension", is_loaded);
        paste(&cluster, "postgres", &statements.undo).unwrap();
        eventually("they no longer have it", || !is_loaded());
        cluster.sql("SELECT 1").unwrap();
    }
}
