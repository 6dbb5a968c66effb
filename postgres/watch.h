// The running statements and their watched scans, and how a hook finds its scan. Both live in the
// executor's memory, and are forgotten when that is freed, as it is after an error too.

#pragma once

#include "lib/ilist.h"
#include "nodes/execnodes.h"

#include "pace.h"

typedef struct Statement {
    EState *estate;
    bool runs_to_end; // the present call of the executor asks for every row
    slist_head watches;
    dlist_node link;
    MemoryContextCallback at_end;
} Statement;

// The first member of what is kept for each kind of scan.
typedef struct Watch {
    Statement *statement;
    PlanState *node;
    Pace pace;
    Counts workers; // what parallel workers counted at this node
    const void *key;
    void *const *handle;
    dlist_node link;
    slist_node sibling;
} Watch;

Statement *statement_begin(EState *estate);
Statement *statement_of(const EState *estate);

// Allocates `size` zeroed bytes that begin with a Watch. A hook finds it by `key`, and tells it
// from others of that key by what `handle`, unless it is NULL, points to at the time.
void *watch_begin(Statement *statement, size_t size, PlanState *node, Relation relation,
                  const void *key, const void *handle);
void *watch_find(const void *key, const void *handle);
Watch *watch_of_node(Statement *statement, int plan_node_id);
