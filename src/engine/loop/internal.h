/* What belongs to the loop's thread. While that is not running, it belongs to whoever opens, wakes
 * or closes the engine. */
#pragma once

#include "engine/loop/commit.h"
#include "engine/loop/loop.h"

typedef struct {
    plan batch;
    double planned_ms;
} step_entry;

struct engine_loop {
    const engine_config *config;
    engine_lock *lock;
    image_service *images;
    disk_tier *disk;
    pthread_t thread;
    bool thread_started;

    /* The model, a draft model and the samplers use these in turn. With stages, only a draft model
     * does, and the samplers have their own. */
    thread_pool *threads;
    thread_pool *sampler_threads;
    sampler_pool *samplers; /* NULL unless the model generates. */
    executor *executor;     /* NULL while it sleeps. */
    char *first_format;     /* Its `page_format` at opening. */
    speculation *speculating;
    committer *committing; /* NULL without `samplers`. */

    step_entry *steps; /* A ring, with those in flight from `oldest` on. */
    uint32_t depth;
    uint32_t oldest;
    uint32_t in_flight;
    double last_step_ms; /* When one last finished. */
    uint64_t losses;     /* Of the executor's state. */

    double counted_ms;   /* The thread's time until then is in the status, or was idle... */
    pool_totals counted; /* ...and likewise these loops. */
};

/* The thread's body, until `stop_by_ms` is set. */
void *loop_run(void *argument);
/* The KV is gone, and the steps in flight with it. */
void loop_lose_state(engine_loop *loop, engine_state *state);
