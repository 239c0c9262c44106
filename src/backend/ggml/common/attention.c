#include "backend/ggml/common/attention.h"

#include <math.h>

#include "backend/ggml/common/entries.h"
#include "backend/ggml/common/versions.h"

/* Without fused attention, this many rows at a time have scores, which bounds their memory. */
#define SCORED_ROWS 64
#define HALF_MINUS_INFINITY 0xFC00
#define PIECE_MAX_WORDS 512 /* Vulkan copies only a part of a longer row of integers. */

/* ---- A block's inputs ---- */

static void unmask(void *mask, stretch seen)
{
    memset((uint16_t *)mask + seen.at, 0, seen.count * sizeof(uint16_t));
}

static void write_mask(const batch *work, const graph_input *input, void *bytes)
{
    const attention_block *block = &work->blocks[input->number];
    for (size_t i = 0, count = (size_t)block->rows * block->cells; i < count; i++)
        ((uint16_t *)bytes)[i] = HALF_MINUS_INFINITY;
    block_visit(work, block, unmask, bytes);
}

typedef struct {
    int32_t *numbers;
    int64_t reach;
} bias_rows;

static void number_bias_rows(void *context, stretch seen)
{
    const bias_rows *rows = context;
    for (uint32_t i = 0; i < seen.count; i++)
        rows->numbers[seen.at + i] =
            (int32_t)(rows->reach + MAX(-rows->reach, MIN(seen.distance + i, rows->reach)));
}

static void write_bias_rows(const batch *work, const graph_input *input, void *bytes)
{
    memset(bytes, 0, ggml_nbytes(input->tensor));
    block_visit(work, &work->blocks[input->number], number_bias_rows,
                &(bias_rows){bytes, input->detail});
}

/* A row for each distance. */
static void write_biases(const void *subject, uint32_t heads, float *values)
{
    const position_bias *bias = subject;
    size_t distances = 2 * (size_t)bias->reach + 1;
    for (size_t i = 0; i < distances * heads; i++)
        values[i] = bias->values[i % heads * distances + i / heads];
}

/* A row for each distance, as number_bias_rows counts them: from the first beyond the table. */
static void write_bias_table(const void *subject, uint32_t distances, float *values)
{
    const weight *table = subject;
    memset(values, 0, table->rows * sizeof *values);
    for (size_t i = 0; i < (size_t)distances * table->rows; i++) {
        uint8_t spare[sizeof(float)];
        type_decode(table->type, weight_read(table, i % table->rows, i / table->rows, 1, spare),
                    values + (distances - i / table->rows) * table->rows + i % table->rows, 1);
    }
}

static void write_zeros(const void *subject, uint32_t count, float *values)
{
    (void)subject;
    memset(values, 0, count * sizeof *values);
}

/* A page is `detail` pieces. The last page fills up the block's cells. */
static void write_pieces(const batch *work, const graph_input *input, void *bytes)
{
    const attention_block *block = &work->blocks[input->number];
    uint32_t *number = bytes;
    for (uint32_t i = 0; i < block->cells / PAGE_TOKENS; i++) {
        page_id page = work->pages[block->first_page + MIN(i, block->page_count - 1)];
        for (uint32_t piece = 0; piece < input->detail; piece++)
            *number++ = page * input->detail + piece;
    }
}

/* ---- Attending ---- */

/* Pages are gathered as integers, bit for bit. As anything else, they would become floats. */
node *block_pages(translation *self, node *pool, size_t page_rows, uint32_t index)
{
    const attention_block *block = &self->work->blocks[index];
    size_t rows = block->cells * page_rows / PAGE_TOKENS;
    if (!block->gathers)
        return rows_slice(self, pool, block->first_cell * page_rows / PAGE_TOKENS, rows);
    size_t page_words = pool->nb[1] * page_rows / sizeof(int32_t);
    uint32_t pieces = (uint32_t)divide_up(page_words, PIECE_MAX_WORDS);
    while (page_words % pieces != 0)
        pieces++;
    node *words = bytes_as(self, pool, GGML_TYPE_I32, page_words / pieces,
                           (size_t)pool->ne[1] / page_rows * pieces);
    node *numbers = input_of(self, (graph_input){write_pieces, .number = index, .detail = pieces},
                             GGML_TYPE_I32, (size_t)block->cells / PAGE_TOKENS * pieces, 1);
    return bytes_as(self, ggml_get_rows(self->context, words, numbers), pool->type,
                    (size_t)pool->ne[0], rows);
}

/* [size, rows, heads] */
static node *by_head(translation *self, node *matrix, uint32_t heads)
{
    return ggml_permute(self->context, heads_split(self, matrix, heads), 0, 2, 1, 3);
}

static node *halved(translation *self, node *cells)
{
    return cells->type == GGML_TYPE_F32 ? ggml_cast(self->context, cells, GGML_TYPE_F16) : cells;
}

static node *unblocked(translation *self, node *cells)
{
    return ggml_is_quantized(cells->type) ? ggml_cast(self->context, cells, GGML_TYPE_F32) : cells;
}

/* As a view, by which GPUs know to read a latent once. */
static node *latents_of(translation *self, const attention *call, node *keys)
{
    return ggml_view_3d(self->context, keys, call->latent_size, keys->ne[1], keys->ne[2],
                        keys->nb[1], keys->nb[2], 0);
}

/* NULL if the device cannot. */
static node *attend_fused(translation *self, const attention *call)
{
    /* CUDA accepts a cap on heads of any size, and then traps unless they are of these. */
    int64_t size = call->queries->ne[0] / call->heads;
    if (call->score_cap != 0 && size != 128 && size != 256)
        return NULL;
    node *keys = by_head(self, halved(self, call->keys), call->kv_heads);
    node *values = call->latent_size ? latents_of(self, call, keys)
                                     : by_head(self, halved(self, call->values), call->kv_heads);
    node *output = ggml_flash_attn_ext(self->context, by_head(self, call->queries, call->heads),
                                       keys, values, call->mask, call->scale, 0, call->score_cap);
    ggml_flash_attn_ext_add_sinks(with_float_sums(output), call->sinks);
    return ggml_backend_dev_supports_op(self->weights->device, output)
               ? heads_merge(self, output, (size_t)output->ne[0])
               : NULL;
}

static node *slice_biases(translation *self, const attention *call, size_t first, size_t count)
{
    struct ggml_context *context = self->context;
    node *table = weights_constant(self->weights, write_biases, call->bias, call->heads,
                                   call->heads, 2 * (size_t)call->bias->reach + 1);
    node *numbers = rows_slice(self, call->bias_rows, first, count);
    node *found =
        ggml_get_rows(context, table, ggml_reshape_1d(context, numbers, ggml_nelements(numbers)));
    found = ggml_reshape_3d(context, found, call->heads, numbers->ne[0], numbers->ne[1]);
    return ggml_cont(context, ggml_permute(context, found, 2, 0, 1, 3));
}

/* Each row's shares give it a table of its own to look up in. */
static node *slice_query_biases(translation *self, const attention *call, size_t first,
                                size_t count)
{
    struct ggml_context *context = self->context;
    const weight *source = call->bias_table;
    node *table = weights_constant(self->weights, write_bias_table, source, source->columns,
                                   source->rows, (size_t)source->columns + 1);
    node *shares =
        heads_split(self, rows_slice(self, call->bias_shares, first, count), call->heads);
    node *tables = with_float_sums(ggml_mul_mat(context, table, shares));
    node *found = ggml_get_rows(context, ggml_cont(context, ggml_transpose(context, tables)),
                                rows_slice(self, call->bias_rows, first, count));
    return ggml_cont(context, ggml_permute(context, found, 2, 0, 1, 3));
}

/* Here the keys are [size, cells, heads], and the values [cells, size, heads]. */
static node *attend_slice(translation *self, void *argument, uint32_t index)
{
    const attention *call = argument;
    struct ggml_context *context = self->context;
    size_t first = (size_t)index * SCORED_ROWS;
    size_t count = MIN((size_t)call->queries->ne[1] - first, SCORED_ROWS);
    node *queries = by_head(self, rows_slice(self, call->queries, first, count), call->heads);
    node *scores = with_float_sums(ggml_mul_mat(context, call->keys, queries));
    float scale = call->scale;
    if (call->score_cap != 0) {
        scores = ggml_tanh(context, ggml_scale(context, scores, scale / call->score_cap));
        scale = call->score_cap;
    }
    if (call->bias_rows || call->row_sinks) {
        scores = ggml_scale(context, scores, scale);
        scale = 1;
    }
    if (call->bias_rows)
        scores = ggml_add(
            context, scores,
            (call->bias_table ? slice_query_biases : slice_biases)(self, call, first, count));
    if (call->row_sinks) /* The scores are measured from the row's sink, which makes that 0. */
        scores = ggml_sub(
            context, scores,
            ggml_cont(context,
                      by_head(self, rows_slice(self, call->row_sinks, first, count), call->heads)));
    node *mask = call->mask ? rows_slice(self, call->mask, first, count) : NULL;
    node *shares = ggml_soft_max_ext(context, scores, mask, scale, 0);
    ggml_soft_max_add_sinks(shares, call->sinks);
    node *output = ggml_permute(context, ggml_mul_mat(context, call->values, shares), 0, 2, 1, 3);
    return ggml_cont_2d(context, output, output->ne[0] * output->ne[1], (int64_t)count);
}

static node *attend_plainly(translation *self, attention call)
{
    call.keys = unblocked(self, call.keys);
    node *values = call.latent_size
                       ? latents_of(self, &call, heads_split(self, call.keys, call.kv_heads))
                       : heads_split(self, unblocked(self, call.values), call.kv_heads);
    call.values = ggml_cont(self->context, ggml_permute(self->context, values, 1, 2, 0, 3));
    call.keys = by_head(self, call.keys, call.kv_heads);
    size_t slices = divide_up((size_t)call.queries->ne[1], SCORED_ROWS);
    return rows_join(self, attend_slice, &call, (index_range){0, (uint32_t)slices});
}

/* The device passes over every cell all the same. */
static node *mask_narrowed(translation *self, node *mask, selection by, uint32_t index)
{
    struct ggml_context *context = self->context;
    node *groups = selection_mask(self, by, index);
    node *cells = heads_split(self, ggml_cast(context, mask, GGML_TYPE_F32), (size_t)groups->ne[0]);
    cells = ggml_add(context, cells, heads_split(self, groups, (size_t)groups->ne[0]));
    return ggml_cast(context, heads_merge(self, cells, by.ratio), GGML_TYPE_F16);
}

static void write_padding(const batch *work, const graph_input *input, void *bytes)
{
    (void)work;
    for (int64_t i = 0, count = ggml_nelements(input->tensor); i < count; i++)
        ((float *)bytes)[i] = -INFINITY;
}

/* Puts a block's entries after its cells. Every pattern's blocks have the same rows. */
static void entries_append(translation *self, attention *call, uint32_t index)
{
    struct ggml_context *context = self->context;
    const batch *work = self->work;
    index += batch_blocks(work, entries_pattern(work)).first -
             batch_blocks(work, work->blocks[index].pattern).first;
    node *entries = block_pages(self, call->entries, entries_in_page(call->entry_ratio), index);
    node *mask = entries_mask(self, call->entry_ratio, index);
    if (call->selection.chosen)
        mask = ggml_add(context, mask, selection_mask(self, call->selection, index));
    entries = ggml_cast(context, entries, GGML_TYPE_F32);
    size_t padding = round_up((size_t)mask->ne[0], CELL_UNIT) - (size_t)mask->ne[0];
    if (padding > 0) {
        graph_input wanted = {write_padding, .number = index, .detail = (uint32_t)padding};
        node *hidden = input_of(self, wanted, GGML_TYPE_F32, padding, (size_t)mask->ne[1]);
        mask = ggml_concat(context, mask, hidden, 0);
        entries = ggml_pad(context, entries, 0, (int)padding, 0, 0);
    }
    call->keys = ggml_concat(context, ggml_cast(context, call->keys, GGML_TYPE_F32), entries, 1);
    mask = ggml_concat(context, ggml_cast(context, call->mask, GGML_TYPE_F32), mask, 0);
    call->mask = ggml_cast(context, mask, GGML_TYPE_F16);
}

static node *attend_block(translation *self, void *argument, uint32_t index)
{
    const attention_block *block = &self->work->blocks[index];
    attention call = *(const attention *)argument;
    call.queries = rows_slice(self, call.queries, block->first_row, block->rows);
    call.keys = block_pages(self, call.keys, PAGE_TOKENS, index);
    if (!call.latent_size)
        call.values = block_pages(self, call.values, PAGE_TOKENS, index);
    if (block->masks)
        call.mask = input_of(self, (graph_input){write_mask, .number = index}, GGML_TYPE_F16,
                             block->cells, block->rows);
    if (call.entries)
        entries_append(self, &call, index);
    else if (call.selection.chosen)
        call.mask = mask_narrowed(self, call.mask, call.selection, index);
    if (call.bias_table)
        call.bias_shares = rows_slice(self, call.bias_shares, block->first_row, block->rows);
    if (call.row_sinks) {
        call.row_sinks = rows_slice(self, call.row_sinks, block->first_row, block->rows);
        call.sinks = weights_constant(self->weights, write_zeros, NULL, call.heads, call.heads, 1);
    }
    if (call.bias->values || call.bias_table) {
        uint32_t reach = call.bias_table ? call.bias_table->columns : call.bias->reach;
        graph_input wanted = {write_bias_rows, .number = index, .detail = reach};
        call.bias_rows = input_of(self, wanted, GGML_TYPE_I32, block->cells, block->rows);
    }
    node *output = call.bias_rows || call.row_sinks ? NULL : attend_fused(self, &call);
    return output ? output : attend_plainly(self, call);
}

node *attended(translation *self, attention call, attention_pattern pattern)
{
    return rows_join(self, attend_block, &call, batch_blocks(self->work, pattern));
}

size_t attention_tensors(const batch *work, const op *current)
{
    (void)current;
    return PIECE_TENSORS * (1 + 3 * work->block_count + work->row_count / SCORED_ROWS);
}
