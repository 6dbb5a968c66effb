-- The first function that the text in $1 calls, itself or through others, and that could change
-- something in spite of a read-only transaction.
WITH RECURSIVE called (name) AS (
    -- Strings and comments match too, so that they are passed over.
    SELECT found[1] COLLATE "C"
    FROM pg_catalog.regexp_matches($1, $$'[^']*'|--[^\n]*|("[^"]+"|\w+)\s*\($$, 'g') found
  UNION
    -- In a body, a string may be a statement.
    SELECT found[1] COLLATE "C"
    FROM called
    JOIN pg_catalog.pg_proc p ON p.proname IN (lower(name)::name, btrim(name, '"')::name),
    pg_catalog.regexp_matches(
        coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), p.prosrc),
        $$("[^"]+"|\w+)\s*\($$, 'g') found
)
SELECT p.proname
FROM called
JOIN pg_catalog.pg_proc p ON p.proname IN (lower(name)::name, btrim(name, '"')::name)
JOIN pg_catalog.pg_language l ON l.oid = p.prolang
WHERE CASE
    -- These use up a transaction id, though they are declared stable.
    WHEN p.proname IN ('txid_current', 'pg_current_xact_id') THEN true
    -- Only a volatile function may have side effects, and SQL cannot call one that takes `internal`.
    WHEN p.provolatile <> 'v' OR 'internal'::regtype = ANY (p.proargtypes) THEN false
    -- The transaction holds their statements to reading, except for these two.
    WHEN l.lanname IN ('sql', 'plpgsql') THEN
        p.prosrc ~* $$\mexplain\M[^;]*\m(create|into)\M|\mcopy\M[^;]*\mto\s+(program\s+)?['%]$$
    -- Nothing holds other code, so only what is known to be harmless passes.
    ELSE p.proname !~ $$(?x) ^( random.* | gen_random_.* | uuid.* | array_(sample|shuffle)
        | clock_timestamp | timeofday | pg_sleep.* | set_config | currval | lastval | lo_get
        | pg_.*_size | pg_stat_get_.* | pg_current_wal_.* | pg_is_in_recovery | pg_lock_status
        | pg_prewarm | pg_buffercache_(pages|summary|usage_counts) )$ $$
END
ORDER BY 1
LIMIT 1
