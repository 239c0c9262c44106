/* What the ops that attend have in common. */
#pragma once

#include "base/elementary.h"
#include "base/numeric.h"
#include "compute/parts/weight.h"

#define MAX_HEAD_SIZE 512
/* A latent is a whole number of blocks, and up to MAX_HEAD_SIZE. Its key has more behind it. */
#define LATENT_BLOCK 32
#define MAX_KEY_SIZE (MAX_HEAD_SIZE + 128)

/* Added to a score, by the key's position less the query's. Absent when `values` is NULL. */
typedef struct {
    const float *values;  /* For each head, those from -reach to reach. */
    uint32_t reach;       /* A greater distance counts as this. */
    const weight *source; /* What the values were looked up in. */
} position_bias;

/* The head's bias at distance 0, or NULL. */
static inline const float *position_bias_of(const position_bias *bias, size_t head)
{
    return bias->values ? bias->values + head * (2 * bias->reach + 1) + bias->reach : NULL;
}

static inline float position_bias_at(const position_bias *bias, size_t head, uint32_t query,
                                     uint32_t key)
{
    int64_t reach = bias->reach;
    int64_t distance = MAX(-reach, MIN((int64_t)key - query, reach));
    return bias->values ? position_bias_of(bias, head)[distance] : 0;
}

/* Queries grow with their position, which keeps attention sharp in a long context. */
typedef struct {
    float rate; /* 0 for none. */
    uint32_t period;
} query_growth;

static inline float query_growth_at(const query_growth *growth, uint32_t position)
{
    uint32_t periods = position / growth->period;
    return (float)(1 + growth->rate * log_f64(1.0 + periods));
}

typedef struct {
    uint32_t first;
    uint32_t end;
} position_range;
