#include "postgres.h"

#include <signal.h>

#include "access/htup_details.h"
#include "access/parallel.h"
#include "access/xact.h"
#include "commands/explain.h"
#include "funcapi.h"
#include "storage/proc.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

#include "counts.h"
#include "shared.h"

#define LETTERS 128
#define BEING_WRITTEN PG_UINT32_MAX
#define NO_NODE (-1)

// A parallel worker's counts for one node, on their way to its leader.
typedef struct Letter {
    pg_atomic_uint32 leader; // a pid; 0 if the letter is free
    int plan_node_id;
    TimestampTz statement;
    Counts counts;
} Letter;

static Counts session;
static Letter *letters;

static void add(Counts *sum, const Counts *more) {
    sum->hinted += more->hinted;
    sum->used += more->used;
    sum->stalls += more->stalls;
    sum->stall_ns += more->stall_ns;
    sum->saved_ns += more->saved_ns;
    sum->distance_sum += more->distance_sum;
    sum->in_flight_sum += more->in_flight_sum;
}

void counts_open_mail(void) {
    static Letter private[LETTERS];
    if (!letters)
        letters = shared_area("ringtune counts", private, sizeof private);
}

static bool take(Letter *letter, uint32 from) {
    return pg_atomic_compare_exchange_u32(&letter->leader, &from, BEING_WRITTEN);
}

// A free letter; failing that, one whose leader has gone; failing that, another of this leader's,
// which then counts for the session but for no node.
static Letter *take_letter(uint32 leader, bool *is_blank) {
    *is_blank = true;
    for (Letter *letter = letters; letter < letters + LETTERS; letter++)
        if (take(letter, 0))
            return letter;
    for (Letter *letter = letters; letter < letters + LETTERS; letter++) {
        uint32 owner = pg_atomic_read_u32(&letter->leader);
        *is_blank = owner != leader;
        bool may_take = owner == leader || (owner != BEING_WRITTEN && kill(owner, 0) != 0);
        if (may_take && take(letter, owner))
            return letter;
    }
    return NULL;
}

static void post(const Pace *pace, uint32 leader) {
    bool is_blank;
    Letter *letter = take_letter(leader, &is_blank);
    if (!letter)
        return;
    if (is_blank)
        letter->counts = (Counts){0};
    add(&letter->counts, &pace->counts);
    letter->plan_node_id = is_blank ? pace->plan_node_id : NO_NODE;
    letter->statement = GetCurrentStatementStartTimestamp();
    pg_atomic_exchange_u32(&letter->leader, leader);
}

void counts_hand_in(const Watch *watch) {
    const Counts *counts = &watch->pace.counts;
    if (counts->hinted == 0 && counts->stalls == 0)
        return;
    if (letters && IsParallelWorker() && MyProc && MyProc->lockGroupLeader)
        post(&watch->pace, MyProc->lockGroupLeader->pid);
    else
        add(&session, counts);
}

void counts_collect(Statement *statement) {
    counts_open_mail();
    for (Letter *letter = letters; letter < letters + LETTERS; letter++) {
        if (pg_atomic_read_u32(&letter->leader) != MyProcPid || !take(letter, MyProcPid))
            continue;
        add(&session, &letter->counts);
        bool is_ours = statement && letter->statement == GetCurrentStatementStartTimestamp();
        Watch *watch = is_ours ? watch_of_node(statement, letter->plan_node_id) : NULL;
        if (watch)
            add(&watch->workers, &letter->counts);
        pg_atomic_exchange_u32(&letter->leader, 0);
    }
}

static double per_hint(uint64 sum, const Counts *counts) {
    return counts->hinted ? (double)sum / counts->hinted : 0;
}

PGDLLEXPORT Datum ringtune_counts(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(ringtune_counts);

Datum ringtune_counts(PG_FUNCTION_ARGS) {
    counts_collect(NULL);
    Datum values[] = {
        Int64GetDatum(session.hinted),
        Int64GetDatum(session.used),
        Int64GetDatum(session.hinted - session.used),
        Int64GetDatum(session.stalls),
        Float8GetDatum(session.stall_ns / 1e6),
        Float8GetDatum(per_hint(session.distance_sum, &session)),
        Float8GetDatum(per_hint(session.in_flight_sum, &session)),
        Float8GetDatum(session.saved_ns / 1e6),
    };
    bool nulls[lengthof(values)] = {[5] = !session.hinted, [6] = !session.hinted};
    TupleDesc type;
    if (get_call_result_type(fcinfo, NULL, &type) != TYPEFUNC_COMPOSITE ||
        type->natts != lengthof(values))
        ereport(ERROR, errmsg("ringtune_counts() is not declared as this library defines it"),
                errhint("Run DROP EXTENSION ringtune, and create it again."));
    return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(type), values, nulls));
}

#if PG_VERSION_NUM >= 180000
static explain_per_node_hook_type next_explain;

static void explain_counts(const Counts *counts, ExplainState *es) {
    double distance = per_hint(counts->distance_sum, counts);
    double in_flight = per_hint(counts->in_flight_sum, counts);
    if (es->format == EXPLAIN_FORMAT_TEXT) {
        ExplainIndentText(es);
        appendStringInfo(es->str,
                         "Read-Ahead: hinted=" UINT64_FORMAT " used=" UINT64_FORMAT
                         " wasted=" UINT64_FORMAT " stalls=" UINT64_FORMAT
                         " distance=%.1f in flight (estimate)=%.1f\n",
                         counts->hinted, counts->used, counts->hinted - counts->used,
                         counts->stalls, distance, in_flight);
        return;
    }
    ExplainPropertyUInteger("Hinted Blocks", NULL, counts->hinted, es);
    ExplainPropertyUInteger("Hinted Blocks Used", NULL, counts->used, es);
    ExplainPropertyUInteger("Hinted Blocks Wasted", NULL, counts->hinted - counts->used, es);
    ExplainPropertyUInteger("Read-Ahead Stalls", NULL, counts->stalls, es);
    ExplainPropertyFloat("Read-Ahead Distance", NULL, distance, 1, es);
    ExplainPropertyFloat("Estimated Hints In Flight", NULL, in_flight, 1, es);
}

static void explain(PlanState *node, List *ancestors, const char *relationship,
                    const char *plan_name, ExplainState *es) {
    if (next_explain)
        next_explain(node, ancestors, relationship, plan_name, es);
    // Like the server's own counts of blocks, these differ from run to run, and BUFFERS OFF is how
    // one asks for a plan that does not.
    Statement *statement = es->analyze && es->buffers ? statement_of(node->state) : NULL;
    Watch *watch = statement ? watch_of_node(statement, node->plan->plan_node_id) : NULL;
    if (!watch)
        return;
    Counts counts = watch->pace.counts;
    add(&counts, &watch->workers);
    if (counts.hinted > 0)
        explain_counts(&counts, es);
}
#endif

void counts_join_explain(void) {
#if PG_VERSION_NUM >= 180000
    next_explain = explain_per_node_hook;
    explain_per_node_hook = explain;
#endif
}
