//! Bad input, a lost server and tight limits.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use ringtune_tests::postgres::{Cluster, bin};
use ringtune_tests::product::{NOBODY, refusal, unprivileged};
use serde_json::{Value, json};

use super::{SCAN, advise, failure, started};
use crate::rig::eventually;

#[test]
fn a_lost_connection_keeps_the_results_so_far() {
    let cluster = started();
    let mut command = advise(&cluster, &format!("{SCAN} SELECT pg_sleep(600)"));
    let (report, said) = std::thread::scope(|scope| {
        let advising = scope.spawn(|| failure(command.args(["--timeout", "5m"])));
        let end =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        eventually("the second query runs", || cluster.sql(end).unwrap() == "t");
        advising.join().unwrap()
    });
    assert!(said.contains("lost the connection"), "{said}");
    assert!(
        report["queries"][0]["blocks_read"].as_u64() > Some(2000) && report["stopped"].is_string()
    );
}

#[test]
fn a_bad_file_or_a_stopped_server_gets_its_cause() {
    let cluster = Cluster::create().unwrap();
    for (queries, cause) in [
        ("-- nothing\n", "no statement"),
        ("SELECT 1;\nSELECT 'open", "line 2"),
        ("\\timing", "backslash"),
        ("SELECT 1", "cannot connect"),
    ] {
        let said = refusal(&mut advise(&cluster, queries));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn under_a_tight_limit_it_gives_its_report_or_names_the_limit() {
    let cluster = started();
    let arguments = advise(&cluster, "SELECT 1");
    let program = unprivileged(cluster.folder()).get_program().to_owned();
    let file = cluster.folder().join("report.json");
    let under = |limit: &str, user: u32| {
        let mut command = Command::new("/usr/bin/prlimit");
        cluster.aim(&mut command).env("PATH", bin());
        command.arg(limit).arg(&program).uid(user).gid(user);
        command
    };
    let megabytes = (16..64).step_by(2).chain([96, 128, 1024]);
    let limits: [(_, _, Vec<u64>, _); 4] = [
        (
            "nofile",
            "ulimit -n",
            (4..14).chain([32, 64, 1024]).collect(),
            0,
        ),
        (
            "as",
            "ulimit -v",
            megabytes.map(|size| size << 20).collect(),
            0,
        ),
        ("fsize", "ulimit -f", vec![0, 100, 1 << 20], 0),
        ("nproc", "ulimit -u", vec![1, 4096], NOBODY),
    ];
    for (resource, name, values, user) in limits {
        let mut reports = 0;
        for limit in values.iter().map(|value| format!("--{resource}={value}")) {
            // Under less than this the system cannot load the program.
            if !under(&limit, user)
                .arg("--version")
                .output()
                .unwrap()
                .status
                .success()
            {
                continue;
            }
            let mut command = under(&limit, user);
            command
                .args(arguments.get_args())
                .arg(format!("--json={}", file.display()));
            let output = command.output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            if output.status.success() {
                let report: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
                assert_eq!(report["notes"], json!([]), "{limit}");
                assert_eq!(report["queries"][0]["blocks_read"], 0, "{limit}");
                fs::remove_file(&file).unwrap();
                reports += 1;
            } else {
                let named = output.status.code() == Some(1) && said.contains(name);
                assert!(
                    named && !file.exists(),
                    "{limit}: {}: {said}",
                    output.status
                );
            }
        }
        assert!(reports > 0, "no limit on {resource} was loose enough");
    }
    let mut left = fs::read_dir(cluster.folder()).unwrap().flatten();
    assert!(!left.any(|entry| {
        entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(b".ringtune")
    }));
}
