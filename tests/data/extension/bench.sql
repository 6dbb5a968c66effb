-- The tables of the extension's benchmark. Each row of `wide` takes about 220 bytes.
CREATE TABLE wide AS
SELECT i AS ordered,
       ((i::bigint * 7919 * 104729) % 1000003)::int AS scattered,
       abs(hashint4(i) % 66000) AS grouped,
       abs(hashint4(i + 5) % 250000) AS few,
       abs(hashint4(i + 7) % 1000000) + 1 AS next,
       repeat(md5(i::text), 6) AS pad
FROM generate_series(1, 1000000) i;
CREATE UNIQUE INDEX ON wide (ordered);
CREATE UNIQUE INDEX ON wide (scattered);
CREATE INDEX ON wide (grouped);
CREATE INDEX ON wide (few);

CREATE TABLE other AS
SELECT abs(hashint4(i + 3) % 1000) AS weight, i AS id, repeat(md5(i::text), 3) AS pad
FROM generate_series(1, 1000000) i;
CREATE UNIQUE INDEX ON other (id);

CREATE TABLE probe AS
SELECT i, abs(hashint4(i + 11) % 1000000) AS key, abs(hashint4(i + 13) % 250000) AS few
FROM generate_series(1, 1000) i;

CREATE TABLE keyed AS SELECT i AS key FROM generate_series(1, 1000000) i;
CREATE INDEX ON keyed (key);
