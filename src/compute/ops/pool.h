/* Pooling an input into one vector. */
#pragma once

#include "compute/parts/declaration.h"

typedef enum {
    POOLING_FIRST,
    POOLING_MEAN,
    POOLING_MAX,
} pooling_kind;

/* The last row of each span, which is a whole input, is replaced by one that stands for all. */
typedef struct {
    value_id value;
    pooling_kind kind;
} pool_op;
