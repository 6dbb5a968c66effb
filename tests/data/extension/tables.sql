-- The tables of the extension's tests. Every index's order differs from the table's.
CREATE TABLE t AS
SELECT i AS id,
       (i * 7919) % 40009 AS a,
       nullif(abs(hashint4(i) % 2001), 2000)::bigint AS b,
       nullif('k' || abs(hashint4(i + 1) % 9001), 'k9000') AS c,
       (abs(hashint4(i + 2) % 50000) / 10.0)::numeric(6, 1) AS d,
       repeat(md5(i::text), 12) AS pad
FROM generate_series(1, 40000) i;
CREATE UNIQUE INDEX t_id ON t (id);
CREATE UNIQUE INDEX t_a ON t (a);
CREATE INDEX t_b_a ON t (b DESC NULLS LAST, a);
CREATE INDEX t_c ON t (c NULLS FIRST);
CREATE INDEX t_d ON t (d);

CREATE TABLE p (id int, a int, pad text) PARTITION BY HASH (id);
CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO p SELECT id, a, pad FROM t WHERE id <= 20000;
CREATE INDEX ON p (a);

-- Outer rows, whose types differ from those of the columns that they are joined to.
CREATE TABLE o AS
SELECT i,
       nullif(abs(hashint4(i + 3) % 42000), i)::bigint AS a,
       abs(hashint4(i + 4) % 2100)::smallint AS b,
       CASE WHEN i % 50 > 0 THEN 'k' || abs(hashint4(i + 5) % 9500) END::varchar AS c
FROM generate_series(1, 600) i;
CREATE INDEX ON o (i);

CREATE TABLE empty (a int PRIMARY KEY);
VACUUM (FREEZE, ANALYZE);
