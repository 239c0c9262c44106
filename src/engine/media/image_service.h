/* Images in prompts. A caller's thread checks them and puts them in the image cache. The scheduler
 * asks for the pieces whose KV it lacks, and a thread of their own encodes those, so steps go on.
 */
#pragma once

#include "engine/media/image_cache.h"
#include "engine/request/request.h"

typedef struct image_service image_service;

/* The images of all a request's prompts. */
typedef struct request_images {
    image_service *service;
    cached_image **items;
    size_t count;
    size_t capacity;
    uint64_t last_served; /* When it last got a piece. Under the lock. */
} request_images;

/* An image as far as its header tells. */
typedef struct {
    image_file file;
    bitmap size;
    image_rules rules;
    image_layout layout;
} image_header;

/* For a model that reads images. A tower on a GPU starts to load, so that its memory is taken, and
 * one on the CPU waits for the first image. `names_persist` says that KV outlives the process, and
 * so can meet another vision model's. */
image_service *image_service_open(const engine_config *config, engine_lock *lock,
                                  bool names_persist, baton_error *error);
/* No request may be left. This and the next three take NULL. */
void image_service_close(image_service *self);
/* Returns once a tower on a GPU is unloaded. It encodes nothing until it wakes. */
void image_service_sleep(image_service *self);
void image_service_wake(image_service *self);
/* After planning: sets the thread to what the scheduler wants, and stops what nobody does. */
void image_service_notify(image_service *self, engine_state *state);

/* On a caller's thread: checks the file, unless the cache has it in this scope, and holds it.
 * `name` gets a hash of all that decides its rows. */
cached_image *image_service_hold(image_service *self, const image_header *image, digest scope,
                                 digest *name, baton_error *error);
/* A request that has ended must do this before it is freed. */
void image_service_release(image_service *self, cached_image *item);
