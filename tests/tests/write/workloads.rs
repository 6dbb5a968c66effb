//! `ringtune write`.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use ringtune_tests::product::{
    NOBODY, json, refusal, require_root, ringtune, scratch, succeed, unprivileged,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{METHODS, names, write};

const MIB: u64 = 1 << 20;

/// The bytes of the files that `--keep` has left, in order of their names.
fn kept(report: &Value) -> Vec<u8> {
    let folder = Path::new(report["kept"].as_str().unwrap());
    let read = |name| fs::read(folder.join(name)).unwrap();
    names(folder).iter().flat_map(read).collect()
}

#[test]
fn every_method_and_placement_writes_the_same_bytes() {
    let shares = [
        ("checkpoint", 1),
        ("checkpoint-random", 8),
        ("bulk", 1),
        ("vacuum", 4),
    ];
    for (workload, share) in shares {
        let (dir, mut sums) = (scratch(), HashSet::new());
        for method in METHODS {
            for (complete, mode) in [("caller", "--direct"), ("pool", "")] {
                let options = format!(
                    "--workload {workload} --size 2MiB --files 2 --jobs 2 --passes 2 --pool 512KiB \
                     --method {method} --set complete={complete} {mode} --verify crc32 --keep --json"
                );
                let report = json(&mut write(dir.path(), &options));
                assert_eq!(report["bytes"], 2 * 2 * MIB / share, "{options}");
                assert_eq!(
                    report["crc32"],
                    format!("{:08x}", crc32fast::hash(&kept(&report)))
                );
                let stream = &report["stream"];
                let all_if = |holds| {
                    if holds {
                        stream["ios"].clone()
                    } else {
                        0.into()
                    }
                };
                assert_eq!(
                    stream["pooled_ios"],
                    all_if(complete == "pool"),
                    "{options}"
                );
                assert_eq!(
                    stream["direct_ios"],
                    all_if(mode == "--direct"),
                    "{options}"
                );
                sums.insert(report["crc32"].to_string());
            }
        }
        assert_eq!(sums.len(), 1, "{workload}: {sums:?}");
    }
}

#[test]
fn the_kernel_sees_merged_writes_at_a_bounded_depth() {
    require_root();
    let dir = scratch();
    let options = "--size 8MiB --files 2 --direct --policy pg19 --set depth=4 --json";
    let report = json(ringtune(["write"]).arg(dir.path()).args(options.split(' ')));
    assert_eq!(report["stream"]["ios"], 8 * MIB / (128 << 10));
    assert_eq!(report["stream"]["ios_in_flight"]["max"], 4);
    assert_eq!(report["kernel"]["uring"]["bytes"], 8 * MIB, "{report}");
    assert!(names(dir.path()).is_empty());
}

#[test]
fn a_log_holds_every_acknowledged_commit_in_order() {
    for method in METHODS {
        let dir = scratch();
        let options = format!(
            "--workload wal --size 512KiB --direct --method {method} --verify crc32 --keep --json"
        );
        let report = json(&mut write(dir.path(), &options));
        let log = kept(&report);
        let records = log
            .chunks(512)
            .filter(|record| record[..4] == crc32fast::hash(&record[4..]).to_le_bytes());
        let counts = records.map(|record| u64::from_le_bytes(record[12..20].try_into().unwrap()));
        let commits = report["wal"]["commits"].as_u64().unwrap();
        assert!(counts.eq(1..=commits), "{method}");
        assert_eq!(report["bytes"], commits * 512);
        assert!(
            commits > 2 * report["stream"]["ios"].as_u64().unwrap(),
            "{report}"
        );
    }
}

#[test]
fn unlink_removes_its_own_files_and_no_others() {
    for method in METHODS {
        let dir = scratch();
        fs::write(dir.path().join("000-00000"), "mine").unwrap();
        let options = format!("--workload unlink --files 40 --method {method} --keep --json");
        let report = json(&mut write(dir.path(), &options));
        assert_eq!((&report["unlinked"], kept(&report).len()), (&40.into(), 0));
        assert_eq!(fs::read(dir.path().join("000-00000")).unwrap(), b"mine");
    }
}

#[test]
fn a_write_policy_is_saved_apart_and_applied_again() {
    let dir = scratch();
    let profile = dir.path().join("profile.toml");
    let mut save = write(
        dir.path(),
        "--size 4MiB --duration 300ms --set depth=7 --save-profile",
    );
    let said = succeed(save.arg(&profile)).stdout;
    assert!(String::from_utf8_lossy(&said).contains("depth=7"));
    let report = json(write(dir.path(), "--size 1MiB --json --policy").arg(&profile));
    assert_eq!(report["policy"]["depth"], 7);
    let said = refusal(ringtune(["run", "--policy"]).args([&profile, &profile]));
    assert!(said.contains("no read policy"), "{said}");
}

#[test]
fn uringlet_needs_no_privileges() {
    let dir = scratch();
    std::os::unix::fs::chown(&dir, Some(NOBODY), None).unwrap();
    let options = "write . --size 1MiB --direct --method uringlet --verify crc32 --json";
    let report = json(unprivileged(dir.path()).args(options.split(' ')));
    assert_eq!(
        (&report["method"], &report["bytes"]),
        (&"uringlet".into(), &MIB.into())
    );
}

#[test]
fn a_signal_fails_the_run_with_a_report_and_no_files() {
    let dir = scratch();
    let mut command = write(
        dir.path(),
        "--size 1MiB --duration 2m --interval 50ms --json",
    );
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    lines.next().expect("a line of progress").unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(report["stopped"], true);
    assert!(names(dir.path()).is_empty());
}

#[test]
fn bad_options_are_refused_with_their_remedy_and_leave_nothing() {
    let dir = scratch();
    for (options, cause) in [
        ("--workload seq", "checkpoint-random"),
        ("--size 8KiB", "at least 128"),
        ("--size 900TiB --files 1", "No space left"),
        ("--block-size 3000", "power of two"),
        ("--pool 1KiB", "one block"),
        ("--clients 4", "--workload wal"),
        ("--workload wal --record-size 1B", "--record-size from"),
        ("--workload unlink --passes 2", "--files"),
        ("--files 100000 --jobs 200", "lower --files"),
    ] {
        let said = refusal(&mut write(dir.path(), options));
        assert!(said.contains(cause), "{options}: {said}");
    }
    assert!(refusal(&mut write(&dir.path().join("absent"), "")).contains("absent"));
    assert!(names(dir.path()).is_empty());
}
