//! What the stream says that it did is what the probes saw the kernel do.

use std::fs;

use ringtune_tests::product;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use serde_json::Value;

use crate::data::{Data, MIB, figure, run};

fn probed(data: &Data, options: &str) -> Value {
    product::require_root();
    let report = product::json(run(&[&data.path], options).arg("--json"));
    assert!(
        report["kernel"].is_object(),
        "not run: unprobed: {}",
        report["unprobed"]
    );
    report
}

#[test]
fn the_probes_count_as_many_submissions_as_the_stream_has_ios() {
    let data = Data::new(32 * MIB);
    for options in [
        "--policy pg19",
        "--workload random --direct",
        "--workload bitmap --jobs 2",
    ] {
        let report = probed(&data, options);
        assert_eq!(
            report["kernel"]["uring"]["submitted"], report["stream"]["ios"],
            "{options}"
        );
        assert_eq!(
            report["kernel"]["uring"]["completed"], report["stream"]["ios"],
            "{options}"
        );
        assert_eq!(
            report["kernel"]["uring"]["bytes"], report["bytes"],
            "{options}"
        );
    }
}

#[test]
fn inline_forces_no_read_and_async_forces_every_buffered_one() {
    let data = Data::new(32 * MIB);
    let forced = |report: &Value| figure(report, "kernel/uring/forced_async");
    assert_eq!(forced(&probed(&data, "--policy inline")), 0.0);
    assert_eq!(forced(&probed(&data, "--policy async --direct")), 0.0);

    let report = probed(&data, "--policy async --workload random");
    assert_eq!(forced(&report), figure(&report, "stream/ios"));
    assert!(figure(&report, "kernel/uring/dispatch_ns/count") > 0.0);
    assert!(figure(&report, "kernel/uring/dispatch_ns/mean") > 0.0);
}

#[test]
fn a_cold_scans_bytes_appear_on_its_device_and_only_its_file_is_evicted() {
    let disk = SlowDisk::builder()
        .filesystem(Filesystem::Ext4)
        .start()
        .unwrap();
    let name = disk.device().file_name().unwrap().to_str().unwrap();
    let on_disk = |file: &str| {
        let data = Data {
            path: disk.dir().join(file),
            ..Data::new(0)
        };
        fs::write(&data.path, vec![7; 8 * MIB as usize]).unwrap();
        data
    };
    let device_bytes = |data: &Data, options| {
        let report = probed(data, options);
        let mut devices = report["kernel"]["block"].as_array().unwrap().iter();
        let device = devices.find(|device| device["device"] == name);
        device.map_or(0, |device| figure(device, "bytes") as u64)
    };
    // The pages of both files are still dirty, as they are when someone has just made a test file.
    let (cold, neighbour) = (on_disk("cold"), on_disk("neighbour"));
    assert!(device_bytes(&cold, "--evict") >= 8 * MIB);
    fs::File::open(&neighbour.path).unwrap().sync_all().unwrap();
    let twice = device_bytes(&cold, "--evict --passes 2");
    assert!((16 * MIB..17 * MIB).contains(&twice), "{twice}");
    assert!(device_bytes(&neighbour, "") < MIB);
}

/// 32 MiB on a disk that takes 4 ms.
fn on_a_slow_disk() -> (SlowDisk, Data) {
    let disk = SlowDisk::builder()
        .filesystem(Filesystem::Ext4)
        .start()
        .unwrap();
    let data = Data {
        path: disk.dir().join("data"),
        ..Data::new(0)
    };
    product::noise_file(&data.path, 32 * MIB, 1);
    disk.set_delay(std::time::Duration::from_millis(4)).unwrap();
    (disk, data)
}

#[test]
fn on_direct_random_reads_the_tuner_acts_within_8_s_and_the_probes_see_it() {
    let (_disk, data) = on_a_slow_disk();

    let report = probed(&data, "--workload random --direct --duration 8s");
    let change = &report["tuner"]["changes"][0];
    assert!(figure(change, "at_ns") < 8e9);
    assert!(
        change["reason"]
            .as_str()
            .unwrap()
            .contains(|c: char| c.is_ascii_digit()),
        "{change}"
    );
    assert!(figure(&report, "policy/depth") > 16.0);
    assert!(
        figure(&report, "kernel/uring/depth/p50") > 16.0,
        "{}",
        report["tuner"]
    );
}

#[test]
fn the_crc_holds_while_the_tuner_changes_the_policy() {
    let (_disk, data) = on_a_slow_disk();

    // At the starting depth of 16 these passes would take 8 s.
    let options = "--workload index-backward --direct --pool 16MiB --passes 8 --verify crc32";
    let report = probed(&data, options);
    let content = fs::read(&data.path).unwrap();
    let mut crc = crc32fast::Hasher::new();
    (0..8)
        .flat_map(|_| content.chunks(8192).rev())
        .for_each(|block| crc.update(block));
    assert_eq!(report["crc32"], format!("{:08x}", crc.finalize()));
    assert!(
        report["tuner"]["changes"][0].is_object(),
        "the policy never changed"
    );
}

#[test]
fn without_root_a_run_goes_on_unprobed_and_says_so() {
    let data = Data::new(MIB);
    let mut command = product::unprivileged(data.folder.path());
    let output = product::succeed(command.args(["run", "data", "--verify", "crc32", "--json"]));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&report["crc32"], &report["kernel"]),
        (&data.crc.into(), &Value::Null)
    );
    assert!(
        report["unprobed"].as_str().unwrap().contains("root"),
        "{}",
        report["unprobed"]
    );
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .to_lowercase()
            .contains("unprobed")
    );
}
