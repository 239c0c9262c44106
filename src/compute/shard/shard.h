/* One rank's part of a tower, for tensor parallelism. Its ops are the whole tower's, with some of
 * each matrix's rows and some of the heads. Values keep their width: an op writes its own columns,
 * and the ranks gather each other's before anything reads more. No sum is ever split, so the bits
 * are those of the whole tower.
 *
 *     q k v -> attention -|- output -|- gate, up -|- down -|          | is a gather
 *
 * Every rank runs all of the other ops, and so keeps all of any recurrent state. */
#pragma once

#include "base/arena.h"
#include "compute/backend.h"
#include "compute/shard/collective.h"

#define GATHER_MAX_VALUES 8
#define SHARD_MAX_WINDOWS (2 * TOWER_MAX_VALUES)

typedef struct {
    value_id value;
    const division *columns;
} divided_value;

/* What the ranks hand each other for one op. */
typedef struct {
    const division *hidden; /* Of experts: the rows of their first matrices. Or NULL. */
    uint32_t count;         /* Of the values that are gathered after it. */
    divided_value values[GATHER_MAX_VALUES];
    gather_reach reach;
} op_gathers;

/* A value from one of its columns on. The id of the first is TOWER_MAX_VALUES. */
typedef struct {
    value_id value;
    uint32_t first;
} value_window;

/* It points into itself, and into the whole tower. */
typedef struct tower_shard {
    tower shape; /* Outside the range that it was made for, it has no ops. */
    const tower *whole;
    rank_shares ranks;
    uint32_t rank;
    op *ops;             /* All of the shape's... */
    op_gathers *gathers; /* ...and one of these for each. */
    value_window windows[SHARD_MAX_WINDOWS];
    uint32_t window_count;
    arena memory;
} tower_shard;

/* Of the ops that a backend with these options would run. Free it either way. */
bool shard_make(tower_shard *self, const backend_options *whole, const rank_shares *ranks,
                uint32_t rank, baton_error *error);
void shard_free(tower_shard *self);

static inline const op_gathers *shard_gathers(const tower_shard *self, const op *item)
{
    return &self->gathers[item - self->ops];
}
