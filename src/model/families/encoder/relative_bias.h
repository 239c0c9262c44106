/* A bias on attention scores that is learnt for buckets of distances, as in T5 and MPNet. */
#pragma once

#include "model/builder/builder.h"

typedef struct {
    uint32_t heads; /* At most BUILDER_MAX_HEADS. */
    uint32_t buckets;
    uint32_t reach;  /* The distance at which the last bucket starts to take all. */
    bool is_two_way; /* Half of the buckets are for later keys. */
} bias_shape;

/* `table` is the whole name of a tensor with a row for each bucket. */
position_bias relative_bias_read(builder *b, names table, bias_shape shape);
