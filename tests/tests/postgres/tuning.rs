//! The tuner, steering processes from the probes' figures alone.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ringtune_model::profile::{Entry, Machine};
use ringtune_model::{Direction, Policy, Profile, Regime, Source};
use ringtune_tests::postgres::{BITMAP_SCANS, Requests, Session, Steer, evict};
use ringtune_tests::product::{require_root, ringtune};
use serde_json::Value;

use crate::rig::cluster;

fn tuned(mode: &str) -> Value {
    require_root();
    let requests = Requests::build(&[]);
    let mut steer = Steer::spawn(
        ringtune(["steer"]).stdout(Stdio::null()),
        requests.arguments(mode, 0),
    );
    let report = steer.report();
    assert!(steer.agent.wait().unwrap().success(), "{}", steer.said());
    assert_eq!(report["tuned"], 1);
    report
}

#[test]
fn a_reader_that_wants_more_is_put_on_trial() {
    assert!(tuned("eager")["kernel"]["uring"]["forced_async"].as_u64() > Some(0));
}

#[test]
fn a_rising_demand_is_not_taken_for_a_faster_policy() {
    let report = tuned("paced");
    assert!(
        report["policy"].is_null() && report["tuner"]["change_count"] == 0,
        "{}",
        report["tuner"]
    );
    // Trials would seldom end in a change even if they ran, so it is they that must not start.
    let handed_over = &report["kernel"]["uring"]["forced_async"];
    assert_eq!([&report["tuner"]["trials"], handed_over], [0, 0]);
}

#[test]
fn two_backends_get_the_policies_of_their_own_regimes() {
    require_root();
    let cluster = cluster();
    let path = cluster.folder().join("profile.toml");
    let entry =
        |source, blocks, policy| Entry::new(Direction::Read, Regime::new(source, blocks), policy);
    let entries = vec![
        entry(Source::Cold, 1, Policy::INLINE),
        entry(Source::Cached, 16, Policy::ASYNC),
    ];
    Profile::new(Machine::detect(None), entries)
        .save(&path)
        .unwrap();
    let mut steer = cluster.start_steered(&["--policy", path.to_str().unwrap()]);
    cluster.fill("warm", 20_000).unwrap();
    let file = cluster.relation_file("t").unwrap();

    let [mut cold, mut warm] = [(); 2].map(|()| Session::open(&cluster).unwrap());
    let pids = [&mut cold, &mut warm].map(|session| {
        session
            .run("SELECT pg_backend_pid()")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    });
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                warm.run("SELECT pg_prewarm('warm'), pg_prewarm('warm')")
                    .unwrap();
            }
        });
        let scans = (0..40).try_for_each(|_| {
            cold.run("SELECT pg_buffercache_evict_relation('t')")?;
            evict(&file)?;
            cold.run(&format!(
                "{BITMAP_SCANS}; SELECT sum(i) FROM t WHERE k < 50"
            ))
            .map(drop)
        });
        done.store(true, Relaxed);
        scans.unwrap();
    });
    cluster.stop().unwrap();

    let report = steer.report();
    let [cold, warm] = pids.map(|pid| {
        let mut rings = report["kernel"]["rings"].as_array().unwrap().iter();
        let reads = &rings.find(|ring| ring["pid"] == pid).unwrap()["totals"]["reads"];
        reads["forced_async"].as_f64().unwrap() / reads["submitted"].as_f64().unwrap()
    });
    assert!(
        cold < 0.3 && warm > 0.7,
        "handed over: {cold} of the cold reads, {warm} of the cached"
    );
}
