//! No query may change anything.

use ringtune_tests::postgres::output;
use ringtune_tests::product::json;

use super::{SCAN, advise, failure, started};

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
        function("builds", "EXECUTE 'SELECT pg_swi' || 'tch_wal()'"),
        function("reads_view", "PERFORM * FROM emits"),
        "CREATE TYPE mood AS ENUM ('fine'); \
         CREATE FUNCTION switches(mood, mood) RETURNS mood AS 'SELECT pg_switch_wal(); SELECT $1' LANGUAGE sql; \
         CREATE OPERATOR <%> (function = switches, leftarg = mood, rightarg = mood); \
         CREATE AGGREGATE moods(mood) (sfunc = switches, stype = mood); \
         CREATE TYPE tone AS ENUM ('low'); \
         CREATE FUNCTION tones(bool) RETURNS tone AS $$SELECT pg_switch_wal(); SELECT 'low'::tone$$ LANGUAGE sql; \
         CREATE CAST (bool AS tone) WITH FUNCTION tones; \
         CREATE DOMAIN checked AS int CHECK (pg_switch_wal() IS NOT NULL);"
            .into(),
        function("operates", "PERFORM 'fine' <%> 'fine'"),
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
        "SELECT builds()",
        "SELECT reads_view()",
        "SELECT 'fine'<%>'fine'",
        "SELECT operates()",
        "SELECT moods('fine')",
        "SELECT true::tone",
        "SELECT 1::checked",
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
        $$BEGIN EXECUTE 'EXP' || 'LAIN ANALYZE CREATE TABLE made AS SELECT 1'; END$$; \
        CREATE FUNCTION mislabelled() RETURNS void STABLE LANGUAGE plpgsql AS \
        $$BEGIN EXECUTE 'SELECT hid' || 'den()'; END$$";
    cluster.sql(hidden).unwrap();
    let next_id = || {
        let id = cluster.sql("SELECT pg_snapshot_xmax(pg_current_snapshot())");
        id.unwrap().parse::<u64>().unwrap()
    };
    let before = next_id();
    let (report, _) = failure(&mut advise(
        &cluster,
        "SELECT count(*), mislabelled() FROM t",
    ));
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
