#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "queue.h"

static dlist_head queues = DLIST_STATIC_INIT(queues);

// The node above may have been built for one kind of slot, so a copy is of that kind.
static TupleTableSlot *make_slot(Queue *queue, const TupleTableSlot *row) {
    bool is_fixed;
    const TupleTableSlotOps *kind = ExecGetResultSlotOps(queue->node, &is_fixed);
    MemoryContext caller = MemoryContextSwitchTo(queue->node->state->es_query_cxt);
    if (!queue->slots) {
        queue->slots = palloc0(QUEUE_ROWS * sizeof(TupleTableSlot *));
        queue->row_type = CreateTupleDescCopyConstr(row->tts_tupleDescriptor);
        queue->row_memory =
            GenerationContextCreate(CurrentMemoryContext, "ringtune rows", 0,
                                    ALLOCSET_DEFAULT_INITSIZE, ALLOCSET_DEFAULT_INITSIZE);
    }
    TupleTableSlot *slot = MakeTupleTableSlot(queue->row_type, is_fixed ? kind : &TTSOpsVirtual);
    slot->tts_mcxt = queue->row_memory;
    MemoryContextSwitchTo(caller);
    return slot;
}

bool queue_pull(Queue *queue) {
    CHECK_FOR_INTERRUPTS();
    uint64 queued = queue->tail - queue->head;
    if (queue->ended || queued == QUEUE_ROWS ||
        (queued > 0 && MemoryContextMemAllocated(queue->row_memory, false) / 1024 > work_mem))
        return false;
    TupleTableSlot *row = queue->pull(queue->node);
    queue->ended = TupIsNull(row);
    if (queue->ended)
        return false;
    TupleTableSlot *slot = queue->slots ? queue_row(queue, queue->tail) : NULL;
    if (!slot)
        slot = make_slot(queue, row);
    queue->slots[queue->tail++ % QUEUE_ROWS] = slot;
    // Materializing lets go of the row's buffer.
    ExecMaterializeSlot(ExecCopySlot(slot, row));
    return true;
}

static Queue *queue_of(const PlanState *node) {
    dlist_iter each;
    dlist_foreach(each, &queues) {
        Queue *queue = dlist_container(Queue, link, each.cur);
        if (queue->node == node)
            return queue;
    }
    elog(ERROR, "ringtune has lost a queue of rows");
}

static TupleTableSlot *next_row(PlanState *node) {
    Queue *queue = queue_of(node);
    TupleTableSlot *finished = queue->slots ? queue_row(queue, queue->head - 1) : NULL;
    if (finished)
        ExecClearTuple(finished);
    queue->before_row(queue->owner);
    if (queue->head < queue->tail)
        return queue_row(queue, queue->head++);
    if (!queue->ended)
        return queue->pull(node);
    queue->ended = false;
    return NULL;
}

void queue_clear(Queue *queue) {
    queue->head = queue->tail;
    queue->ended = false;
}

static void on_statement_end(void *queue) {
    dlist_delete(&((Queue *)queue)->link);
}

void queue_stand_in(Queue *queue, PlanState *node, BeforeRow before_row, void *owner) {
    *queue = (Queue){node, node->ExecProcNodeReal, before_row, owner,
                     .at_end = {on_statement_end, queue}};
    MemoryContextRegisterResetCallback(node->state->es_query_cxt, &queue->at_end);
    dlist_push_head(&queues, &queue->link);
    ExecSetExecProcNode(node, next_row);
}
