/* An engine's parts, for the public functions that are handed one. Only the config can be read from
 * here; each other part is opaque, and lets in only those who may touch it.
 *
 *     state/        the config, which is fixed, and the state that the lock guards
 *     request/      a request's life: the queue, its events, its reader's calls
 *     media/        the thread that encodes images
 *     disk/         the threads that read and write files
 *     speculation/  sources of guesses, on the loop's thread
 *     loop/         the thread that runs the model
 *     setup/        from options to a config
 *
 * Each folder may include those above it, and none includes this. speech/ is built on it: it turns
 * a recording into requests. */
#pragma once

#include "engine/loop/loop.h"
#include "engine/state/status.h"

struct baton_engine {
    engine_config config;
    engine_lock *lock;
    engine_loop *loop;
    image_service *images; /* NULL when the model reads none. */
    disk_tier *disk;       /* NULL when there is none. */
    fingerprinter *hashes;

    /* For callers' threads. */
    atomic_uint_fast64_t last_id;
    shared_token_index grammar_tokens;
};

/* baton_open, with the backends of the caller's choice. */
baton_engine *engine_open(const baton_options *options, backend_opener *open_backend,
                          baton_error *error);

/* An empty request, for submit.c and embed.c to build. NULL when memory runs out. */
baton_request *engine_new_request(baton_engine *engine, baton_error *error);
/* Gives the request back once it is queued. Otherwise it is freed, and the result is NULL. */
baton_request *engine_launch(baton_engine *engine, baton_request *made, bool built,
                             const char *tenant_name, baton_error *error);
