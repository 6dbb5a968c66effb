// Stands in for a node, and keeps rows that were pulled from it early. loop_rules.h says when that
// may be done.

#pragma once

#include "nodes/execnodes.h"

#define QUEUE_ROWS 1024

typedef struct Queue Queue;

// Called each time that the node is asked for a row, which will be row `head`.
typedef void (*BeforeRow)(void *owner);

struct Queue {
    PlanState *node;
    ExecProcNodeMtd pull;
    BeforeRow before_row;
    void *owner;

    // Rows are numbered from the statement's first. Those from `head` to `tail` are queued.
    uint64 head, tail;
    bool ended;
    MemoryContext row_memory;
    TupleDesc row_type;
    TupleTableSlot **slots;

    dlist_node link;
    MemoryContextCallback at_end;
};

// The queue must last as long as the statement.
void queue_stand_in(Queue *queue, PlanState *node, BeforeRow before_row, void *owner);
// Pulls one more row, from `before_row` only. False at the node's end, or if there is no room.
bool queue_pull(Queue *queue);
// The node is to be rescanned.
void queue_clear(Queue *queue);

// A queued row, or the one that was given out last.
static inline TupleTableSlot *queue_row(const Queue *queue, uint64 row) {
    return queue->slots[row % QUEUE_ROWS];
}
