//! Steering a real PostgreSQL, which `pg_ctl` starts in the background.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use ringtune_bpf::{Probes, Target};
use ringtune_tests::postgres::{BITMAP_SCANS, Cluster, evict, output};
use ringtune_tests::product::{require_root, ringtune};
use rustix::process::Signal;
use serde_json::Value;

use crate::rig::{cluster, eventually};

const DIGESTS: &str = "SELECT md5(string_agg(t::text, '' ORDER BY i)) FROM t WHERE k < 100";

fn forced_share(report: &Value) -> f64 {
    let count = |key: &str| report["kernel"]["uring"][key].as_f64().unwrap();
    assert!(count("submitted") > 100.0, "{}", report["kernel"]["uring"]);
    count("forced_async") / count("submitted")
}

fn results(cluster: &Cluster) -> [String; 2] {
    evict(&cluster.relation_file("t").unwrap()).unwrap();
    [
        BITMAP_SCANS,
        "SET enable_bitmapscan = off; SET enable_indexscan = off",
    ]
    .map(|plan| cluster.sql(&format!("{plan}; {DIGESTS}")).unwrap())
}

#[test]
fn results_are_the_same_and_the_probes_see_the_steered_flags() {
    require_root();
    let cluster = cluster();
    cluster.start().unwrap();
    let stock = results(&cluster);
    assert!(stock[0].len() == 32 && stock[0] == stock[1]);
    cluster.stop().unwrap();
    for (options, shares) in [
        ("--observe", 0.02..=0.999),
        ("--policy inline", 0.0..=0.0),
        ("--policy async", 1.0..=1.0),
        ("--policy async --set async_share=0.5", 0.48..=0.51),
    ] {
        let mut steer = cluster.start_steered(&options.split(' ').collect::<Vec<_>>());
        assert_eq!(results(&cluster), stock, "{options}");
        cluster.stop().unwrap();
        let report = steer.report();
        assert!(
            shares.contains(&forced_share(&report)),
            "{options}: {}",
            forced_share(&report)
        );
        assert_eq!(report["untouched"], Value::Array(vec![]));
    }
}

#[test]
fn a_database_is_sound_after_a_steered_pgbench() {
    require_root();
    let cluster = cluster();
    let mut steer = cluster.start_steered(&["--policy", "async", "--set", "async_share=0.5"]);
    output(
        cluster
            .command("pgbench")
            .args(["--initialize", "--scale=2"]),
    )
    .unwrap();
    let printed = output(cluster.command("pgbench").args([
        "--client=2",
        "--transactions=500",
        "--vacuum-all",
    ]))
    .unwrap();
    assert!(printed.contains("processed: 1000/1000"), "{printed}");
    let balanced = "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(delta) FROM pgbench_history)";
    assert_eq!(cluster.sql(balanced).unwrap(), "t");
    assert_eq!(
        output(
            cluster
                .command("pg_amcheck")
                .args(["--install-missing", "--heapallindexed"])
        )
        .unwrap(),
        ""
    );
    // An interrupt reaches the server, although pg_ctl has long gone.
    steer.signal(Signal::INT);
    assert!(forced_share(&steer.report()) > 0.3);
    output(cluster.command("pg_checksums").arg("--check")).unwrap();
}

/// One session that scans again and again, until it is told to stop.
struct Load(Child);

impl Load {
    fn start(cluster: &Cluster) -> Self {
        let scans = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM stop) LOOP \
            ASSERT (SELECT count(*) FROM t WHERE pad <> '') = 40000; PERFORM pg_buffercache_evict_relation('t'), pg_prewarm('t'), pg_sleep(0.05); END LOOP; END $$";
        cluster
            .sql("CREATE TABLE IF NOT EXISTS stop (); DELETE FROM stop")
            .unwrap();
        Self(
            cluster
                .psql()
                .args(["--command", scans])
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    fn finish(mut self, cluster: &Cluster) {
        assert!(self.0.try_wait().unwrap().is_none(), "the load ended early");
        cluster.sql("INSERT INTO stop DEFAULT VALUES").unwrap();
        assert!(self.0.wait().unwrap().success(), "a query failed");
    }
}

/// For the backends that read meanwhile, one of them new: whether each handed any read over.
fn hand_overs(cluster: &Cluster) -> Vec<bool> {
    let pids = std::fs::read_to_string(cluster.data().join("postmaster.pid")).unwrap();
    let probes = Probes::attach(Target::Process(
        pids.lines().next().unwrap().parse().unwrap(),
    ))
    .unwrap();
    let mut seen = Vec::new();
    cluster
        .sql(
            "SELECT pg_prewarm('t'), pg_buffercache_evict_relation('t') FROM generate_series(1, 2)",
        )
        .unwrap();
    eventually("both an old and a new backend are seen", || {
        let backends = probes
            .totals_by_process()
            .into_values()
            .map(|totals| totals.reads);
        let busy = backends.filter(|reads| reads.submitted > 1000);
        seen = busy.map(|reads| reads.forced_async > 0).collect();
        seen.len() >= 2
    });
    seen
}

#[test]
fn whatever_befalls_the_agent_no_query_fails_and_the_flags_go_stock() {
    require_root();
    let cluster = cluster();
    // With so few buffers, only short reads get deep enough for a stock server to hand them over.
    cluster.configure("io_combine_limit = 2").unwrap();
    let steer = cluster.start_steered(&["--policy", "inline"]);
    let policy_file = steer.policy_file();
    let load = Load::start(&cluster);
    let is_steered = || eventually("it is steered", || !hand_overs(&cluster).contains(&true));
    let is_stock = || assert!(!hand_overs(&cluster).contains(&false));
    is_steered();

    steer.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(2));
    is_stock();
    steer.signal(Signal::CONT);
    is_steered();

    // The heartbeat goes on, so it is the rubbish that has to be noticed.
    let file = File::options()
        .read(true)
        .write(true)
        .open(&policy_file)
        .unwrap();
    let mut sound = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut sound, 0).unwrap();
    let mut rubbish = sound.clone();
    fastrand::Rng::with_seed(6).fill(&mut rubbish);
    file.write_all_at(&rubbish, 0).unwrap();
    is_stock();
    file.write_all_at(&sound, 0).unwrap();
    is_steered();

    steer.signal(Signal::KILL);
    std::thread::sleep(Duration::from_secs(2));
    is_stock();
    load.finish(&cluster);

    ringtune_tests::product::succeed(&mut ringtune(["steer", "--observe", "--", "true"]));
    assert!(!policy_file.exists(), "the next agent sweeps up");
}
