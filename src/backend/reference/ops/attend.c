#include <math.h>

#include "backend/host/entries.h"
#include "backend/reference/common/arithmetic.h"
#include "compute/parts/hadamard.h"
#include "format/half.h"

static uint32_t group_of(const reference *self)
{
    return self->options.tower->layers[self->layer].group;
}

/* Its value follows it, unless that is its latent. */
static float *stored_key(const reference *self, const op *current, const step_span *span,
                         uint32_t kv_head, uint32_t position)
{
    const page_store *store = &self->host.store;
    uint32_t group = group_of(self);
    page_id page = step_pages(self->work)[span->tables[group] + position / PAGE_TOKENS];
    uint8_t *part =
        page_store_page(store, group, page) + store->offsets[reference_state(self, current)].state;
    size_t slot = kv_head * PAGE_TOKENS + position % PAGE_TOKENS;
    kv_shape shape = attend_kv_shape(&current->attend);
    return (float *)part + slot * (shape.key_size + shape.value_size);
}

static void prepare_head(reference *self, const attend_op *attend, row_norm norm, float *head)
{
    reference_normalise(self, norm, head, head, attend_normed_size(attend));
    if (attend->rope)
        rope_apply(attend->rope, self->cosines, self->sines, head + attend_rope_start(attend));
}

static void store_head(kv_type type, const float *head, size_t latent_size, size_t size,
                       float *stored)
{
    float values[MAX_KEY_SIZE] = {0};
    memcpy(values, head, size * sizeof *head);
    if (kv_is_rotated(type))
        hadamard_rotate_parts(values, latent_size, size);
    for (size_t i = 0; i < size; i++)
        values[i] = float_saturate_as_half(values[i]);
    if (kv_has_blocks(type)) {
        uint8_t blocks[sizeof values];
        type_encode(kv_tensor_type(type), values, blocks, round_up(size, 32));
        type_decode(kv_tensor_type(type), blocks, values, round_up(size, 32));
    }
    if (kv_is_rotated(type))
        hadamard_rotate_parts(values, latent_size, size);
    for (size_t i = 0; i < size; i++)
        stored[i] = type == KV_F16 ? float_from_half(float_to_half(values[i])) : values[i];
}

static uint16_t *stored_entry(const reference *self, const attend_op *attend, size_t state,
                              const step_span *span, uint32_t entry)
{
    entry_place place = entry_place_of(attend->entry_ratio, entry);
    return entries_part(&self->host.store, self->work, span, state, place.page) +
           (size_t)place.slot * attend->key_size;
}

static void store_entry(reference *self, const op *current, uint32_t row)
{
    const attend_op *attend = &current->attend;
    step_row place = self->rows[row];
    if (!ends_group(attend->entry_ratio, place.position))
        return;
    if (attend->rope)
        rope_turns_by_axis(attend->rope, group_place(&place, attend->entry_ratio).axes,
                           self->cosines, self->sines);
    float *key = value_row(self, attend->key, row);
    prepare_head(self, attend, attend->key_norm, key);
    uint16_t *stored = stored_entry(self, attend, reference_state(self, current), place.span,
                                    place.position / attend->entry_ratio);
    for (size_t i = 0; i < attend->key_size; i++)
        stored[i] = float_to_half(float_saturate_as_half(key[i]));
}

static void prepare_row(reference *self, const op *current, uint32_t row)
{
    const attend_op *attend = &current->attend;
    step_row place = self->rows[row];
    if (attend_stores_entries(attend)) {
        store_entry(self, current, row);
        return;
    }
    if (attend->rope)
        rope_turns_by_axis(span_rope(place.span, attend->rope), place.place.axes, self->cosines,
                           self->sines);
    attend_grow_queries(attend, place.position, value_row(self, attend->query, row), attend->heads);
    for (uint32_t head = 0; attend->mode != ATTEND_STORE && head < attend->heads; head++)
        prepare_head(self, attend, attend->query_norm,
                     value_row(self, attend->query, row) + head * attend_query_stride(attend));
    for (uint32_t head = 0; attend_stores(attend) && head < attend->kv_heads; head++) {
        float *key = value_row(self, attend->key, row) + (size_t)head * attend->key_size;
        prepare_head(self, attend, attend->key_norm, key);
        float *stored = stored_key(self, current, place.span, head, place.position);
        store_head(self->options.key_type, key, attend_latent_size(attend), attend->key_size,
                   stored);
        if (attend->is_latent)
            continue;
        float *value = value_row(self, attend->value, row) + (size_t)head * attend->value_size;
        reference_normalise(self, attend->value_norm, value, value, attend->value_size);
        store_head(self->options.value_type, value, 0, attend->value_size,
                   stored + attend->key_size);
    }
}

static double score(const attend_op *attend, const float *query, const float *key)
{
    double sum = dot_product(query, key, attend->key_size) * attend->scale;
    return attend->score_cap != 0 ? attend->score_cap * tanh(sum / attend->score_cap) : sum;
}

/* What a row attends to is numbered: its positions, and from `end` on its entries. */
static const float *key_seen(reference *self, const op *current, uint32_t row, uint32_t kv_head,
                             uint32_t end, uint32_t at)
{
    const attend_op *attend = &current->attend;
    step_row place = self->rows[row];
    selection by = attend->selection;
    const float *groups = value_row(self, by.value, row);
    if (at < end) {
        if (by.chosen && !attend->entry_ratio)
            at = selection_read(by, groups, place.position, at / by.ratio) * by.ratio +
                 at % by.ratio;
        return stored_key(self, current, place.span, kv_head, at);
    }
    const uint16_t *entry =
        stored_entry(self, attend, state_number(self->layer, attend->entry_state), place.span,
                     selection_read(by, groups, place.position, at - end));
    for (size_t i = 0; i < attend->key_size; i++)
        self->hidden[i] = float_from_half(entry[i]);
    return self->hidden;
}

static double bias_at(const reference *self, const attend_op *attend, uint32_t row, size_t head,
                      uint32_t key)
{
    uint32_t position = self->rows[row].position;
    const weight *table = attend->query_bias.table;
    double sum = position_bias_at(&attend->bias, head, position, key);
    for (size_t i = 0; table && position - key < table->columns && i < table->rows; i++)
        sum += value_row(self, attend->query_bias.shares, row)[head * table->rows + i] *
               self->scratch[i * table->columns + position - key];
    return sum;
}

static void attend_head(reference *self, const op *current, uint32_t row, uint32_t head)
{
    const attend_op *attend = &current->attend;
    step_row place = self->rows[row];
    size_t size = attend->value_size;
    uint32_t kv_head = head / (attend->heads / attend->kv_heads);
    position_range seen =
        attend_range(attend->mode, &self->options.tower->groups[group_of(self)], &place);
    if (attend->selection.chosen && !attend->entry_ratio)
        seen.end = selection_positions(attend->selection, place.position);
    uint32_t end = seen.end + attend_entry_count(attend, place.position);
    const float *query = value_row(self, attend->query, row) + head * attend_query_stride(attend);

    double highest = -INFINITY;
    for (uint32_t at = seen.first; at < end; at++)
        highest = fmax(highest,
                       score(attend, query, key_seen(self, current, row, kv_head, seen.end, at)) +
                           bias_at(self, attend, row, head, at));
    if (attend->sinks)
        weight_decode(attend->sinks, 0, self->weights);
    double total = attend->sinks ? exp(self->weights[head] - highest) : 0;
    if (attend->has_row_sinks)
        total = exp(value_row(self, attend->row_sinks, row)[head] - highest);
    memset(self->sums, 0, size * sizeof *self->sums);
    for (uint32_t at = seen.first; at < end; at++) {
        const float *stored = key_seen(self, current, row, kv_head, seen.end, at);
        double bias = bias_at(self, attend, row, head, at);
        double share = exp(score(attend, query, stored) + bias - highest);
        total += share;
        const float *value = attend->is_latent ? stored : stored + attend->key_size;
        for (size_t i = 0; i < size; i++)
            self->sums[i] += share * value[i];
    }
    float *output = value_row(self, attend->output, row) + head * size;
    for (size_t i = 0; i < size; i++)
        output[i] = (float)(self->sums[i] / total /
                            (attend->gated ? 1 + exp(-(double)query[attend->key_size + i]) : 1));
    if (attend->turns_back) {
        rope_turns_by_axis(attend->rope, place.place.axes, self->cosines, self->sines);
        rope_apply_back(attend->rope, self->cosines, self->sines, output);
    }
}

/* For the table of a query_bias. */
static size_t scratch_floats(const tower *model, const op *current)
{
    (void)model;
    const weight *table = current->attend.query_bias.table;
    return table ? (size_t)table->rows * table->columns : 0;
}

static void run_row(reference *self, const op *current, uint32_t row)
{
    const weight *table = current->attend.query_bias.table;
    for (size_t i = 0; table && i < table->rows; i++)
        weight_decode(table, i, self->scratch + i * table->columns);
    for (uint32_t head = 0; current->attend.mode != ATTEND_STORE && head < current->attend.heads;
         head++)
        attend_head(self, current, row, head);
}

const reference_op reference_attend = {prepare_row, .run_row = run_row,
                                       .scratch_floats = scratch_floats};
