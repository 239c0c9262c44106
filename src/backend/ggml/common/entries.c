#include "backend/ggml/common/entries.h"

#include <math.h>

/* One more page takes what the rows write that end no group. */
page_part entries_declare(device_state *state, entry_shape shape)
{
    step_limits limits = state->options->limits;
    size_t slots = entries_in_page(shape.ratio);
    size_t pages = limits.pages + state_spare_pages(limits, POOL_PAGED) + 1;
    node *pool = resident_declare(&state->memory, GGML_TYPE_F16, shape.size, slots * pages, 1);
    return (page_part){pool, tower_paged_group(state->options->tower), slots * pool->nb[1],
                       slots * pool->nb[1]};
}

/* `number` is the pool's last row. */
static void write_slots(const batch *work, const graph_input *input, void *bytes)
{
    uint32_t ratio = input->detail;
    for (uint32_t i = 0; i < work->row_count; i++) {
        const step_row *row = &work->rows[i];
        const page_id *table =
            step_pages(work->work) + row->span->tables[entries_pattern(work).group];
        entry_place place = entry_place_of(ratio, row->position / ratio);
        ((int64_t *)bytes)[i] =
            ends_group(ratio, row->position)
                ? (int64_t)table[place.page] * entries_in_page(ratio) + place.slot
                : input->number;
    }
}

void entries_store(translation *self, node *pool, uint32_t ratio, node *rows)
{
    graph_input wanted = {write_slots, .number = (uint32_t)pool->ne[1] - 1, .detail = ratio};
    node *slots = input_of(self, wanted, GGML_TYPE_I64, self->work->row_count, 1);
    rows = ggml_clamp(self->context, rows, -STORED_HIGHEST, STORED_HIGHEST);
    run_now(self, ggml_set_rows(self->context, pool, rows, slots));
}

typedef struct {
    const batch *work;
    const attention_block *block;
    uint32_t ratio;
    float *mask;
} mask_writing;

/* A stretch starts a page, since the paged group is seen from position 0. */
static float *stretch_slots(const mask_writing *writing, stretch seen, uint32_t *first_position)
{
    const attention_block *block = writing->block;
    const step_row *row = &writing->work->rows[block->first_row + seen.at / block->cells];
    *first_position = (uint32_t)(row->position + seen.distance);
    return writing->mask + seen.at / PAGE_TOKENS * entries_in_page(writing->ratio);
}

static void unmask_complete(void *context, stretch seen)
{
    const mask_writing *writing = context;
    uint32_t first;
    float *slots = stretch_slots(writing, seen, &first);
    uint32_t complete = (first % writing->ratio + seen.count) / writing->ratio;
    memset(slots, 0, complete * sizeof *slots);
}

static void unmask_unfinished(void *context, stretch seen)
{
    const mask_writing *writing = context;
    uint32_t first;
    if (seen.count % writing->ratio != 0)
        stretch_slots(writing, seen, &first)[seen.count / writing->ratio] = 0;
}

static void mask_write(const batch *work, const graph_input *input, float *mask,
                       void (*unmask)(void *context, stretch seen))
{
    const attention_block *block = &work->blocks[input->number];
    for (int64_t i = 0, count = ggml_nelements(input->tensor); i < count; i++)
        mask[i] = -INFINITY;
    block_visit(work, block, unmask, &(mask_writing){work, block, input->detail, mask});
}

static void write_complete(const batch *work, const graph_input *input, void *bytes)
{
    mask_write(work, input, bytes, unmask_complete);
}

static void write_unfinished(const batch *work, const graph_input *input, void *bytes)
{
    mask_write(work, input, bytes, unmask_unfinished);
}

static node *mask_of(translation *self, input_writer *write, uint32_t ratio, uint32_t index)
{
    const attention_block *block = &self->work->blocks[index];
    return input_of(self, (graph_input){write, .number = index, .detail = ratio}, GGML_TYPE_F32,
                    block_slots(block, ratio), block->rows);
}

node *entries_mask(translation *self, uint32_t ratio, uint32_t index)
{
    return mask_of(self, write_complete, ratio, index);
}

node *selection_mask(translation *self, selection by, uint32_t index)
{
    struct ggml_context *context = self->context;
    const attention_block *block = &self->work->blocks[index];
    size_t slots = block_slots(block, by.ratio);
    node *numbers = rows_slice(self, self->values[by.value], block->first_row, block->rows);
    numbers = columns_slice(self, numbers, 0, MIN(by.chosen, slots));
    node *zeros = heads_split(self, ggml_scale(context, numbers, 0), (size_t)numbers->ne[0]);
    node *mask = ggml_cont(context, mask_of(self, write_unfinished, by.ratio, index));
    mask = ggml_set_rows(context, heads_split(self, mask, slots), zeros,
                         ggml_cast(context, numbers, GGML_TYPE_I32));
    return heads_merge(self, mask, 1);
}
