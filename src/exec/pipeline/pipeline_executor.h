/* The executor of a pipeline: the steps in flight, between the engine's thread, which submits and
 * polls, and the supervisor's, which turns them into messages and back. */
#pragma once

#include "base/os/wakeup.h"
#include "exec/executor.h"
#include "exec/transport/shared_logits.h"
#include "exec/transport/wire.h"

#define MAX_IN_FLIGHT (BATON_MAX_STAGES + 1)

typedef struct {
    const step *work;
    const page_moves *moves;
    double submitted_ms;
    uint32_t slot; /* In the shared logits. */
    message *result;
    step_result outcome;
} step_in_flight;

typedef struct {
    executor base; /* Its `close` is for the owner to set. */
    const tower *shape;
    const wakeup *engine; /* Raised when there is a result or the status changes. */
    wakeup supervisor;    /* Raised when there is something to send. */
    message_pool pool;
    shared_logits logits;
    size_t half_floats;

    /* The supervisor's own. */
    uint32_t stage_count;
    uint32_t lanes; /* These two go into the status when the state is next set. */
    bool pages_foreign;
    uint64_t page_bytes[BATON_MAX_STAGES][TOWER_MAX_GROUPS];

    /* Under the lock. The counts only rise, and index `items` as a ring. */
    pthread_mutex_t lock;
    executor_status status;
    sequence_set unserved; /* For the news of the next loss. */
    step_in_flight items[MAX_IN_FLIGHT];
    uint64_t submitted;
    uint64_t sent;
    uint64_t answered;
    uint64_t polled;
    message *held; /* The result that the engine is reading. */
    uint32_t held_slot;
    wire_page *discards;
    size_t discard_count;
    size_t discard_capacity;
} pipeline_executor;

/* Free it either way. */
bool pipeline_executor_init(pipeline_executor *self, const tower *shape, uint32_t most_stages,
                            const wakeup *engine, baton_error *error);
void pipeline_executor_free(pipeline_executor *self);
/* Has logits come through shared memory, if that can be had. Call it before anything is submitted.
 */
void pipeline_executor_share_logits(pipeline_executor *self, step_limits limits);

/* ---- For the supervisor ---- */

/* Queues a message for all that has been submitted or discarded. */
bool pipeline_executor_send(pipeline_executor *self, message_queue *out, baton_error *error);
/* Takes over a result. `times` gets one entry for each stage. If it succeeds, deliver it next. */
bool pipeline_executor_answer(pipeline_executor *self, message *item, stage_times *times,
                              baton_error *error);
/* Lets the engine see that result. */
void pipeline_executor_deliver(pipeline_executor *self);
/* Whether a step has been sent and not answered. */
bool pipeline_executor_has_in_flight(pipeline_executor *self);
/* Before the state is lost: the sequences that needed what a stage could not read. */
void pipeline_executor_note_unserved(pipeline_executor *self, const sequence_set *unserved);
/* On leaving EXECUTOR_READY the state is lost, and nothing in flight is touched again. */
void pipeline_executor_set_state(pipeline_executor *self, executor_state state,
                                 const baton_error *cause);
