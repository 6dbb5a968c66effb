//! What the tests of this area share.

use std::time::{Duration, Instant};

use ringtune_tests::postgres::Cluster;

/// A cluster, stopped, whose table `t` of 40 MB does not fit in its shared buffers.
pub fn cluster() -> Cluster {
    let cluster = Cluster::create().unwrap();
    cluster
        .configure("shared_buffers = 16MB\nmax_parallel_workers_per_gather = 0")
        .unwrap();
    cluster.start().unwrap();
    cluster.fill("t", 40_000).unwrap();
    cluster.stop().unwrap();
    cluster
}

/// Waits for something that must come, however slow the machine.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
