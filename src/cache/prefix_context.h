/* All that decides who may share a sequence's KV, besides its tokens. */
#pragma once

#include "base/digest.h"
#include "compute/step.h"

/* The tokens of every image's rows are the same, so this tells them apart. */
typedef struct {
    uint32_t position; /* Of its first row. */
    digest name;
} prefix_image;

/* Borrowed, and by rising position. */
typedef struct {
    const prefix_image *items;
    uint32_t count;
} prefix_images;

typedef struct {
    digest scope;
    prefix_images images;
} prefix_context;

/* Pages match only if their tags are equal. The tag of the one at this index of a sequence is its
 * scope, extended by the name of each image that starts in it. */
digest page_tag(const prefix_context *context, uint32_t index);
