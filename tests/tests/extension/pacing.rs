//! When a scan looks ahead, and how far, on a disk that really makes it wait.

use std::process::Command;

use ringtune_tests::postgres::output;
use ringtune_tests::product;

use crate::rig::{self, BITMAP, INDEX, LOOP, Run, SlowServer};

const SCATTERED: &str = "SELECT pad FROM t WHERE a < 600";

#[test]
fn cold_scans_wake_and_cached_ones_sleep() {
    for major in [15, 18] {
        let server = SlowServer::start(major);
        for (setup, statement) in [
            (INDEX, SCATTERED),
            (BITMAP, "SELECT pad FROM t WHERE b < 30"),
            (LOOP, "SELECT pad FROM o JOIN t USING (a)"),
        ] {
            server.evict();
            let cold = Run::of(&server.cluster, setup, statement);
            assert!(
                cold.counts.used * 10 > cold.reads() * 5,
                "{statement}: {:?}",
                cold.counts
            );
            assert!(
                cold.counts.in_flight > 3.0,
                "{statement}: {:?}",
                cold.counts
            );
        }
        // A busy host can make a copy look like a wait, but the hints soon stop.
        server.cluster.sql("SELECT count(pad) FROM t; SET enable_seqscan = off; SELECT count(*) FROM t WHERE a > 0").unwrap();
        let cached = Run::of(&server.cluster, INDEX, "SELECT pad FROM t WHERE a > 0");
        assert!(
            cached.counts.hinted * 20 < cached.reads(),
            "{:?}",
            cached.counts
        );

        // After its first 2,300 blocks this scan finds them all in the page cache.
        server.evict();
        let warming = Run::of(&server.cluster, INDEX, "SELECT pad FROM t WHERE a > 0");
        let counts = warming.counts;
        assert!(
            counts.hinted > 2000 && counts.hinted * 2 < warming.reads(),
            "{counts:?}"
        );
        assert!(counts.wasted * 100 < counts.hinted, "{counts:?}");
    }
}

#[test]
fn the_settings_bound_the_hints_for_any_user() {
    let server = SlowServer::start(18);
    server
        .cluster
        .sql("CREATE ROLE reader; GRANT SELECT ON t TO reader")
        .unwrap();
    let counts = |setting: &str| {
        server.evict();
        let setup = format!("{INDEX}; SET ROLE reader; SET ringtune.{setting}");
        Run::of(&server.cluster, &setup, "SELECT pad FROM t WHERE a < 200").counts
    };
    assert_eq!(counts("enabled = off").hinted, 0);
    assert_eq!(counts("max_depth = 0").hinted, 0);
    let shallow = counts("max_depth = 3");
    assert!(
        shallow.hinted > 100 && shallow.in_flight <= 3.0,
        "{shallow:?}"
    );
}

#[test]
fn a_capped_disk_teaches_every_session_a_small_depth() {
    let server = SlowServer::start(18);
    server.disk.set_cap(Some(1000)).unwrap();
    Run::of(&server.cluster, INDEX, "SELECT pad FROM t ORDER BY id DESC");
    server.evict();
    let counts = Run::of(&server.cluster, INDEX, SCATTERED).counts;
    assert!(counts.hinted > 400 && counts.in_flight < 16.0, "{counts:?}");
}

#[test]
fn loops_and_joined_requests_regain_their_depth_when_a_cap_is_lifted() {
    let server = SlowServer::start(18);
    for (setup, statement) in [
        (LOOP, "SELECT pad FROM o JOIN t USING (b)"),
        (INDEX, "SELECT pad FROM t ORDER BY id DESC"),
    ] {
        let in_flight = |cap, setup, statement| {
            server.disk.set_cap(cap).unwrap();
            server.evict();
            Run::of(&server.cluster, setup, statement).counts.in_flight
        };
        // From a great depth, each step down takes several turns of a long queue.
        let is_shallow = |_| in_flight(Some(500), INDEX, SCATTERED) < 4.0;
        assert!((0..15).any(is_shallow), "the cap taught no small depth");
        let lifted = in_flight(None, setup, statement);
        assert!(lifted > 12.0, "{statement}: {lifted}");
    }
}

#[test]
fn neighbours_share_a_request() {
    let server = SlowServer::start(18);
    let before = server.disk.reads().unwrap();
    let run = Run::of(&server.cluster, INDEX, "SELECT pad FROM t ORDER BY id DESC");
    let (requests, hinted) = (server.disk.reads().unwrap() - before, run.counts.hinted);
    assert!(
        hinted > 2000 && requests * 3 < hinted,
        "{requests} for {hinted}"
    );
}

#[test]
fn eight_scans_that_fill_a_capped_disk_soon_keep_one_read_each() {
    // Later servers read a backward scan's blocks several to a request.
    let server = SlowServer::start(16);
    server.disk.set_cap(Some(1000)).unwrap();
    let cluster = &server.cluster;
    std::thread::scope(|scope| {
        for first in (0..40_000).step_by(5000) {
            scope.spawn(move || {
                let range = format!("id BETWEEN {first} AND {first} + 4900");
                let scan = format!("SELECT pad FROM t WHERE {range} ORDER BY id DESC");
                let counts = Run::of(cluster, INDEX, &scan).counts;
                assert!(counts.hinted > 200 && counts.in_flight < 8.0, "{counts:?}");
            });
        }
    });
}

#[test]
fn the_depth_follows_the_knee_of_a_model_device() {
    let folder = product::scratch();
    let program = folder.path().join("knee");
    rig::compile("knee.c", &["knee.c"], &program);

    // Scans, latency in microseconds, the cap; the depth that fills it, and the rate then.
    let phases = [
        (1, 1000, 1_000_000, 128, 128_000.0),
        (1, 1000, 3000, 4, 3000.0),
        (8, 1000, 3000, 1, 3000.0),
        (1, 4000, 3500, 16, 3500.0),
        (2, 100, 100_000, 8, 100_000.0),
    ];
    let arguments = phases.iter().flat_map(|phase| [phase.0, phase.1, phase.2]);
    let found =
        output(Command::new(program).args(arguments.map(|number| number.to_string()))).unwrap();
    assert_eq!(found.lines().count(), phases.len());
    for (line, (.., depth, best)) in found.lines().zip(phases) {
        let (median, rate) = line.split_once(' ').unwrap();
        assert_eq!(median, depth.to_string(), "{found}");
        assert!(rate.parse::<f64>().unwrap() > 0.9 * best, "{found}");
    }
}
