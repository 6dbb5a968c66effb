//! Hints change no result, whatever else happens meanwhile. The library runs under AddressSanitizer
//! and UndefinedBehaviorSanitizer here.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use ringtune_tests::postgres::extension::Counts;
use ringtune_tests::postgres::{Cluster, Session, bin_of, output};

use crate::queries;
use crate::rig::{self, ALWAYS, BITMAP, INDEX, LOOP, Run};

const SANITIZERS: &str = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all";

fn start_sanitized(cluster: &Cluster) {
    let runtime = output(Command::new("cc").arg("-print-file-name=libasan.so")).unwrap();
    let starter = cluster.folder().join("start_sanitizer.so");
    rig::compile(
        "start_sanitizer.c",
        &["-shared", "-fPIC", "-Wl,-z,initfirst"],
        &starter,
    );
    let runtime = format!("{runtime} {}", starter.display());
    let variables = [
        ("LD_PRELOAD", runtime.as_str()),
        ("ASAN_OPTIONS", "detect_leaks=0"),
    ];
    cluster.start_with(&variables).unwrap();
}

fn sorted_rows(session: &mut Session, cluster: &Cluster, statements: &str) -> Vec<String> {
    let rows = session.run(statements);
    let rows = rows.unwrap_or_else(|error| panic!("{error}\n{}", cluster.logged()));
    let mut rows: Vec<_> = rows.lines().map(String::from).collect();
    rows.sort();
    rows
}

/// Runs random statements with hints and without, each pair under one snapshot.
fn compare(cluster: &Cluster, seed: u64, count: usize, isolations: &[&str]) {
    let mut random = Rng::with_seed(seed);
    let mut session = Session::open(cluster).unwrap();
    let mut with_rows = 0;
    for isolation in isolations.iter().cycle().take(count) {
        let (setup, statements) = queries::random(&mut random);
        let begin = format!("BEGIN ISOLATION LEVEL {isolation} READ ONLY; {setup}");
        let hinted = sorted_rows(&mut session, cluster, &format!("{begin}; {statements}"));
        let stock = format!("SET ringtune.enabled = off; {statements}; ROLLBACK");
        let stock = sorted_rows(&mut session, cluster, &stock);
        assert!(hinted == stock, "seed {seed}: {begin}; {statements}");
        with_rows += usize::from(!stock.is_empty());
    }
    let counts = Counts::of(&mut session).unwrap();
    assert!(
        with_rows > count / 2 && counts.used > 20 * count as u64,
        "{with_rows}, {counts:?}"
    );
}

/// Splits and deletes index pages, moves rows and truncates, until it is told to stop.
fn churn(cluster: &Cluster, stop: &AtomicBool) {
    let mut random = Rng::with_seed(7);
    let mut session = Session::open(cluster).unwrap();
    for first in (50_000..)
        .step_by(1000)
        .take_while(|_| !stop.load(Ordering::Relaxed))
    {
        let (a, b) = (random.u32(..40_000), random.u32(..2000));
        let statements = format!(
            "SET ringtune.debug_always = off; \
             UPDATE t SET b = {b}, d = d / 2 WHERE a BETWEEN {a} AND {a} + 100; \
             INSERT INTO t SELECT i, i, {b}, 'k{b}' || i, {b} FROM generate_series({first}, {first} + 500) i; \
             DELETE FROM t WHERE id BETWEEN {first} - 1000 AND {first} - 1 AND id > 40000; \
             TRUNCATE empty; VACUUM (INDEX_CLEANUP ON) t; SELECT pg_sleep(0.1)"
        );
        session.run(&statements).unwrap();
    }
}

fn compare_under_churn(
    cluster: &Cluster,
    primary: &Cluster,
    seed: u64,
    count: usize,
    isolations: &[&str],
) {
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| churn(primary, &stop));
        let compared = scope
            .spawn(|| compare(cluster, seed, count, isolations))
            .join();
        stop.store(true, Ordering::Relaxed);
        compared.unwrap();
    });
}

/// Cancels statements at many points, and raises errors that are caught. The session goes on.
fn interrupt(cluster: &Cluster) {
    let mut session = Session::open(cluster).unwrap();
    let statements = [
        (INDEX, "PERFORM pad FROM t WHERE a > 0"),
        (BITMAP, "PERFORM pad FROM t WHERE b < 500"),
        (
            LOOP,
            "PERFORM u.pad FROM o JOIN t USING (b) JOIN t u ON u.a = t.id",
        ),
    ];
    for (setup, statement) in statements {
        for milliseconds in [20, 23, 31, 47] {
            let cancelled = format!(
                "RESET ALL; {setup}; SET statement_timeout = {milliseconds}; \
                 DO $$ BEGIN LOOP {statement}; END LOOP; EXCEPTION WHEN query_canceled THEN END $$; \
                 RESET statement_timeout"
            );
            // The limit can also strike outside the block.
            session
                .run(&format!("\\unset ON_ERROR_STOP\n{cancelled}"))
                .unwrap();
        }
        let failing = statement.replacen("PERFORM ", "PERFORM 1 / (random() < 0.99)::int, ", 1);
        let caught = format!(
            "RESET ALL; {setup}; CREATE OR REPLACE FUNCTION pg_temp.fails() RETURNS bool LANGUAGE plpgsql AS \
             $$ BEGIN {failing}; RETURN false; EXCEPTION WHEN division_by_zero THEN RETURN true; END $$; \
             SELECT count(pad) FROM t WHERE d < 5 AND (id % 8 > 0 OR pg_temp.fails())"
        );
        let expected = cluster.sql("SELECT count(pad) FROM t WHERE d < 5").unwrap();
        assert_eq!(session.run(&caught).unwrap(), expected);
    }
}

/// A table of two segment files, one row to a page, whose scans reach both ends of both.
fn cross_segments(cluster: &Cluster) {
    cluster
        .sql(
            "CREATE UNLOGGED TABLE big (id int, k int, pad text) WITH (fillfactor = 10); \
         INSERT INTO big SELECT i, i % 331, repeat('x', 500) FROM generate_series(1, 132069) i; \
         CREATE INDEX ON big (id); CREATE INDEX ON big (k)",
        )
        .unwrap();
    assert!(
        cluster
            .relation_file("big")
            .unwrap()
            .with_extension("1")
            .exists()
    );
    for (setup, condition, rows) in [
        (INDEX, "k = 0", 399),
        (BITMAP, "k = 0", 399),
        (INDEX, "id > 130069 ORDER BY id DESC", 2000),
    ] {
        let run = Run::of(
            cluster,
            setup,
            &format!("SELECT pad FROM big WHERE {condition}"),
        );
        assert_eq!(run.plan["Actual Rows"].as_f64(), Some(f64::from(rows)));
        assert!(run.counts.used > 300, "{condition}: {:?}", run.counts);
    }
    cluster.sql("DROP TABLE big").unwrap();
}

fn standby_of(primary: &Cluster, major: u32) -> Cluster {
    let standby = Cluster::with_default_io(&bin_of(major)).unwrap();
    fs::remove_dir_all(standby.data()).unwrap();
    let mut backup = standby.command("pg_basebackup");
    backup.args([
        "--write-recovery-conf",
        "--checkpoint=fast",
        "--no-sync",
        "--host",
    ]);
    output(
        backup
            .arg(primary.folder())
            .arg("--pgdata")
            .arg(standby.data()),
    )
    .unwrap();
    let socket = format!("unix_socket_directories = '{}'", standby.folder().display());
    standby
        .configure(&format!("{socket}\nmax_standby_streaming_delay = -1"))
        .unwrap();
    start_sanitized(&standby);
    standby
}

fn hints_change_no_result(major: u32) {
    let settings = format!("{ALWAYS}\nwal_level = replica\nmax_wal_senders = 2");
    let cluster = rig::configured(major, SANITIZERS, &settings);
    start_sanitized(&cluster);
    rig::fill(&cluster);
    let (seed, isolations) = (
        u64::from(major),
        ["REPEATABLE READ", "REPEATABLE READ", "SERIALIZABLE"],
    );
    compare_under_churn(&cluster, &cluster, seed, 150, &isolations);
    interrupt(&cluster);
    let standby = standby_of(&cluster, major);
    compare_under_churn(&standby, &cluster, seed + 100, 40, &isolations[..1]);
    cross_segments(&cluster);
    for log in [cluster.logged(), standby.logged()] {
        let signs = [
            "Sanitizer",
            "runtime error",
            "terminated by",
            "WARNING",
            "ringtune:",
        ];
        assert!(!signs.iter().any(|sign| log.contains(sign)), "{log}");
    }
}

#[test]
fn hints_change_no_result_on_15() {
    hints_change_no_result(15);
}

#[test]
fn hints_change_no_result_on_16() {
    hints_change_no_result(16);
}

#[test]
fn hints_change_no_result_on_17() {
    hints_change_no_result(17);
}

#[test]
fn hints_change_no_result_on_18() {
    hints_change_no_result(18);
}
