/* All that decides who may share a sequence's KV, besides its tokens. */
#pragma once

#include "base/digest.h"
#include "compute/step.h"

/* An input whose rows are given, such as an image. Its tokens are only placeholders, so this tells
 * it from another. */
typedef struct {
    uint32_t position; /* Of its first row. */
    digest name;
} prefix_name;

/* Borrowed, and by rising position. */
typedef struct {
    const prefix_name *items;
    uint32_t count;
} prefix_names;

typedef struct {
    digest scope;
    prefix_names names;
} prefix_context;

/* Pages match only if their tags are equal. The tag of the one at this index of a sequence is its
 * scope, extended by the name of each input that starts in it. */
digest page_tag(const prefix_context *context, uint32_t index);
