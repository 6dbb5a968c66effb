//! The statements that are measured.

#[derive(Clone, Copy)]
pub struct Query {
    pub name: &'static str,
    /// Makes the planner choose the shape that the query is about. Both rivals get it.
    pub plan: &'static str,
    pub text: &'static str,
}

const INDEX: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET max_parallel_workers_per_gather = 0";
const BITMAP: &str =
    "SET enable_seqscan = off; SET enable_indexscan = off; SET max_parallel_workers_per_gather = 0";
const LOOP: &str = "SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off; \
    SET max_parallel_workers_per_gather = 0";

const fn query(name: &'static str, plan: &'static str, text: &'static str) -> Query {
    Query { name, plan, text }
}

pub const SCATTERED: Query = query(
    "scattered",
    INDEX,
    "SELECT sum(length(pad)) FROM wide WHERE scattered BETWEEN 5000 AND 6900",
);
pub const BITMAP_SCAN: Query = query(
    "bitmap",
    BITMAP,
    "SELECT sum(length(pad)) FROM wide WHERE grouped BETWEEN 5000 AND 5310",
);

/// Over `bench.sql`.
pub const SHAPES: &[Query] = &[
    SCATTERED,
    query(
        "filtered",
        INDEX,
        "SELECT sum(length(pad)) FROM wide WHERE scattered BETWEEN 5000 AND 6900 AND next % 500 = 0",
    ),
    query(
        "limit-50",
        INDEX,
        "SELECT length(pad) FROM wide WHERE scattered > 5000 ORDER BY scattered LIMIT 50",
    ),
    query(
        "backward",
        INDEX,
        "SELECT sum(length(pad)) FROM (SELECT pad FROM wide WHERE ordered BETWEEN 100000 AND 160000 ORDER BY ordered DESC) s",
    ),
    query(
        "forward",
        INDEX,
        "SELECT sum(length(pad)) FROM wide WHERE ordered BETWEEN 100000 AND 300000",
    ),
    query(
        "index-only",
        INDEX,
        "SELECT sum(ordered) FROM (SELECT ordered FROM wide WHERE ordered BETWEEN 100000 AND 300000 ORDER BY 1 DESC) s",
    ),
    query(
        "array",
        INDEX,
        "SELECT sum(length(pad)) FROM wide WHERE scattered = ANY (ARRAY(SELECT key FROM probe WHERE i <= 500))",
    ),
    BITMAP_SCAN,
    query(
        "dense-bitmap",
        BITMAP,
        "SELECT sum(length(pad)) FROM wide WHERE grouped BETWEEN 5000 AND 11000",
    ),
    query(
        "loop-unique",
        LOOP,
        "SELECT sum(length(pad)) FROM probe JOIN wide ON scattered = key",
    ),
    query(
        "loop-many",
        LOOP,
        "SELECT sum(length(pad)) FROM probe JOIN wide ON wide.few = probe.few",
    ),
    query(
        "loop-two",
        LOOP,
        "SELECT sum(length(other.pad)) FROM probe JOIN wide ON scattered = key JOIN other ON id = next",
    ),
];

/// It runs in a transaction that is never committed.
pub const INSERT: Query = query("insert", "BEGIN", "INSERT INTO keyed SELECT key FROM probe");

/// Over `shop.sql` and pgbench's tables, as the planner likes.
pub const REPORTS: &[Query] = &[
    query(
        "shop-summary",
        "",
        "SELECT returned, sum(price), avg(quantity) FROM line WHERE shipped < '2026-06-01' GROUP BY 1",
    ),
    query(
        "shop-unshipped",
        "",
        "SELECT o.id, sum(price) FROM customer c JOIN orders o ON customer = c.id JOIN line ON order_id = o.id \
        WHERE segment = 1 AND placed < '2023-03-15' AND shipped > '2023-03-15' GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
    ),
    query(
        "shop-late",
        "",
        "SELECT priority, count(*) FROM orders WHERE placed BETWEEN '2021-07-01' AND '2021-07-14' \
        AND EXISTS (SELECT FROM line WHERE order_id = id AND shipped > promised) GROUP BY 1",
    ),
    query(
        "shop-nation",
        "",
        "SELECT sum(price) FROM customer c JOIN orders o ON customer = c.id JOIN line ON order_id = o.id \
        JOIN supplier s ON s.id = supplier AND s.nation = c.nation WHERE c.nation = 3 AND placed BETWEEN '2022-01-01' AND '2022-12-31'",
    ),
    query(
        "shop-discounts",
        "",
        "SELECT sum(price * discount) FROM line WHERE shipped BETWEEN '2022-01-01' AND '2022-12-31' \
        AND discount BETWEEN 5 AND 7 AND quantity < 24",
    ),
    query(
        "shop-returns",
        "",
        "SELECT customer, sum(price) FROM orders JOIN line ON order_id = id \
        WHERE placed BETWEEN '2021-10-01' AND '2021-12-31' AND returned GROUP BY 1 ORDER BY 2 DESC LIMIT 20",
    ),
    query(
        "shop-promotion",
        "",
        "SELECT sum(price) FILTER (WHERE kind < 25) / sum(price) FROM line JOIN part p ON p.id = line.part \
        WHERE shipped BETWEEN '2023-09-01' AND '2023-09-30'",
    ),
    query(
        "shop-small-lots",
        "",
        "SELECT sum(price) FROM part p JOIN line ON line.part = p.id WHERE brand = 7 AND container = 9 \
        AND quantity < (SELECT 0.2 * avg(quantity) FROM line l WHERE l.part = p.id)",
    ),
    query(
        "accounts-range",
        "",
        "SELECT sum(abalance) FROM pgbench_accounts WHERE aid BETWEEN 100000 AND 200000",
    ),
    query(
        "accounts-latest",
        "",
        "SELECT sum(abalance) FROM (SELECT abalance FROM pgbench_accounts ORDER BY aid DESC LIMIT 30000) s",
    ),
    query(
        "accounts-joined",
        "",
        "SELECT sum(abalance) FROM probe JOIN pgbench_accounts ON aid = key WHERE i <= 400",
    ),
];
