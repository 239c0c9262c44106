/* The images that requests hold, and those that they held lately: a follow-up question seldom finds
 * quite all of an image's KV. Under the engine's lock. */
#pragma once

#include <sys/queue.h>

#include "base/digest.h"
#include "media/layout.h"
#include "sched/job.h"

/* What the pictures that nobody holds may take, in all scopes together. */
#define GALLERY_IDLE_BYTES ((size_t)256 << 20)
#define PICTURE_LEAST_BYTES \
    ((size_t)64 << 10) /* Each counts as this much, to bound their number. */

typedef struct picture {
    /* Of its scope, its file, its rules and the vision model. As with KV, another tenant must not
     * notice that it is here. */
    digest key;
    TAILQ_ENTRY(picture) link; /* Among the idle ones. */
    uint32_t holders;
    uint8_t *file; /* NULL while it is idle, since each holder brings one. */
    size_t file_length;
    image_rules rules;
    image_layout layout;
    prepared_image prepared; /* The encoding thread's, while it holds the picture. */
    size_t piece_floats;
    inset_rows pieces[];
} picture;

typedef struct {
    void *by_key;               /* A tree of search.h. */
    TAILQ_HEAD(, picture) idle; /* The least lately used first. */
    size_t idle_bytes;
} gallery;

/* Copies the file. It has one holder, and is in no gallery yet. NULL when memory runs out. */
picture *picture_create(digest key, const image_file *file, const image_rules *rules,
                        image_layout layout, size_t row_floats);

void gallery_init(gallery *self);
/* Nobody may hold a picture. */
void gallery_free(gallery *self);

bool gallery_has(const gallery *self, digest key);
/* Takes a new picture, and holds it or the one that has its key. NULL when memory runs out. */
picture *gallery_hold(gallery *self, picture *made);
/* Drops a holder, and forgets the oldest of those that have none once they take too much room. */
void gallery_release(gallery *self, picture *item);
