/* A step, laid out for a graph. Steps with equal `shape` run on the same graph, and differ only in
 * what is written to its inputs. No tensors: this is all on the host. */
#pragma once

#include "backend/ggml/common/state.h"

/* Ops that see the same positions share a sight: one for each group and mode that reads it, and
 * one for ATTEND_WHOLE. */
#define SIGHT_WHOLE (TOWER_MAX_GROUPS * ATTEND_STORE)

static inline uint32_t sight_of(uint32_t group, attend_mode mode)
{
    return group * ATTEND_STORE + mode;
}

/* Consecutive rows that attend together, each through its own part of the same cells. A cell is a
 * position's row in the pool or, for SIGHT_WHOLE, a row of the step. */
typedef struct {
    uint32_t sight;
    uint32_t first_row;
    uint32_t rows;
    uint32_t first_cell;
    uint32_t cells;
    bool gathers; /* Its pages are too far apart to be read in place, and are copied together. */
    bool masks;   /* Some row does not see every cell. */
    uint32_t first_page; /* In the batch's `pages`. */
    uint32_t page_count;
} attention_block;

/* Reading in place wins until this many cells are passed over for each that is wanted. */
#define MAX_SPARSENESS 3

/* Consecutive spans whose recurrent state advances alike. Their places are the accepted positions,
 * and then their rows. */
typedef struct {
    uint32_t first_span;
    uint32_t spans;
    uint32_t places; /* Of each. */
    uint32_t firm;   /* The state stays as it is after this many places... */
    uint32_t saved;  /* ...and after this many, if not 0, it is saved. */
} recurrent_run;

#define RUN_MAX_SPANS 16

typedef struct {
    uint32_t first;
    uint32_t count;
} index_range;

typedef struct {
    const backend_options *options;
    const step *work;   /* NULL when only the head runs. */
    const float *input; /* The stream, if it comes from the caller. */
    step_row *rows;
    uint32_t row_count;
    uint32_t output_count;

    index_range sights[SIGHT_WHOLE + 1]; /* Of `blocks`. */
    attention_block *blocks;
    size_t block_count;
    size_t block_capacity;
    page_id *pages;
    size_t page_count;
    size_t page_capacity;
    uint32_t *page_places; /* By page id: scratch for one block at a time. */

    recurrent_run *runs;
    uint32_t run_count;

    buffer shape;
} batch;

/* Close it even when this fails. */
bool batch_open(batch *self, const backend_options *options);
void batch_close(batch *self);

/* False when memory runs out. The batch borrows both arguments. */
bool batch_plan(batch *self, const step *work, const float *input);
bool batch_plan_head(batch *self, uint32_t rows, const float *input);

/* Consecutive positions that one row of a block sees, in consecutive cells. */
typedef struct {
    size_t at; /* The row's number in the block times the block's cells, plus the first cell's. */
    uint32_t count;
    int64_t distance; /* The first position, less the row's own. */
} stretch;

void block_visit(const batch *self, const attention_block *block,
                 void (*visit)(void *context, stretch seen), void *context);
