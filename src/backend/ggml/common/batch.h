/* A step, laid out for a graph. Steps with equal `shape` run on the same graph, and differ only in
 * what is written to its inputs. No tensors: this is all on the host. */
#pragma once

#include "backend/ggml/common/state.h"
#include "compute/rollback.h"

/* Which positions each row sees. Ops with equal patterns share their blocks and masks. */
typedef struct {
    bool is_whole; /* As OP_ATTEND_WHOLE, with `window`; else as OP_ATTEND, with the others. */
    uint32_t window;
    uint32_t group;
    attend_mode mode;
} attention_pattern;

/* Consecutive rows that attend together, each through its own part of the same cells. A cell is a
 * position's row in the pool or, in a whole pattern, a row of the step. */
typedef struct {
    attention_pattern pattern;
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

/* Consecutive spans whose recurrent state advances alike. */
typedef struct {
    uint32_t first_span;
    uint32_t spans;
    rollback_cuts cuts; /* Of each. */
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
    uint64_t adapters; /* A bit for each that the graph applies. */

    attention_block *blocks; /* A pattern's lie together, and cover all the rows. */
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

/* The batch borrows both arguments. Each op then adds what it needs, with the three functions
 * below. If memory runs out in any of these, the shape has `failed`. */
void batch_start(batch *self, const step *work, const float *input);
void batch_start_head(batch *self, const step *origin, uint32_t rows, const float *input);
/* Has the graph apply these adapters too, whether or not a row has them. */
void batch_add_adapters(batch *self, uint64_t adapters);

void batch_add_blocks(batch *self, attention_pattern pattern);
void batch_add_runs(batch *self);
/* A number that the graph depends on. */
void batch_add_to_shape(batch *self, uint32_t number);

/* Those that were added for the pattern. */
index_range batch_blocks(const batch *self, attention_pattern pattern);

/* Consecutive positions that one row of a block sees, in consecutive cells. */
typedef struct {
    size_t at; /* The row's number in the block times the block's cells, plus the first cell's. */
    uint32_t count;
    int64_t distance; /* The first position, less the row's own. */
} stretch;

void block_visit(const batch *self, const attention_block *block,
                 void (*visit)(void *context, stretch seen), void *context);
