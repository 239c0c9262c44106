/* What LoRA adapters add to a weight. A row that runs with a mix of adapters sees
 *
 *     weight + the sum, over the mix, of its scale * the term's scale * up * down
 *
 * Only ops whose declaration says so apply the terms. The model owns them. */
#pragma once

#include "baton.h"
#include "compute/parts/weight.h"

#define LOW_RANK_MAX 1024

/* In order of id, and with no scale of 0. */
typedef struct {
    uint32_t count;
    baton_adapter_use items[BATON_MAX_MIXED_ADAPTERS];
} adapter_mix;

/* Both factors are floats in `data`. Every member is 0 where an adapter has no term. */
typedef struct {
    weight down; /* A row for each unit of its rank. */
    weight up;   /* A column for each. */
    float scale;
    uint32_t origin; /* Its number in its adapter, for the model's checks. */
} low_rank;

/* A tied weight is both a table and a matrix, and an adapter has separate terms for the two. */
typedef enum {
    TERM_OF_MATRIX,
    TERM_OF_TABLE,
    TERM_ROLES,
} term_role;

struct weight_terms {
    uint32_t count; /* The model's adapters. */
    low_rank items[][TERM_ROLES];
};

static inline uint32_t low_rank_size(const low_rank *term)
{
    return term->down.rows;
}

static inline uint32_t weight_adapter_count(const weight *source)
{
    return source->terms ? source->terms->count : 0;
}

static inline uint32_t weight_term_rank(const weight *source, term_role role, uint32_t adapter)
{
    return source->terms ? low_rank_size(&source->terms->items[adapter][role]) : 0;
}

bool weight_is_adapted(const weight *source, term_role role);
/* Cut to the rows and columns that `source` is a view of. */
low_rank weight_term(const weight *source, term_role role, uint32_t adapter);
/* Adds the mix's terms to a decoded row of a table. */
void table_add_terms(const weight *table, size_t row, const adapter_mix *mix, float *values);
/* Whether a tower with that many adapters can run it. */
bool mix_is_sound(const adapter_mix *mix, uint32_t adapter_count);
