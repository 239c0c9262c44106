/* A tensor as it lies in a file. */
#pragma once

#include "format/types.h"

#define TENSOR_MAX_DIMENSIONS 4

typedef struct {
    const char *name;
    tensor_type type;
    uint32_t dimension_count;
    uint64_t shape[TENSOR_MAX_DIMENSIONS]; /* Fastest first; unused ones are 1. */
    const void *data;                      /* Inside a mapped file, and perhaps not aligned. */
} tensor;

static inline uint64_t tensor_values(const tensor *item)
{
    return item->shape[0] * item->shape[1] * item->shape[2] * item->shape[3];
}
