//! No password, literal or row is shown.

use std::fs;
use std::process::Stdio;

use ringtune_tests::postgres::output;
use ringtune_tests::product::{json, refusal};
use serde_json::Value;

use super::{advise, started};
use crate::rig::eventually;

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
fn a_failure_shows_its_code_and_number_and_no_literal_or_row() {
    let cluster = started();
    let objects = "CREATE TABLE private AS SELECT 's3cret' AS word; \
        CREATE FUNCTION raises() RETURNS int LANGUAGE plpgsql AS \
        $$BEGIN RAISE NOTICE 's3cret'; RAISE 'no %', (TABLE private); END$$";
    cluster.sql(objects).unwrap();
    let failing = [
        ("SELECT word::int FROM private", "22P02"),
        ("SELECT 's3cret'::date", "22007"),
        ("SELECT 4111222233334444::int", "22003"),
        ("SELECT \"s3cret\"", "42703"),
        ("s3cret", "42601"),
        ("SELECT raises()", "P0001"),
        // This one fails only once other settings are tried.
        (
            "SELECT count(i), (SELECT word::int FROM private WHERE current_setting('effective_io_concurrency') <> '16') FROM t",
            "22P02",
        ),
    ];
    let queries = failing.map(|(query, _)| query).join(";\n\n") + "; SELECT 4111222233334444";
    let file = cluster.folder().join("report.json");
    let mut command = advise(&cluster, &queries);
    let output = command
        .arg(format!("--json={}", file.display()))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    let saved = fs::read(file).unwrap();
    let report: Value = serde_json::from_slice(&saved).unwrap();
    for shown in [output.stdout, output.stderr, saved] {
        let shown = String::from_utf8(shown).unwrap();
        assert!(
            !shown.contains("s3cret") && !shown.contains("4111222"),
            "{shown}"
        );
    }
    for (index, (_, code)) in failing.iter().enumerate() {
        let query = &report["queries"][index];
        assert_eq!(query["number"], index + 1);
        assert!(query["error"].to_string().contains(code), "{query}");
    }
}

#[test]
fn a_password_does_not_stay_in_the_command_line() {
    let cluster = started();
    let uri = "postgresql://postgres:s3cret@/postgres";
    for arguments in [
        &["-d", uri][..],
        &["--dbname=postgres:///postgres?password=s3cret"],
        &["-ddbname=postgres password=s3cret", "--no-probes"],
    ] {
        let mut command = advise(&cluster, "SELECT pg_sleep(600)");
        let mut advising = command
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let sleepers = |what| {
            let query = format!("SELECT {what} FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
            cluster.sql(&query).unwrap()
        };
        eventually("the query runs", || !sleepers("pid").is_empty());
        let shown = fs::read_to_string(format!("/proc/{}/cmdline", advising.id())).unwrap();
        sleepers("pg_terminate_backend(pid, 60000)");
        advising.wait().unwrap();
        assert!(
            shown.contains("advise") && !shown.contains("s3cret"),
            "{shown}"
        );
    }
    for misplaced in [&[uri][..], &["-h", uri], &["-U", uri]] {
        let said = refusal(advise(&cluster, "SELECT 1").args(misplaced));
        assert!(said.contains("-d") && !said.contains("s3cret"), "{said}");
    }
}
