/* Images in prompts. A caller's thread checks them and puts them in the gallery. The scheduler asks
 * for the pieces whose KV it lacks, and a thread of their own encodes those, so steps go on. */
#pragma once

#include "engine/picture.h"
#include "model/vision/vision.h"

typedef struct {
    vision *source; /* NULL when the model reads no images. */
    digest identity;
    uint64_t most_pixels;
    gallery pictures;
    pthread_mutex_t decoding; /* Callers take turns, since a small file can be a vast picture. */
    pthread_cond_t wanted;
    pthread_t thread;
    bool thread_started;
} sight;

/* A request's images, and its prompt as the scheduler is to see it. */
typedef struct {
    picture **pictures;
    prefix_image *names; /* One for each picture. */
    size_t picture_count;
    job_inset *insets;
    uint32_t inset_count;
    baton_token *tokens; /* NULL when it has no images. */
} request_images;

/* Once the engine has its model. It loads no weights: the first image does. */
bool sight_open(baton_engine *engine, const baton_options *options, baton_error *error);
bool sight_start(baton_engine *engine, const baton_options *options, baton_error *error);
/* Once the engine is closing. It waits for the piece that is being encoded. */
void sight_stop(baton_engine *engine);
void sight_close(baton_engine *engine);
/* With the lock, after planning. */
void sight_notify(baton_engine *engine);

/* These run on a caller's thread, without the lock. Clear the images even after a failure. */
bool request_images_build(request_images *images, baton_engine *engine, const baton_params *params,
                          digest scope, baton_error *error);
void request_images_clear(request_images *images, baton_engine *engine);
