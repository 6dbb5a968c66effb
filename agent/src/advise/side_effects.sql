-- The first function that the text in $1 reaches, and that could change something in spite of a
-- read-only transaction. Everything is found by its name, so a namesake counts too.
WITH RECURSIVE reached (function, source) AS (
    -- In the statement and its plan, strings and comments call nothing. In a body, a string may.
    SELECT NULL::oid, string_agg(found[1], '') COLLATE "C"
    FROM pg_catalog.regexp_matches($1, $$'[^']*'|--[^\n]*|("[^"]*"|[^'"-]+|.)$$, 'g') found
  UNION
    SELECT next.function, next.source COLLATE "C"
    FROM reached, LATERAL (
        WITH word (name, is_called) AS (
            SELECT DISTINCT
                CASE WHEN found[1] ~ '^"' THEN btrim(found[1], '"') ELSE lower(found[1]) END::name,
                found[2] = '('
            FROM pg_catalog.regexp_matches(reached.source, $$("[^"]+"|\w+)\s*(\(?)$$, 'g') found
        ), called (function) AS (
            SELECT p.oid FROM word JOIN pg_catalog.pg_proc p ON p.proname = name WHERE is_called
          UNION
            -- None of the server's own operators and casts changes anything.
            SELECT oprcode FROM pg_catalog.pg_operator
            WHERE oid >= 16384 AND strpos(reached.source, oprname) > 0
          UNION
            SELECT castfunc FROM pg_catalog.pg_cast c
            JOIN pg_catalog.pg_type t ON t.oid IN (castsource, casttarget)
            JOIN word ON name IN (t.typname, pg_catalog.format_type(t.oid, NULL)::name)
            WHERE c.oid >= 16384
          UNION
            SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn])
            FROM pg_catalog.pg_aggregate WHERE aggfnoid = reached.function
        )
        SELECT p.oid, concat_ws(' ',
            coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), p.prosrc),
            pg_catalog.pg_get_expr(p.proargdefaults, 0))
        FROM called JOIN pg_catalog.pg_proc p ON p.oid = called.function
      UNION ALL
        -- A plan shows what is used of the statement's own views.
        SELECT 0, pg_catalog.pg_get_viewdef(c.oid)
        FROM word JOIN pg_catalog.pg_class c ON c.relname = name
        WHERE c.relkind = 'v' AND reached.function IS NOT NULL
      UNION ALL
        SELECT 0, pg_catalog.pg_get_constraintdef(c.oid)
        FROM word JOIN pg_catalog.pg_type t ON t.typname = name
        JOIN pg_catalog.pg_constraint c ON c.contypid = t.oid
    ) next (function, source)
)
SELECT p.proname
FROM reached
JOIN pg_catalog.pg_proc p ON p.oid = reached.function
JOIN pg_catalog.pg_language l ON l.oid = p.prolang
WHERE CASE
    -- These use up a transaction id, though they are declared stable.
    WHEN p.proname IN ('txid_current', 'pg_current_xact_id') THEN true
    -- Only a volatile function may have side effects, and SQL cannot call one that takes `internal`.
    WHEN p.provolatile <> 'v' OR 'internal'::regtype = ANY (p.proargtypes) THEN false
    -- The transaction holds their statements to reading, except for an EXPLAIN and a COPY. What a
    -- statement that is built at run time will call cannot be known.
    WHEN l.lanname IN ('sql', 'plpgsql') THEN
        p.prosrc ~* $$\mexecute\M|\mexplain\M[^;]*\m(create|into)\M|\mcopy\M[^;]*\mto\s+(program\s+)?['%]$$
    -- Nothing holds other code, so only what is known to be harmless passes.
    ELSE p.proname !~ $$(?x) ^( random.* | gen_random_.* | uuid.* | array_(sample|shuffle)
        | clock_timestamp | timeofday | pg_sleep.* | set_config | currval | lastval | lo_get
        | pg_.*_size | pg_stat_get_.* | pg_current_wal_.* | pg_is_in_recovery | pg_lock_status
        | pg_prewarm | pg_buffercache_(pages|summary|usage_counts) )$ $$
END
ORDER BY 1
LIMIT 1
