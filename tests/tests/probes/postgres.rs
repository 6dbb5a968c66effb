//! What `trace` tells of PostgreSQL, and that its advice ends the wait.

use std::path::PathBuf;
use std::time::Duration;

use ringtune_tests::postgres::{BITMAP_SCANS, Cluster, evict, extension};
use ringtune_tests::slow_disk::SlowDisk;

use crate::rig::{Report, Tracer, slow_data};

const INDEX_SCANS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off";

/// A server with `io_method=io_uring`, and a table `t` on a 2 ms disk.
struct Server {
    cluster: Cluster,
    tablespace: PathBuf,
    _disk: SlowDisk,
}

impl Server {
    fn new() -> Self {
        let (disk, _) = slow_data(Duration::ZERO);
        let cluster = Cluster::create().expect("a cluster");
        cluster.start().expect("the server starts");
        let tablespace = cluster
            .add_tablespace("slow", disk.dir())
            .expect("a tablespace");
        cluster
            .sql("ALTER ROLE postgres SET default_tablespace = slow")
            .expect("a setting");
        cluster.fill("t", 20_000).expect("a table");
        cluster.sql("CHECKPOINT").expect("a checkpoint");
        evict(&tablespace).expect("an eviction");
        disk.set_delay(Duration::from_millis(2)).expect("a delay");
        Self {
            cluster,
            tablespace,
            _disk: disk,
        }
    }

    fn sql(&self, statements: &str) -> String {
        self.cluster.sql(statements).expect("the statements run")
    }

    /// Traces these statements on a server that has just started, with none of the table cached.
    fn trace(&self, statements: &str) -> Report {
        let cluster = &self.cluster;
        (cluster.stop().and_then(|()| cluster.start())).expect("a restart");
        evict(&self.tablespace).expect("an eviction");
        let pid = std::fs::read_to_string(cluster.data().join("postmaster.pid")).expect("its id");
        let tracer = Tracer::start(&["--pid", pid.lines().next().expect("a line")]);
        self.sql(statements);
        tracer.stop()
    }
}

/// A query for so many rows in 1000, which are scattered.
fn scattered(rows: u32) -> String {
    format!("SELECT max(pad) FROM t WHERE k < {rows}")
}

#[test]
fn scans_through_io_uring_get_no_warning() {
    let bitmap = format!(
        "SET effective_io_concurrency = 8; {BITMAP_SCANS}; {}",
        scattered(20)
    );
    let report = Server::new().trace(&format!("{bitmap}; SELECT max(pad) FROM t"));
    report.assert_no_warning("a bitmap scan and a sequential one");
}

#[test]
fn an_index_scan_reads_one_block_at_a_time_until_the_extension_is_loaded() {
    let (server, scan) = (Server::new(), format!("{INDEX_SCANS}; {}", scattered(20)));
    let report = server.trace(&scan);
    report.assert_lacks("no-io-uring");
    report.assert_says("shallow-depth", &["one block at a time", "LOAD 'ringtune'"]);
    let number = |query| server.sql(query).parse().ok();
    let busiest = &report.kernel.files[0];
    assert_eq!(
        (busiest.database, busiest.relation),
        (
            number("SELECT oid FROM pg_database WHERE datname = 'postgres'"),
            number("SELECT pg_relation_filenode('t')")
        )
    );

    let library = extension::build(&server.cluster, "").expect("the extension builds");
    let cured = server.trace(&format!("LOAD '{}'; {scan}", library.display()));
    cured.assert_findings(&[]);
    assert!(!cured.limit().contains("one block"), "{}", cured.limit());
    let backend = &cured.kernel.outside[0];
    assert!(backend.mean_depth() > Some(2.0), "{backend:?}");
}

#[test]
fn the_default_io_workers_keep_the_disk_shallow_until_there_are_more() {
    let server = Server::new();
    let scan = format!("{BITMAP_SCANS}; {}", scattered(40));
    let trace_with = |settings| {
        server.cluster.configure(settings).expect("the settings");
        server.trace(&scan)
    };
    trace_with("io_method = worker").assert_says("shallow-depth", &["Raise io_workers"]);
    let cured = trace_with("io_workers = 32\neffective_io_concurrency = 128");
    cured.assert_lacks("shallow-depth");
    assert!(!cured.limit().contains("one block"), "{}", cured.limit());
}
