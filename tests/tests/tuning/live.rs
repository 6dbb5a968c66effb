//! What the tuner does on a disk that takes 1 ms, where the best policy is beyond doubt.

use std::path::PathBuf;
use std::time::Duration;

use ringtune_model::Profile;
use ringtune_tests::product::{self, ringtune};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use serde_json::Value;

struct Disk {
    file: PathBuf,
    disk: SlowDisk,
}

impl Disk {
    fn new() -> Self {
        let disk = SlowDisk::builder()
            .size(256 << 20)
            .filesystem(Filesystem::Ext4)
            .start()
            .unwrap();
        let file = disk.dir().join("data");
        product::noise_file(&file, 64 << 20, 1);
        disk.set_delay(Duration::from_millis(1)).unwrap();
        Self { file, disk }
    }

    fn run(&self, options: &str) -> Value {
        product::json(
            ringtune(["run", "--json", "--workload=random"])
                .arg(&self.file)
                .args(options.split(' ')),
        )
    }
}

fn depth(policy: &Value) -> u64 {
    policy["depth"].as_u64().unwrap()
}

/// Whether it has measured a challenger. On a busy machine a trial may be slow to end.
fn has_tried(tuner: &Value) -> bool {
    tuner["trials"] != 0 || tuner["trial"]["pairs"].as_u64() > Some(0)
}

#[test]
fn it_deepens_the_queue_probed_or_not_with_jobs_and_across_short_scans() {
    let disk = Disk::new();
    for options in ["--jobs=1", "--no-probes", "--jobs=2", "--scan-blocks=256"] {
        let report = disk.run(&format!("--direct --duration=2s {options}"));
        let changes = report["tuner"]["changes"].as_array().unwrap();
        let tuner = &report["tuner"];
        assert_eq!(
            report["kernel"].is_null(),
            options == "--no-probes",
            "{options}"
        );
        assert!(depth(&report["policy"]) > 16, "{options}: {tuner}");
        // A prediction alone deepens the queue, so the trials must be seen to run too.
        assert!(has_tried(tuner), "{options}: {tuner}");
        assert!(
            report["stream"]["avg_ios_in_flight"].as_f64().unwrap() > 16.0,
            "{options}"
        );
        assert_eq!(changes.last().unwrap()["to"], report["policy"], "{options}");
    }
}

#[test]
fn a_stream_that_sleeps_in_submit_for_a_full_queue_is_waiting_and_not_paced() {
    let disk = Disk::new();
    disk.disk.set_cap(Some(2000)).unwrap();
    let report =
        disk.run("--direct --duration=1500ms --no-probes --set=depth=1024 --set=ramp=fixed");
    let [waited, open] = ["wait_ns", "open_ns"].map(|key| report["stream"][key].as_f64().unwrap());
    assert!(waited > 0.5 * open, "{}", report["stream"]);
}

#[test]
fn a_pinned_key_does_not_move() {
    let report = Disk::new().run("--direct --duration=1s --set=depth=4");
    assert_eq!(report["stream"]["ios_in_flight"]["max"], 4);
}

#[test]
fn a_bound_on_latency_that_no_queue_can_meet_keeps_it_from_growing() {
    let disk = Disk::new();
    let [tight, lax] =
        ["1ms", "10s"].map(|bound| disk.run(&format!("--direct --duration=4s --max-p99={bound}")));
    assert!(depth(&tight["policy"]) <= 32, "{}", tight["tuner"]);
    // Any bound turns predictions off, so this shows that trials alone have time to deepen it.
    assert!(depth(&lax["policy"]) > 16, "{}", lax["tuner"]);
    let won_by_speed = |report: &Value| report["tuner"]["changes"].to_string().contains("as fast");
    assert!(won_by_speed(&lax), "{}", lax["tuner"]);
    assert!(!won_by_speed(&tight), "{}", tight["tuner"]);
}

#[test]
fn a_paced_consumer_is_recognised() {
    let folder = product::scratch();
    let file = folder.path().join("data");
    product::noise_file(&file, 16 << 20, 1);
    let report =
        product::json(ringtune(["run", "--json", "--rate=20MiB", "--duration=1500ms"]).arg(&file));
    assert_eq!(report["tuner"]["activity"], "paced", "{}", report["tuner"]);
    assert_eq!(report["policy"]["workers"], Value::Null);
}

#[test]
fn what_is_learned_in_each_regime_is_saved_applied_and_tuned_on_from() {
    let (disk, folder) = (Disk::new(), product::scratch());
    let (cached, profile) = (
        folder.path().join("data"),
        folder.path().join("profile.toml"),
    );
    product::noise_file(&cached, 16 << 20, 2);
    let (cached, profile) = (cached.display(), profile.display());
    let phases =
        format!("--phase=direct,duration=1500ms --phase=path={cached},workload=seq,duration=500ms");
    disk.run(&format!("{phases} --save-profile={profile}"));

    let saved = product::json(&mut ringtune([
        "profile",
        "export",
        &profile.to_string(),
        "--format=json",
    ]));
    let entries = saved["entries"].as_array().unwrap();
    let entry = |name: &str| {
        entries
            .iter()
            .find(|entry| entry["name"].as_str().unwrap().starts_with(name))
    };
    let slow = &entry("read.direct-run1-slow").unwrap_or_else(|| panic!("{saved}"))["policy"];
    assert!(
        depth(slow) > 16 && entry("read.cached-seq").is_some(),
        "{saved}"
    );
    assert_eq!(saved["machine"]["filesystem"], "ext4");

    // No prediction gives this depth, and only knowing the regime finds an entry that comes last.
    let mut marked = Profile::load(profile.to_string()).unwrap();
    marked
        .entries
        .sort_by_key(|entry| entry.name().starts_with("read.direct-run1-slow"));
    for entry in &mut marked.entries {
        entry.policy.depth = if entry.name().starts_with("read.direct") {
            23
        } else {
            3
        };
    }
    marked.save(profile.to_string()).unwrap();

    let applied = disk.run(&format!("--direct --duration=500ms --policy={profile}"));
    assert_eq!(depth(&applied["policy"]), 23, "{}", applied["tuner"]);
    assert_eq!(applied["tuner"]["trials"], 0);
    let tuner = &disk.run(&format!("--direct --duration=2s --start-from={profile}"))["tuner"];
    assert_eq!(depth(&tuner["changes"][0]["to"]), 23, "{tuner}");
    assert!(has_tried(tuner), "{tuner}");
}

#[test]
fn on_a_capped_disk_depth_stops_near_the_knee() {
    let disk = Disk::new();
    // At 5 ms the knee is at a depth of 5, and a busy machine adds little to the latency.
    disk.disk.set_delay(Duration::from_millis(5)).unwrap();
    disk.disk.set_cap(Some(1000)).unwrap();
    let report = disk.run("--direct --duration=4s --no-probes");
    assert!(
        (4..=16).contains(&depth(&report["policy"])),
        "{}",
        report["tuner"]
    );
    assert!(
        report["stream"]["avg_ios_in_flight"].as_f64().unwrap() < 24.0,
        "{}",
        report["tuner"]
    );
}
