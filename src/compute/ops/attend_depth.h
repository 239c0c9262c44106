/* Attention over a row's own results from earlier blocks of layers. */
#pragma once

#include "compute/parts/declaration.h"

#define DEPTH_MAX_SOURCES 16
#define DEPTH_MAX_QUERIES 3

typedef struct {
    const weight *query;
    value_id output;
} depth_query;

/* Each source is RMS-normed, with no gain, and serves as both key and value. For each query:
 *
 *     output = the sum of softmax(query . source / sqrt(width)) * source
 *
 * All the values are as wide. Only the last output may be a source. */
typedef struct {
    uint32_t source_count;
    value_id sources[DEPTH_MAX_SOURCES];
    float epsilon;
    uint32_t query_count;
    depth_query queries[DEPTH_MAX_QUERIES]; /* Those beyond the count have no weights. */
} attend_depth_op;
