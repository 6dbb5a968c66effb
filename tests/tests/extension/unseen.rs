//! Looking ahead shows in nothing but time and counts of blocks.

use ringtune_tests::postgres::extension::VERSIONS;
use ringtune_tests::postgres::{Cluster, Session};

use crate::rig::{self, ALWAYS, BITMAP, INDEX, LOOP, Run};

/// All that the server says to these statements, notices and errors too, with hints on and off.
fn assert_same_words(cluster: &Cluster, setup: &str, statements: &str) -> String {
    let [hinted, stock] = ["on", "off"].map(|enabled| {
        let script =
            format!("BEGIN; {setup}; SET ringtune.enabled = {enabled}; {statements}; ROLLBACK");
        let output = cluster
            .psql()
            .args(["--command", &script])
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    });
    assert_eq!(hinted, stock, "{statements}");
    stock
}

const ROW_COUNTS: &str = "SELECT relname, pg_stat_get_xact_numscans(oid), \
    pg_stat_get_xact_tuples_returned(oid), pg_stat_get_xact_tuples_fetched(oid) \
    FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1";

fn check_outer_rows(cluster: &Cluster) {
    cluster
        .sql(
            "CREATE FUNCTION say(text, int) RETURNS bool LANGUAGE plpgsql STABLE COST 1 \
         AS $$ BEGIN RAISE NOTICE '% %', $1, $2; RETURN true; END $$",
        )
        .unwrap();
    let said = assert_same_words(
        cluster,
        LOOP,
        "SELECT say('joined', id) FROM o JOIN t USING (a) WHERE say('outer', i)",
    );
    assert!(said.contains("outer 600"));
    let said = assert_same_words(
        cluster,
        LOOP,
        "SELECT say('joined', id) FROM o JOIN t USING (a) WHERE 1 / (i - 40) < 5",
    );
    assert!(said.contains("joined") && said.contains("division by zero"));

    // The statistics tell how many outer rows were read.
    for statements in [
        "SELECT id FROM o JOIN t USING (a)",
        "SELECT id FROM o JOIN t USING (a) LIMIT 20",
        "SELECT EXISTS (SELECT FROM o JOIN t USING (a) WHERE id % 40 = 0)",
        "DECLARE c CURSOR FOR SELECT id FROM o JOIN t USING (a); FETCH 20 c",
        "DECLARE c SCROLL CURSOR FOR SELECT id FROM o JOIN t USING (a); MOVE ALL c; MOVE ABSOLUTE 0 c; FETCH 20 c",
        "DO $$ DECLARE x int; BEGIN SELECT id INTO x FROM o JOIN t USING (a) WHERE id % 40 = 0; END $$",
        "WITH j AS MATERIALIZED (SELECT id FROM o JOIN t USING (a)) SELECT * FROM j LIMIT 20",
        "SELECT n FROM generate_series(1, 5) n WHERE EXISTS (SELECT FROM o JOIN t USING (a) WHERE id % 40 = n)",
        "SELECT count(*) FROM (SELECT id FROM o JOIN t USING (a) LIMIT 20) s",
        "SELECT pad FROM t WHERE a < 900 ORDER BY a LIMIT 20",
    ] {
        let said = assert_same_words(cluster, LOOP, &format!("{statements}; {ROW_COUNTS}"));
        assert!(!said.contains("ERROR"), "{said}");
    }
}

fn check_inserted_rows(cluster: &Cluster) {
    let source = "CREATE TEMPORARY TABLE more AS SELECT -i AS id, \
        -i AS a FROM o; UPDATE more SET id = 7 WHERE a = -600";
    let insert = "INSERT INTO t SELECT * FROM more";
    for ending in [
        "",
        "ON CONFLICT DO NOTHING RETURNING id, a",
        "WHERE say('source', a) RETURNING say('new', a)",
    ] {
        let said = assert_same_words(cluster, source, &format!("{insert} {ending}"));
        assert!(
            said.contains("duplicate key") != ending.contains("CONFLICT"),
            "{said}"
        );
    }
}

fn check_locks(cluster: &Cluster) {
    let locks = "SELECT locktype, relation::regclass, page, tuple, mode FROM pg_locks \
        WHERE pid = pg_backend_pid() AND locktype <> 'virtualxid' ORDER BY 1, 2, 3, 4, 5";
    for (setup, statement) in [
        (INDEX, "SELECT id FROM t ORDER BY a LIMIT 10"),
        (LOOP, "SELECT id FROM o JOIN t USING (a) WHERE i < 12"),
    ] {
        let setup = format!("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; {setup}");
        let said = assert_same_words(cluster, &setup, &format!("{statement}; {locks}"));
        assert!(said.contains("SIReadLock"), "{said}");
    }
}

fn check_pins(cluster: &Cluster) {
    cluster.sql("CREATE EXTENSION pg_buffercache").unwrap();
    let pins = "SELECT relname, relforknumber, relblocknumber FROM pg_buffercache \
        JOIN pg_class USING (relfilenode) WHERE pinning_backends > 0 AND relfilenode > 16383 ORDER BY 1, 2, 3";
    for (setup, statement) in [
        (INDEX, "SELECT pad FROM t ORDER BY a"),
        (INDEX, "SELECT a FROM t ORDER BY a"),
        (
            &format!("{BITMAP}; SET effective_io_concurrency = 0"),
            "SELECT pad FROM t WHERE b < 90",
        ),
    ] {
        let statements = format!("DECLARE c CURSOR FOR {statement}; MOVE 500 c; {pins}");
        assert_ne!(assert_same_words(cluster, setup, &statements), "");
    }
}

#[test]
fn no_row_error_call_lock_pin_or_row_count_changes() {
    for major in VERSIONS {
        let cluster = rig::server(major, ALWAYS);
        check_outer_rows(&cluster);
        check_locks(&cluster);
        check_pins(&cluster);
        // Last, since it leaves dead entries that only the next scan will count.
        check_inserted_rows(&cluster);
    }
}

#[test]
fn outer_rows_are_queued_only_when_all_are_wanted_and_nothing_can_tell() {
    let cluster = rig::server(18, ALWAYS);
    let joined = "SELECT pad FROM o JOIN t USING (a)";
    let in_flight =
        |setup: &str, statement: &str| Run::of(&cluster, setup, statement).counts.in_flight;
    assert!(in_flight(LOOP, joined) > 10.0);
    assert!(in_flight(LOOP, &format!("{joined} LIMIT 500")) < 3.0);
    assert!(in_flight(LOOP, &format!("{joined} WHERE i + 1 > 0")) < 3.0);
    let serializable = format!("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; {LOOP}");
    assert!(in_flight(&serializable, joined) < 3.0);

    // Turning it off while rows are queued loses none of them.
    let mut session = Session::open(&cluster).unwrap();
    let switch = "set_config('ringtune.enabled', (i % 100 < 50)::text, false)";
    let counted = format!("{LOOP}; SELECT count({switch}), sum(id) FROM o JOIN t USING (a)");
    let stock = cluster.sql("SELECT count(*), sum(id) FROM o JOIN t USING (a)");
    assert_eq!(session.run(&counted).unwrap(), stock.unwrap());
}
