/* Images in prompts. A caller's thread checks them and puts them in the gallery. The scheduler asks
 * for the pieces whose KV it lacks, and a thread of their own encodes those, so steps go on. */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "engine/media/image_cache.h"
#include "engine/media/image_check.h"
#include "model/vision/vision.h"
#include "sched/job.h"

typedef struct {
    vision *source; /* NULL when the model reads no images. */
    digest identity;
    uint64_t most_pixels;
    image_checker checker;
    pthread_cond_t wanted;
    pthread_t thread;
    bool thread_started;

    /* Under the engine's lock. */
    image_cache pictures;
    uint64_t turns;
    const cached_image *encoding; /* The one that the thread is at work on, or NULL... */
    const baton_request *patron;  /* ...and a request that holds it, unless it is abandoned. */
    atomic_bool abandoned;        /* The thread reads this without the lock. */
} sight;

/* The images of all a request's prompts. */
typedef struct {
    cached_image **pictures;
    size_t picture_count;
    size_t picture_capacity;
    arena memory;       /* For what its jobs borrow. */
    uint64_t last_turn; /* When it last got a piece. Under the lock. */
} request_images;

/* One prompt's, as a caller gives them. */
typedef struct {
    const baton_image *items;
    size_t count;
    baton_monitor monitor;
    digest scope; /* Of the gallery. */
} image_list;

/* Once the engine has its model. It loads no weights: the first image does. */
bool sight_open(baton_engine *engine, const baton_options *options, baton_error *error);
bool sight_start(baton_engine *engine, const baton_options *options, baton_error *error);
/* Once the engine is closing. */
void sight_stop(baton_engine *engine);
void sight_close(baton_engine *engine);
/* With the lock, after planning. */
void sight_notify(baton_engine *engine);
/* With the lock, once a request has ended and before it is freed: stops what only it wanted. */
void sight_review(baton_engine *engine);

/* These run on a caller's thread, without the lock. Clear the images even after a failure. */
bool request_images_add(request_images *images, baton_engine *engine, const image_list *files,
                        job_spec *spec, baton_error *error);
void request_images_clear(request_images *images, baton_engine *engine);
bool request_images_check(baton_engine *engine, const baton_image *image, baton_monitor monitor,
                          digest scope, baton_error *error);
