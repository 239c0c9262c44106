#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/attention.h"
#include "backend/ggml/common/entries.h"
#include "backend/ggml/common/rope.h"
#include "backend/ggml/common/versions.h"

/* This many heads at a time have scores, which bounds their memory. */
#define SCORED_HEADS 1024

typedef struct {
    const select_op *op;
    node *queries;
    node *entries; /* The pool; then, once it is narrowed to a block, that block's. */
    node *weights; /* Or NULL. */
} scoring;

static size_t slice_rows(const select_op *select)
{
    return MAX(SCORED_HEADS / select->heads, 1);
}

/* [slots, rows] */
static node *score_slice(translation *self, void *argument, uint32_t index)
{
    const scoring *call = argument;
    struct ggml_context *context = self->context;
    int64_t heads = call->op->heads;
    size_t first = index * slice_rows(call->op);
    size_t count = MIN((size_t)call->queries->ne[1] - first, slice_rows(call->op));
    node *queries = ggml_reshape_2d(context, rows_slice(self, call->queries, first, count),
                                    call->op->size, heads * (int64_t)count);
    node *scores =
        ggml_relu(context, with_float_sums(ggml_mul_mat(context, call->entries, queries)));
    scores = ggml_reshape_3d(context, scores, scores->ne[0], heads, (int64_t)count);
    if (call->weights)
        scores = ggml_mul(context, scores,
                          heads_split(self, rows_slice(self, call->weights, first, count), heads));
    scores = ggml_sum_rows(context, ggml_cont(context, ggml_transpose(context, scores)));
    return heads_merge(self, scores, 1);
}

/* Which entry wins a tie is up to the device. */
static node *select_block(translation *self, void *argument, uint32_t index)
{
    struct ggml_context *context = self->context;
    const attention_block *block = &self->work->blocks[index];
    scoring call = *(const scoring *)argument;
    selection by = call.op->output;
    call.queries = rows_slice(self, call.queries, block->first_row, block->rows);
    call.entries = block_pages(self, call.entries, entries_in_page(by.ratio), index);
    if (call.weights)
        call.weights = rows_slice(self, call.weights, block->first_row, block->rows);
    index_range slices = {0, (uint32_t)divide_up(block->rows, slice_rows(call.op))};
    node *scores = ggml_add(context, rows_join(self, score_slice, &call, slices),
                            entries_mask(self, by.ratio, index));
    int count = (int)MIN(by.chosen, block_slots(block, by.ratio));
    node *numbers = ggml_cast(context, ggml_top_k(context, scores, count), GGML_TYPE_F32);
    return count < (int)by.chosen ? ggml_pad(context, numbers, (int)by.chosen - count, 0, 0, 0)
                                  : numbers;
}

static void translate(translation *self, const op *current)
{
    const select_op *select = &current->select;
    uint32_t ratio = select->output.ratio;
    node *pool = parts_of(self, current)->tensor;
    node *keys =
        normalised(self, select->key_norm, heads_split(self, self->values[select->key], 1));
    keys = turned_to_group(self, select->rope, ratio, keys);
    entries_store(self, pool, ratio, heads_merge(self, keys, select->size));
    node *queries = heads_split(self, self->values[select->query], select->heads);
    queries = turned(self, select->rope, normalised(self, select->query_norm, queries));
    scoring call = {select, heads_merge(self, queries, select->size), pool,
                    select->weighted ? self->values[select->weights] : NULL};
    self->values[select->output.value] =
        rows_join(self, select_block, &call, batch_blocks(self->work, entries_pattern(self->work)));
}

static void plan(batch *work, uint32_t layer_number, const op *current)
{
    (void)layer_number;
    (void)current;
    batch_add_blocks(work, entries_pattern(work));
}

static void declare_state(device_state *state, uint32_t layer_number, const op *current)
{
    *state_parts(state, layer_number, current) =
        entries_declare(state, op_state_of(current, state->options->tower->value_widths).entries);
}

static size_t more_tensors(const batch *work, const op *current)
{
    return PIECE_TENSORS * (1 + work->block_count + work->row_count / slice_rows(&current->select));
}

const op_translator select_translator = {translate, plan, declare_state, more_tensors};
