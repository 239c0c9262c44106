/* The images that requests hold, and those that they held lately: a follow-up question seldom finds
 * quite all of an image's KV. Under the engine's lock, apart from the names, which have their own.
 *
 * In a sequence's tokens each row of an image is a negative id, so the KV cache needs to know
 * nothing of images. The first row's id is one that this process gives to no other image, and the
 * disk tier, which outlives the process, adds that image's whole hash to the page's key. The other
 * rows' ids spell out more hashes of it. */
#pragma once

#include <pthread.h>

#include "base/digest.h"
#include "media/layout.h"
#include "sched/job.h"

typedef struct picture {
    struct picture *next; /* The least lately used first. */
    digest name;          /* Of its file and of the vision model. */
    digest scope;         /* As with KV, another tenant must not notice that it is here. */
    uint32_t holders;
    image_file file;
    image_layout layout;
    prepared_image prepared; /* The encoding thread's, while it holds the picture. */
    size_t piece_floats;
    inset_rows pieces[];
} picture;

typedef struct {
    baton_token id;
    digest name;
} picture_name;

/* Start from {.names_lock = PTHREAD_MUTEX_INITIALIZER}. */
typedef struct {
    picture *first;
    pthread_mutex_t names_lock;
    picture_name *names; /* By rising id. */
    size_t name_count;
    size_t name_capacity;
} gallery;

/* Copies the file. It has one holder, and is in no gallery yet. NULL when memory runs out. */
picture *picture_create(digest name, digest scope, const image_file *file, image_layout layout,
                        size_t row_floats);
void picture_free(picture *item);

/* Adds a holder. NULL if there is no such picture. */
picture *gallery_hold(gallery *self, digest name, digest scope);
void gallery_add(gallery *self, picture *item);
/* Drops a holder, and forgets the oldest of those that have none once they take too much room. */
void gallery_release(gallery *self, picture *item);
void gallery_free(gallery *self);

/* Writes the id of each of the picture's rows. False when memory runs out. */
bool gallery_name_rows(gallery *self, const picture *item, baton_token *ids);
/* The key, followed by the hash of each image that starts among the tokens. */
digest gallery_extend_key(gallery *self, digest key, const baton_token *tokens, size_t count);
