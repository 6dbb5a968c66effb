//! The engine's `pg18` hands over what a real PostgreSQL 18 does.

use std::fs;
use std::os::unix::fs::chown;
use std::time::Duration;

use ringtune_tests::postgres::{BITMAP_SCANS, Cluster, evict};
use ringtune_tests::product::{self, NOBODY, require_root, ringtune};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use serde_json::Value;

fn forced_share(report: &Value) -> f64 {
    let count = |key: &str| report["kernel"]["uring"][key].as_f64().unwrap();
    assert!(count("submitted") > 100.0, "{}", report["kernel"]["uring"]);
    count("forced_async") / count("submitted")
}

#[test]
fn the_share_of_hand_overs_is_within_ten_points_of_the_servers_cached_and_cold() {
    require_root();
    // On a fast disk the count in flight is a race between the disk and the consumer.
    let disk = SlowDisk::builder()
        .size(256 << 20)
        .filesystem(Filesystem::Ext4)
        .start()
        .unwrap();
    let space = disk.dir().join("space");
    fs::create_dir(&space).unwrap();
    chown(&space, Some(NOBODY), None).unwrap();
    let cluster = Cluster::create().unwrap();
    let defaults =
        "shared_buffers = 128MB\nmax_connections = 100\nmax_wal_senders = 10\nwal_level = replica";
    cluster
        .configure(&format!("{defaults}\nmax_parallel_workers_per_gather = 0"))
        .unwrap();
    cluster.start().unwrap();
    cluster
        .sql(&format!(
            "CREATE TABLESPACE s LOCATION '{}'",
            space.display()
        ))
        .unwrap();
    cluster
        .sql("ALTER DATABASE postgres SET default_tablespace = s")
        .unwrap();
    cluster.fill("t", 40_000).unwrap();
    let (table, list) = (
        cluster.relation_file("t").unwrap(),
        cluster.folder().join("blocks"),
    );
    let scans = [
        ("SET enable_indexscan = off", "true"),
        (BITMAP_SCANS, "k < 30"),
    ]
    .map(|(plan, filter)| {
        let blocks =
            format!("SELECT DISTINCT (ctid::text::point)[0]::int FROM t WHERE {filter} ORDER BY 1");
        let query = format!("{plan}; SELECT max(length(pad)) FROM t WHERE {filter}");
        (query, cluster.sql(&blocks).unwrap())
    });
    cluster.stop().unwrap();
    disk.set_delay(Duration::from_millis(2)).unwrap();

    for ((query, blocks), cold) in scans.iter().flat_map(|scan| [(scan, false), (scan, true)]) {
        let prepare = || match cold {
            true => evict(&table).unwrap(),
            false => drop(fs::read(&table).unwrap()),
        };
        let mut steer = cluster.start_steered(&["--observe"]);
        prepare();
        cluster.sql(query).unwrap();
        cluster.stop().unwrap();
        let server = forced_share(&steer.report());

        fs::write(&list, blocks).unwrap();
        prepare();
        let mut run = ringtune(["run", "--json", "--policy=pg18", "--blocks"]);
        let engine = forced_share(&product::json(run.arg(&list).arg(&table)));
        println!("{query}, cold {cold}: server {server:.3}, engine {engine:.3}");
        assert!(
            (server - engine).abs() <= 0.1,
            "{query}, cold {cold}: server {server}, engine {engine}"
        );
    }
}
