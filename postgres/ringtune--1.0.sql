\echo Use "CREATE EXTENSION ringtune" to load this file. \quit

CREATE FUNCTION ringtune_counts(
    OUT hinted bigint,
    OUT used bigint,
    OUT wasted bigint,
    OUT stalls bigint,
    OUT stall_ms float8,
    OUT distance float8,
    OUT in_flight_estimate float8,
    OUT saved_ms_estimate float8
)
AS 'MODULE_PATHNAME'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;
