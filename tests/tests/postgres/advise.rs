//! `advise postgres`, against a real server.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use ringtune_tests::postgres::{Cluster, bin, output};
use ringtune_tests::product::{NOBODY, json, refusal, require_root, ringtune, unprivileged};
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
    assert!(said.contains("query 5, line 5: SQLSTATE 42601"), "{said}");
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

#[test]
fn every_way_to_write_is_refused_before_it_runs() {
    let cluster = started();
    let file = cluster.folder().join("written");
    let function = |name: &str, body: &str| {
        format!(
            "CREATE FUNCTION {name}() RETURNS int LANGUAGE plpgsql AS $$BEGIN {body}; RETURN 1; END$$;"
        )
    };
    let objects = [
        "CREATE SEQUENCE s; CREATE MATERIALIZED VIEW m AS SELECT 1;".into(),
        "CREATE VIEW emits AS SELECT pg_logical_emit_message(false, 'a', 'b');".into(),
        function("deletes", "DELETE FROM t"),
        function(
            "explains",
            "EXECUTE 'EXPLAIN ANALYZE CREATE TABLE made AS TABLE t'",
        ),
        function("copies", &format!("COPY t TO '{}'", file.display())),
        function("\"Inner one\"", "PERFORM PG_SWITCH_WAL ()"),
        function("outer_one", "PERFORM \"Inner one\"()"),
    ];
    cluster.sql(&objects.concat()).unwrap();
    let writes = [
        "CREATE TABLE made AS TABLE t",
        "/* a */ create unlogged table made as table t",
        "CREATE TEMP TABLE made AS TABLE t",
        "CREATE MATERIALIZED VIEW made AS TABLE t",
        "REFRESH MATERIALIZED VIEW m",
        "SELECT * INTO made FROM t",
        "SELECT * INTO TEMP made FROM t",
        "(SELECT * INTO made FROM t) UNION ALL TABLE t",
        "WITH w AS (TABLE t) SELECT * INTO made FROM w",
        "WITH w AS (DELETE FROM t RETURNING i) TABLE w",
        "INSERT INTO t TABLE t",
        "MERGE INTO t USING (SELECT) u ON true WHEN MATCHED THEN DELETE",
        "SELECT * FROM t FOR UPDATE",
        "EXPLAIN ANALYZE CREATE TABLE made AS TABLE t",
        "SELECT nextval('s')",
        "SELECT lo_create(0)",
        "SELECT txid_current()",
        "SELECT pg_create_physical_replication_slot('made')",
        "VALUES (NULL), (pg_switch_wal())",
        "TABLE emits",
        "SELECT deletes()",
        "SELECT explains()",
        "SELECT copies()",
        "SELECT outer_one()",
    ];
    // Reading a catalog for the first time sets hint bits, which are logged, so count other records.
    cluster.sql("CREATE EXTENSION pg_walinspect").unwrap();
    let start = cluster.sql("SELECT pg_current_wal_insert_lsn()").unwrap();
    let (report, _) = failure(&mut advise(&cluster, &writes.join(";\n")));
    for (write, query) in writes.iter().zip(report["queries"].as_array().unwrap()) {
        let error = query["error"].as_str().expect(write);
        assert!(error.contains("read-only"), "{write}: {error}");
    }
    cluster.sql("CHECKPOINT").unwrap();
    let written = format!(
        "SELECT DISTINCT resource_manager, record_type FROM pg_get_wal_records_info('{start}', 'FF/0') \
         WHERE record_type !~ '^(FPI_FOR_HINT|PRUNE|CHECKPOINT|RUNNING_XACTS)' \
         UNION SELECT 'slot', slot_name FROM pg_replication_slots"
    );
    assert_eq!(cluster.sql(&written).unwrap(), "");
    assert!(!file.exists());
}

#[test]
fn a_write_that_cannot_be_foreseen_runs_only_once() {
    let cluster = started();
    let hidden = "CREATE FUNCTION hidden() RETURNS void LANGUAGE plpgsql AS \
        $$BEGIN EXECUTE 'EXP' || 'LAIN ANALYZE CREATE TABLE made AS SELECT 1'; END$$";
    cluster.sql(hidden).unwrap();
    let next_id = || {
        let id = cluster.sql("SELECT pg_snapshot_xmax(pg_current_snapshot())");
        id.unwrap().parse::<u64>().unwrap()
    };
    let before = next_id();
    let (report, _) = failure(&mut advise(&cluster, "SELECT count(*), hidden() FROM t"));
    assert!(report["queries"][0]["error"].to_string().contains("wrote"));
    assert_eq!(next_id(), before + 1);
}

#[test]
fn a_query_that_only_looks_like_a_write_is_run() {
    let cluster = started();
    let reader = "CREATE FUNCTION reader() RETURNS int LANGUAGE plpgsql AS \
        $$DECLARE n int; BEGIN SELECT i INTO n FROM t LIMIT 1; RETURN n; END$$";
    cluster.sql(reader).unwrap();
    let queries =
        "SELECT 'nextval(1) INTO made' AS \"into\" -- setval(\n, random(), clock_timestamp();
        SELECT reader(), pg_relation_size('t'); (VALUES (1), (2)) ORDER BY 1;
        WITH w AS (SELECT FROM t TABLESAMPLE SYSTEM (0)) TABLE w; TABLE pg_stat_activity";
    output(&mut advise(&cluster, queries)).unwrap();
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
