//! Seeded random statements over the tables of `tables.sql`, whose rows depend on no plan.

use fastrand::Rng;

use crate::rig::{BITMAP, INDEX, LOOP, PARALLEL};

const MERGE: &str = "SET enable_hashjoin = off; SET enable_nestloop = off; SET enable_sort = off";

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn value(column: &str, place: f64) -> String {
    match column {
        "b" => format!("{}", (place * 2000.0) as i16),
        "c" => format!("'k{}'", 1000 + (place * 8000.0) as u32),
        "d" => format!("{:.2}", place * 5000.0),
        _ => format!("{}::bigint", (place * 40000.0) as u32),
    }
}

/// A condition on an indexed column of `t` that few rows meet, and that column.
fn condition(random: &mut Rng) -> (&'static str, String) {
    let column = pick(random, &["id", "a", "b", "c", "d"]);
    let (start, width) = (random.f64(), random.f64() * 0.03);
    let (low, high) = (value(column, start), value(column, start + width));
    let list = |random: &mut Rng, column| {
        let values = (0..random.usize(1..60)).map(|_| value(column, random.f64()));
        values.collect::<Vec<_>>().join(", ")
    };
    let text = match random.usize(..9) {
        0 => format!("t.{column} = {low}"),
        1 => format!("t.{column} IS NULL"),
        2 => format!("t.{column} IN ({}, NULL)", list(random, column)),
        3 => format!("t.{column} < {}", value(column, width)),
        4 => format!("t.{column} >= {}", value(column, 1.0 - width)),
        5 => format!(
            "t.b IN ({}) AND t.a < {}",
            list(random, "b"),
            value("a", start)
        ),
        6 => format!(
            "(t.b, t.a) <= ({}, {})",
            value("b", width),
            value("a", start)
        ),
        7 => format!(
            "t.b < {} AND t.a IN ({})",
            value("b", start),
            list(random, "a")
        ),
        _ => format!("t.{column} > {low} AND t.{column} <= {high}"),
    };
    (column, text)
}

fn outer_rows(random: &mut Rng) -> String {
    let count = random.u32(..200);
    match random.usize(..6) {
        0 => format!("(SELECT * FROM o ORDER BY a, i LIMIT {count}) o"),
        1 => format!("(SELECT DISTINCT a, b, c, i FROM o WHERE i < {count}) o"),
        2 => {
            format!("(SELECT * FROM o WHERE i < {count} UNION ALL SELECT * FROM o WHERE i > 550) o")
        }
        3 => format!(
            "(SELECT i, i * 9 AS a, i % 7 AS b, 'k' || i AS c FROM generate_series(1, {count}) i) o"
        ),
        _ => format!("(SELECT * FROM o WHERE i % 3 = 0 AND i < {count} * 3) o"),
    }
}

/// Settings for the planner, and statements that print rows in any order.
pub fn random(random: &mut Rng) -> (String, String) {
    let (column, condition) = condition(random);
    let shown = pick(
        random,
        &["t.id, left(t.pad, 4)", "t.a", "t.b, t.a", "t.c, t.d"],
    );
    let order = pick(random, &["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
    let filter = pick(random, &["true", "true", "t.id % 9 = 0", "t.pad < '2'"]);
    let (outer, key) = (outer_rows(random), pick(random, &["a", "b", "c"]));
    let (limit, not) = (random.u32(1..60), pick(random, &["", "NOT"]));
    let join = pick(random, &["JOIN", "LEFT JOIN"]);
    let scan = pick(random, &[INDEX, BITMAP]);
    let rows = format!("FROM t WHERE {condition} AND {filter}");
    let joined = format!("FROM {outer} {join} t ON t.{key} = o.{key} AND {filter}");
    let (setup, statements) = match random.usize(..12) {
        0 => (
            INDEX,
            format!("SELECT {shown} {rows} ORDER BY t.{column} {order}"),
        ),
        1 => (
            INDEX,
            format!("SELECT t.{column} {rows} ORDER BY 1 {order} LIMIT {limit}"),
        ),
        2 => (
            INDEX,
            format!(
                "DECLARE c SCROLL CURSOR FOR SELECT t.{column} {rows} ORDER BY 1 {order}; FETCH {limit} c; \
             FETCH BACKWARD {} c; FETCH 300 c; FETCH LAST c; FETCH BACKWARD {limit} c; CLOSE c",
                random.u32(1..60)
            ),
        ),
        3 => (
            scan,
            format!("SELECT id FROM p WHERE a BETWEEN {limit} * 600 AND {limit} * 620"),
        ),
        4 | 5 => (LOOP, format!("SELECT o.i, {shown} {joined}")),
        6 => (
            LOOP,
            format!(
                "SELECT o.i, u.id, e.a {joined} {join} t u ON u.a = t.id LEFT JOIN empty e ON e.a = u.a"
            ),
        ),
        7 => (
            LOOP,
            format!(
                "SELECT o.i FROM {outer} WHERE {not} EXISTS (SELECT FROM t WHERE t.{key} = o.{key} AND {filter})"
            ),
        ),
        8 => (
            LOOP,
            format!(
                "SELECT n, (SELECT sum(t.id) {joined} WHERE o.i > n) FROM generate_series(1, 90, 30) n"
            ),
        ),
        9 => (
            LOOP,
            format!(
                "DECLARE c SCROLL CURSOR FOR SELECT o.i {joined}; MOVE {limit} c; MOVE ALL c; MOVE ABSOLUTE 0 c; FETCH ALL c; CLOSE c"
            ),
        ),
        10 => (
            MERGE,
            format!("SELECT u.id, t.id FROM t u JOIN t USING (c) WHERE u.c < 'k105' AND {filter}"),
        ),
        _ => (scan, format!("SELECT {shown} {rows}")),
    };
    let parallel = pick(random, &[PARALLEL, "", "", "", ""]);
    let memory = pick(random, &["64kB", "4MB"]);
    let depth = pick(random, &[1, 3, 128, 128, 1024]);
    let setup =
        format!("{setup}; {parallel}; SET work_mem = '{memory}'; SET ringtune.max_depth = {depth}");
    (setup, statements)
}
