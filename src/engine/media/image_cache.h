/* The images that requests hold, and those that they held lately: a follow-up question seldom finds
 * quite all of an image's KV. Under the engine's lock. */
#pragma once

#include <sys/queue.h>

#include "base/digest.h"
#include "media/layout.h"
#include "sched/job.h"

/* What the images that nobody holds may take, in all scopes together. */
#define IMAGE_CACHE_IDLE_BYTES ((size_t)256 << 20)
#define CACHED_IMAGE_LEAST_BYTES \
    ((size_t)64 << 10) /* Each counts as this much, to bound their number. */

typedef struct cached_image {
    /* Of its scope, its file, its rules and the vision model. As with KV, another tenant must not
     * notice that it is here. */
    digest key;
    TAILQ_ENTRY(cached_image) link; /* Among the idle ones. */
    uint32_t holders;
    uint8_t *file; /* NULL while it is idle, since each holder brings one. */
    size_t file_length;
    bool for_gpu; /* Its key has the GPU's arithmetic. Any other never gets a GPU's rows. */
    image_rules rules;
    image_layout layout;
    prepared_image prepared; /* The encoding thread's, while it holds the image. */
    size_t piece_floats;
    given_rows pieces[];
} cached_image;

typedef struct {
    void *by_key;                    /* A tree of search.h. */
    TAILQ_HEAD(, cached_image) idle; /* The least lately used first. */
    size_t idle_bytes;
} image_cache;

/* Copies the file. It has one holder, and is in no cache yet. NULL when memory runs out. */
cached_image *cached_image_create(digest key, const image_file *file, const image_rules *rules,
                                  image_layout layout, size_t row_floats);

void image_cache_init(image_cache *self);
/* Nobody may hold an image. */
void image_cache_free(image_cache *self);

bool image_cache_has(const image_cache *self, digest key);
/* Takes a new image, and holds it or the one that has its key. NULL when memory runs out. */
cached_image *image_cache_hold(image_cache *self, cached_image *made);
/* Drops a holder, and forgets the oldest of those that have none once they take too much room. */
void image_cache_release(image_cache *self, cached_image *item);
