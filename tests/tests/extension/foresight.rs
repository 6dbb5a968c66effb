//! For each shape of scan: nearly every block that it reads was hinted, and nearly every hint used.

use ringtune_tests::postgres::Cluster;
use ringtune_tests::postgres::extension::VERSIONS;

use crate::rig::{self, ALWAYS, BITMAP, INDEX, LOOP, PARALLEL, Run};

/// The node that a statement is about, how to get it, and the statement.
const SHAPES: &[(&str, &str, &str)] = &[
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE a BETWEEN 100 AND 2100",
    ),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE a < 2000 AND id % 500 = 0",
    ),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE a > 38000::bigint ORDER BY a DESC",
    ),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE id < 20000 ORDER BY id DESC",
    ),
    ("Index Scan", INDEX, "SELECT pad FROM t WHERE b < 100"),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE b > 1900 ORDER BY b NULLS FIRST",
    ),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE (b, a) < (100, 500)",
    ),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE c < 'k12' ORDER BY c DESC NULLS LAST",
    ),
    ("Index Scan", INDEX, "SELECT pad FROM t WHERE d > 4750"),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE a = ANY (ARRAY(SELECT a FROM o))",
    ),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE b = ANY (ARRAY(SELECT b FROM o WHERE i < 99)) AND a > 900",
    ),
    (
        "Index Scan",
        INDEX,
        "SELECT pad FROM t WHERE a = ANY (ARRAY(SELECT a FROM o)) ORDER BY a DESC",
    ),
    (
        "Merge Append",
        INDEX,
        "SELECT pad FROM p WHERE a < 1200 ORDER BY a",
    ),
    ("Bitmap Heap Scan", BITMAP, "SELECT pad FROM t WHERE b < 40"),
    (
        "Bitmap Heap Scan",
        BITMAP,
        "SELECT pad FROM t WHERE b < 40 AND id < 0 + length(pad)",
    ),
    (
        "BitmapOr",
        BITMAP,
        "SELECT pad FROM t WHERE b < 20 OR d < 40",
    ),
    ("Nested Loop", LOOP, "SELECT pad FROM o JOIN t USING (a)"),
    (
        "Nested Loop",
        LOOP,
        "SELECT pad FROM o LEFT JOIN t USING (c)",
    ),
    (
        "Nested Loop",
        LOOP,
        "SELECT pad FROM o JOIN t USING (b) WHERE i < 100 AND t.a > 500",
    ),
    (
        "Nested Loop",
        LOOP,
        "SELECT u.pad FROM o JOIN t USING (a) JOIN t u ON u.a = t.id",
    ),
    (
        "Nested Loop",
        LOOP,
        "SELECT i FROM o WHERE NOT EXISTS (SELECT FROM t WHERE t.a = o.a AND pad > '')",
    ),
    (
        "Nested Loop",
        LOOP,
        "SELECT pad FROM o JOIN t USING (a) ORDER BY 1 LIMIT 1",
    ),
    (
        "Aggregate",
        INDEX,
        "SELECT (SELECT max(pad) FROM t WHERE b = o.b) FROM o WHERE i < 100",
    ),
    (
        "Aggregate",
        BITMAP,
        "SELECT (SELECT max(pad) FROM t WHERE b BETWEEN o.b AND o.b + 4) FROM o WHERE i < 20",
    ),
];

/// A block that is read again, after shared buffers have lost it, rightly gets no second hint.
fn assert_foreseen(run: &Run, node: &str, what: &str) {
    let (counts, reads) = (run.counts, run.reads());
    assert!(run.has(node), "{what}: no {node} in {}", run.plan);
    assert!(
        reads > 300 && counts.used * 10 >= reads * 6,
        "{what}: {counts:?} of {reads} reads"
    );
    assert!(counts.wasted * 100 < counts.hinted, "{what}: {counts:?}");
}

fn check_shapes(cluster: &Cluster, major: u32) {
    let check = |node, setup: &str, statement| {
        let run = Run::of(cluster, setup, statement);
        assert_foreseen(&run, node, &format!("{major}: {statement}"));
        run
    };
    for (node, setup, statement) in SHAPES {
        check(node, setup, statement);
    }
    for (node, setup) in [("Index Scan", INDEX), ("Bitmap Heap Scan", BITMAP)] {
        let only_workers = format!("{setup}; {PARALLEL}; SET parallel_leader_participation = off");
        let run = check(node, &only_workers, "SELECT max(pad) FROM t WHERE d < 150");
        let launched = |node: &&serde_json::Value| node["Workers Launched"].as_u64() > Some(0);
        assert!(run.nodes().iter().any(launched), "{}", run.plan);
        let explained = run
            .nodes()
            .into_iter()
            .filter_map(|node| node["Hinted Blocks"].as_u64());
        assert!(
            major < 18 || explained.sum::<u64>() == run.counts.hinted,
            "{}",
            run.plan
        );
    }
    let copy = "CREATE TEMPORARY TABLE more AS \
        SELECT 40000 + i AS id, 50000 + i AS a, b::bigint, c::text, (i * 8.1)::numeric(6, 1) AS d FROM o";
    let run = Run::of(cluster, copy, "INSERT INTO t SELECT * FROM more");
    assert!(
        run.counts.used > 100 && run.counts.wasted == 0,
        "{major}: {:?}",
        run.counts
    );
    check("ModifyTable", INDEX, "DELETE FROM t WHERE a < 2000");
    check("Nested Loop", LOOP, "DELETE FROM t USING o WHERE t.a = o.a");
    // That has left few pages all visible.
    let run = check("Index Only Scan", INDEX, "SELECT a FROM t WHERE a > 38000");
    assert!(run.plan["Heap Fetches"].as_u64() > Some(300));

    cluster.sql("DELETE FROM t WHERE a < 3000").unwrap();
    check("Index Scan", INDEX, "SELECT pad FROM t WHERE a < 3000");
    cluster.sql("VACUUM t").unwrap();
    let visible = Run::of(
        cluster,
        INDEX,
        "SELECT a FROM t WHERE a > 0 ORDER BY a DESC",
    );
    let counts = visible.counts;
    assert!(
        (80..120).contains(&counts.hinted) && counts.wasted == 0,
        "leaves alone: {counts:?}"
    );
}

#[test]
fn every_shape_is_foreseen_on_every_version() {
    for major in VERSIONS {
        check_shapes(&rig::server(major, ALWAYS), major);
    }
}

#[test]
fn a_scan_that_stops_early_wastes_no_more_than_it_used_and_eight() {
    let cluster = rig::server(18, ALWAYS);
    for limit in [1, 2, 9, 50, 400] {
        for (setup, statement) in [
            (INDEX, "SELECT pad FROM t ORDER BY a LIMIT $"),
            (INDEX, "SELECT pad FROM t ORDER BY id DESC LIMIT $"),
            (INDEX, "SELECT a FROM t ORDER BY a DESC LIMIT $"),
            (BITMAP, "SELECT pad FROM t WHERE b < 40 LIMIT $"),
            (
                INDEX,
                "SELECT * FROM o, LATERAL (SELECT pad FROM t WHERE t.a > o.a ORDER BY a LIMIT $) s WHERE i < 30",
            ),
        ] {
            let statement = statement.replace('$', &limit.to_string());
            let counts = Run::of(&cluster, setup, &statement).counts;
            assert!(
                counts.hinted > 0 && counts.wasted <= counts.used + 8,
                "{statement}: {counts:?}"
            );
        }
    }
    // Rescans that are all cut short soon stop guessing at more.
    let firsts = "SELECT ARRAY(SELECT pad FROM t WHERE t.a > o.a ORDER BY a LIMIT 3) FROM o";
    let counts = Run::of(&cluster, INDEX, firsts).counts;
    assert!(
        counts.used > 1000 && counts.wasted * 4 < counts.used,
        "{counts:?}"
    );
}

#[test]
fn runs_repeats_and_other_kinds_of_index_get_no_hints() {
    let cluster = rig::server(18, ALWAYS);
    let forward = Run::of(&cluster, INDEX, "SELECT pad FROM t WHERE id > 100");
    assert!(
        forward.reads() > 2000 && forward.counts.hinted < 100,
        "{:?}",
        forward.counts
    );

    cluster.sql("CREATE TABLE few AS SELECT i % 50 AS k, repeat('x', 500) AS pad FROM generate_series(1, 3000) i; \
        CREATE INDEX ON few (k); CREATE INDEX ON t USING hash ((id % 20))").unwrap();
    let repeats = Run::of(&cluster, INDEX, "SELECT pad FROM few WHERE k >= 0");
    let pages: u64 = cluster
        .sql("SELECT pg_total_relation_size('few') / 8192")
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        (1..=pages).contains(&repeats.counts.hinted),
        "{:?} of {pages}",
        repeats.counts
    );

    let hashed = Run::of(&cluster, INDEX, "SELECT pad FROM t WHERE id % 20 = 3");
    assert!(hashed.has("Index Scan") && hashed.reads() > 1000 && hashed.counts.hinted == 0);
}

#[test]
fn a_scan_under_a_custom_node_is_foreseen() {
    let cluster = rig::server(18, ALWAYS);
    let library = cluster.folder().join("custom_scan.so");
    let options = ["-shared", "-fPIC", "-D_GNU_SOURCE", &rig::headers(18)];
    rig::compile("custom_scan.c", &options, &library);
    let setup = format!("{INDEX}; LOAD '{}'", library.display());
    let run = Run::of(&cluster, &setup, "SELECT pad FROM t WHERE a < 2000");
    assert_foreseen(&run, "Custom Scan", "under a custom scan");
}
