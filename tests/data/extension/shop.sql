-- A wholesaler's tables, with the shape and proportions of TPC-H's at scale 0.1, and an index on
-- each foreign key and date.
CREATE FUNCTION draw(seed int, salt int, bound int) RETURNS int
RETURN abs(hashint4extended(seed, salt) % bound);

CREATE TABLE supplier AS
SELECT i AS id, draw(i, 1, 25) AS nation, repeat(md5(i::text), 4) AS notes
FROM generate_series(1, 1000) i;
CREATE TABLE part AS
SELECT i AS id, draw(i, 2, 25) AS brand, draw(i, 3, 40) AS container, draw(i, 4, 150) AS kind,
       draw(i, 5, 50) AS size, repeat(md5(i::text), 3) AS notes
FROM generate_series(1, 20000) i;
CREATE TABLE customer AS
SELECT i AS id, draw(i, 6, 25) AS nation, draw(i, 7, 5) AS segment, repeat(md5(i::text), 4) AS notes
FROM generate_series(1, 15000) i;
CREATE TABLE orders AS
SELECT i AS id, draw(i, 8, 15000) + 1 AS customer, date '2020-01-01' + draw(i, 9, 2400) AS placed,
       draw(i, 10, 5) AS priority, repeat(md5(i::text), 2) AS notes
FROM generate_series(1, 150000) i;
CREATE TABLE line AS
SELECT id AS order_id, draw(id, 10 + n, 20000) + 1 AS part, draw(id, 20 + n, 1000) + 1 AS supplier,
       draw(id, 30 + n, 50) + 1 AS quantity, draw(id, 40 + n, 100000) / 100.0 AS price,
       draw(id, 50 + n, 11) AS discount, placed + draw(id, 60 + n, 120) AS shipped,
       placed + 30 + draw(id, 70 + n, 60) AS promised, draw(id, 80 + n, 4) = 0 AS returned,
       repeat(md5(id::text), 2) AS notes
FROM orders, generate_series(1, 1 + draw(id, 11, 7)) n;

ALTER TABLE supplier ADD PRIMARY KEY (id);
ALTER TABLE part ADD PRIMARY KEY (id);
ALTER TABLE customer ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
CREATE INDEX ON orders (customer);
CREATE INDEX ON orders (placed);
CREATE INDEX ON line (order_id);
CREATE INDEX ON line (part);
CREATE INDEX ON line (supplier);
CREATE INDEX ON line (shipped);
