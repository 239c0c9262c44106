/* Runs steps: in this process, or across a pipeline of stages. Steps run, and their results come
 * back, in the order of submission. One thread at a time may call it. */
#pragma once

#include "compute/backend.h"
#include "sched/disk_transfers.h"

typedef enum {
    STEP_PENDING, /* No result yet. The executor raises its owner's wakeup when there is one. */
    STEP_DONE,
    /* After either of these, all KV is gone and nothing is in flight any more. */
    STEP_STATE_LOST, /* Computing it all again should work. */
    STEP_FAILED,     /* This step cannot be run. */
} step_outcome;

typedef struct {
    const float *logits; /* For each output row in order. Valid until the next poll. */
    step_timing timing;
    expert_counts experts; /* Of all the stages. */
    baton_error error;     /* When the state is lost or the step failed... */
    sequence_set unserved; /* ...and as in the backend, for some step that was in flight. */
} step_result;

typedef enum {
    EXECUTOR_READY,
    EXECUTOR_RECOVERING, /* Submit nothing. It should be ready again soon. */
    EXECUTOR_DOWN,       /* Likewise, but nobody should wait for it. */
} executor_state;

typedef struct {
    executor_state state;
    bool state_lost;    /* The next poll will say so, and may be made with nothing in flight. */
    uint32_t lanes;     /* The steps that it works on at once. */
    bool pages_foreign; /* They are not in `page_format` now, and none may be moved. */
    baton_error cause;  /* Unless it is ready. */
} executor_status;

typedef struct executor executor;

struct executor {
    uint32_t depth;    /* The most steps that may be in flight. */
    size_t page_bytes; /* From one staging buffer to the next: the most of `pool_bytes`. */
    /* Never waits. The step and the moves must stay as they are while they are in flight, and the
     * moves' buffers are the executor's until then. A step with no spans only makes its moves. */
    void (*submit)(executor *self, const step *work, const page_moves *moves);
    /* The result of the oldest step in flight. It may compute, but it never waits for others. */
    step_outcome (*poll)(executor *self, step_result *result);
    /* Gives back a page's memory. Only with nothing in flight. */
    void (*discard)(executor *self, pool_kind pool, page_id page);
    void (*close)(executor *self);
    /* NULL if it is always ready. It raises its owner's wakeup when the status changes. */
    void (*status)(executor *self, executor_status *status);
    /* Of one page in a staging buffer: each of the pool's groups in turn, with every layer. */
    size_t pool_bytes[POOL_COUNT];
    const char *page_format; /* Names the arithmetic that decides those bytes. */
};

/* Runs each step inside `poll`, so no thread is woken between one token and the next. It takes
 * over the backend, which must hold the whole tower, even if it fails. */
executor *executor_open_local(backend *device, const backend_options *options, baton_error *error);
