/* The images that requests hold, and those that they held lately: a follow-up question seldom finds
 * quite all of an image's KV. Under the engine's lock. */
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
    picture *first;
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
