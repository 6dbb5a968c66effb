//! `advise postgres`, against a real server.

use std::fs;
use std::os::unix::fs::chown;
use std::process::{Command, Stdio};

use ringtune_tests::postgres::{Cluster, bin, output};
use ringtune_tests::product::{NOBODY, json, refusal, require_root, ringtune};
use serde_json::{Value, json};

use crate::rig::{cluster, eventually};

const SCAN: &str = "SELECT count(*) FROM t WHERE i + k > 0;";

fn started() -> Cluster {
    require_root();
    let cluster = cluster();
    cluster.start().unwrap();
    cluster
}

fn advise(cluster: &Cluster, queries: &str) -> Command {
    let file = cluster.folder().join("queries.sql");
    fs::write(&file, queries).unwrap();
    let mut command = ringtune(["advise", "postgres", "--pairs", "6", "--queries"]);
    cluster.aim(&mut command).arg(file).env("PATH", bin());
    command
}

/// The report and the messages of a run that fails.
fn failure(command: &mut Command) -> (Value, String) {
    let output = command.arg("--json").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(1), "{said}");
    (serde_json::from_slice(&output.stdout).expect(&said), said)
}

#[test]
fn a_verdict_comes_with_its_reads_and_a_query_that_reads_nothing_has_none() {
    let cluster = started();
    let configuration = || {
        ["postgresql.conf", "postgresql.auto.conf"]
            .map(|name| fs::read(cluster.data().join(name)).unwrap())
    };
    let before = configuration();
    let queries = format!("\u{feff}-- a title;\r\n\r\n{SCAN}\r\n  select ';'  ");

    let warm = json(advise(&cluster, &queries).arg("--json"));
    let [scan, constant] = [&warm["queries"][0], &warm["queries"][1]];
    assert_eq!(
        (&scan["line"], &scan["gain"]["pairs"]),
        (&json!(3), &json!(6))
    );
    assert!(
        scan["verdict"].is_string() && scan["blocks_read"].as_u64() > Some(2000),
        "{scan}"
    );
    assert!(
        scan["device_bytes"].as_u64().unwrap() < 20 << 20,
        "evicted unasked: {scan}"
    );
    assert!(
        constant["verdict"].is_null()
            && constant["no_verdict"].to_string().contains("read nothing")
    );
    assert!(
        warm["restart"].to_string().contains("io_max_combine_limit"),
        "{}",
        warm["restart"]
    );

    let cold = json(advise(&cluster, SCAN).args(["--json", "--evict"]));
    assert!(
        cold["queries"][0]["device_bytes"].as_u64() > Some(39_000_000),
        "{}",
        cold["queries"]
    );
    assert!(before == configuration());
}

#[test]
fn better_settings_are_recommended_with_their_gain() {
    let cluster = started();
    // A sleep stands in for a device that rewards depth, so that no noise can hide the gain.
    let query = "SELECT count(i), pg_sleep(CASE current_setting('effective_io_concurrency') WHEN '16' THEN 0.5 ELSE 0 END) FROM t";
    let printed = output(&mut advise(&cluster, query)).unwrap();
    assert!(
        printed.contains("Recommended, for a gain of") && printed.contains("faster"),
        "{printed}"
    );
    assert!(
        !printed.contains("\n  effective_io_concurrency = 16\n"),
        "{printed}"
    );
}

#[test]
fn nothing_is_recommended_when_the_present_settings_are_best() {
    let cluster = started();
    let present = "current_setting('effective_io_concurrency') = '16' AND current_setting('io_combine_limit') = '128kB'";
    let query =
        format!("SELECT count(i), pg_sleep(CASE WHEN {present} THEN 0 ELSE 0.1 END) FROM t");
    let printed = output(&mut advise(&cluster, &query)).unwrap();
    assert!(
        printed.contains("Nothing beat the present settings"),
        "{printed}"
    );
}

#[test]
fn no_statement_changes_anything_and_a_bad_one_spoils_no_other() {
    let cluster = started();
    let bad = [
        "DELETE FROM t",
        "COMMIT",
        "DROP TABLE t",
        "ALTER SYSTEM SET work_mem = '1GB'",
        "SELEC 1",
        "SELECT * FROM missing",
        "SELECT pg_sleep(600)",
    ];
    let queries = format!(
        "{};\nCREATE TABLE made AS SELECT 1;\n{SCAN}",
        bad.join(";\n")
    );
    let (report, said) = failure(advise(&cluster, &queries).args(["--timeout", "3s"]));
    assert!(
        said.contains("side effects") && said.contains("line 5"),
        "{said}"
    );
    let errors: Vec<_> = (0..bad.len())
        .map(|index| {
            report["queries"][index]["error"]
                .as_str()
                .expect(bad[index])
        })
        .collect();
    assert!(
        errors[0].contains("read-only") && errors[6].contains("--timeout"),
        "{errors:?}"
    );
    assert!(report["queries"][bad.len() + 1]["verdict"].is_string());
    let state = "SELECT count(*), to_regclass('made'), (SELECT count(*) FROM pg_file_settings WHERE name = 'work_mem') FROM t";
    assert_eq!(cluster.sql(state).unwrap(), "40000||0");

    let short =
        json(advise(&cluster, "SELECT pg_sleep(600)").args(["--json", "--budget", "300ms"]));
    assert!(
        short["recommended"].is_null() && short["notes"].to_string().contains("--budget"),
        "{short}"
    );
}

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
fn a_clamped_setting_and_a_tablespace_with_its_own_are_noticed() {
    let cluster = started();
    let folder = cluster.folder().join("space");
    fs::create_dir(&folder).unwrap();
    chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
    cluster
        .sql(&format!(
            "CREATE TABLESPACE fast LOCATION '{}' WITH (effective_io_concurrency = 7)",
            folder.display()
        ))
        .unwrap();
    cluster.sql("CREATE TABLE small TABLESPACE fast AS SELECT 1; ALTER ROLE postgres SET io_combine_limit = 64").unwrap();
    let printed = output(advise(&cluster, "TABLE small").arg("--evict")).unwrap();
    assert!(
        printed.contains("io_combine_limit is 64, but io_max_combine_limit clamps it to 16"),
        "{printed}"
    );
    assert!(
        printed.contains("tablespace fast has its own effective_io_concurrency of 7"),
        "{printed}"
    );
}

#[test]
fn a_server_out_of_sight_is_measured_but_not_probed() {
    let cluster = started();
    // From a PID namespace of its own, the server is as unseen as one on another host.
    let inner = advise(&cluster, SCAN);
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc", "env"])
        .arg(format!("PATH={}", bin().display()));
    let report = json(
        cluster
            .aim(&mut command)
            .arg(inner.get_program())
            .args(inner.get_args())
            .arg("--json"),
    );
    assert!(
        report["notes"].to_string().contains("remote") && report["kernel"].is_null(),
        "{report}"
    );
    assert!(
        report["queries"][0]["verdict"].is_string()
            && report["queries"][0]["device_bytes"].is_null()
    );
}

#[test]
fn passwords_work_as_in_psql_and_are_never_shown() {
    let cluster = started();
    cluster
        .sql("CREATE ROLE reader LOGIN PASSWORD 'right-s3cret'")
        .unwrap();
    cluster.stop().unwrap();
    fs::write(
        cluster.data().join("pg_hba.conf"),
        "local all all scram-sha-256",
    )
    .unwrap();
    cluster.start().unwrap();
    let as_reader = || {
        let mut command = advise(&cluster, "SELECT 'password=right-s3cret'");
        command.args(["-U", "reader"]).stdin(Stdio::null());
        command
    };
    for (dbname, cause) in [
        ("postgres", "PGPASSWORD"),
        (
            "dbname=postgres password=wrong-s3cret",
            "password authentication failed",
        ),
        ("password=wrong s3cret", "not a valid connection string"),
        (
            "postgresql://reader:wrong%s3cret@/postgres",
            "not a valid connection string",
        ),
    ] {
        let said = refusal(as_reader().args(["-d", dbname]));
        assert!(
            said.contains(cause) && !said.contains("s3cret"),
            "{dbname}: {said}"
        );
    }
    let by_string =
        json(as_reader().args(["--json", "-d", "dbname=postgres password=right-s3cret"]));
    let by_variable = output(as_reader().env("PGPASSWORD", "right-s3cret")).unwrap();
    assert!(!format!("{by_string}{by_variable}").contains("s3cret"));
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
