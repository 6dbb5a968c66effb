#include "postgres.h"

#include "counts.h"
#include "watch.h"

#define BUCKET_BITS 8

static dlist_head statements = DLIST_STATIC_INIT(statements);
static dlist_head buckets[1 << BUCKET_BITS];

static dlist_head *bucket(const void *key) {
    return &buckets[(uintptr_t)key * UINT64CONST(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

static void statement_end(void *argument) {
    Statement *statement = argument;
    slist_iter each;
    slist_foreach(each, &statement->watches) {
        Watch *watch = slist_container(Watch, sibling, each.cur);
        dlist_delete(&watch->link);
        pace_end(&watch->pace);
        counts_hand_in(watch);
    }
    dlist_delete(&statement->link);
}

Statement *statement_begin(EState *estate) {
    Statement *statement = palloc(sizeof(Statement));
    *statement = (Statement){.estate = estate, .at_end = {statement_end, statement}};
    dlist_push_head(&statements, &statement->link);
    MemoryContextRegisterResetCallback(estate->es_query_cxt, &statement->at_end);
    return statement;
}

Statement *statement_of(const EState *estate) {
    dlist_iter each;
    dlist_foreach(each, &statements) {
        Statement *statement = dlist_container(Statement, link, each.cur);
        if (statement->estate == estate)
            return statement;
    }
    return NULL;
}

void *watch_begin(Statement *statement, size_t size, PlanState *node, Relation relation,
                  const void *key, const void *handle) {
    Watch *watch = palloc0(size);
    watch->statement = statement;
    watch->node = node;
    watch->key = key;
    watch->handle = handle;
    pace_begin(&watch->pace, node, relation);
    dlist_push_head(bucket(key), &watch->link);
    slist_push_head(&statement->watches, &watch->sibling);
    return watch;
}

void *watch_find(const void *key, const void *handle) {
    dlist_iter each;
    dlist_foreach(each, bucket(key)) {
        Watch *watch = dlist_container(Watch, link, each.cur);
        if (watch->key == key && (!watch->handle || *watch->handle == handle)) {
            dlist_move_head(bucket(key), each.cur);
            return watch;
        }
    }
    return NULL;
}

Watch *watch_of_node(Statement *statement, int plan_node_id) {
    slist_iter each;
    slist_foreach(each, &statement->watches) {
        Watch *watch = slist_container(Watch, sibling, each.cur);
        if (watch->pace.plan_node_id == plan_node_id)
            return watch;
    }
    return NULL;
}
