#include "backend/ggml/common/state.h"

#include <stdlib.h>

#include "compute/recurrent.h"

#define SMALLEST_DELTA_HEAD 32

size_t stored_head_size(const backend_options *options, const attend_op *attend)
{
    bool has_blocks = options->key_type == KV_Q8_0 || options->value_type == KV_Q8_0;
    return has_blocks ? round_up(attend->head_size, KV_SCALE_VALUES) : attend->head_size;
}

size_t delta_head_size(const delta_op *delta)
{
    size_t size = SMALLEST_DELTA_HEAD;
    while (size < MAX(delta->key_size, delta->value_size))
        size *= 2;
    return size;
}

static page_part part_declare(device_state *state, uint32_t group, enum ggml_type type,
                              size_t columns, size_t lasting_rows, size_t spare_rows)
{
    pool_kind pool = group_pool(&state->options->tower->groups[group]);
    step_limits limits = state->options->limits;
    size_t pages = limits_pages(limits, pool) + state_spare_pages(limits, pool);
    size_t rows = lasting_rows + spare_rows;
    node *declared = resident_declare(&state->memory, type, columns, rows * pages, 1);
    return (page_part){declared, group, rows * declared->nb[1], lasting_rows * declared->nb[1]};
}

/* A lender is outside the range only in an assessment. */
static void attention_declare(device_state *state, uint32_t number, const attend_op *attend)
{
    const backend_options *options = state->options;
    const kv_type types[] = {options->key_type, options->value_type};
    page_part *parts = state_part(state, attend->shares_kv ? attend->kv_layer : number, PART_KEYS);
    for (size_t i = 0; i < COUNT_OF(types) && !parts[i].tensor; i++)
        parts[i] =
            part_declare(state, options->tower->layers[number].group,
                         types[i] == KV_Q8_0 ? GGML_TYPE_Q8_0 : GGML_TYPE_F16,
                         attend->kv_heads * stored_head_size(options, attend), PAGE_TOKENS, 0);
}

static void op_declare(device_state *state, uint32_t number, const op *current)
{
    const tower *model = state->options->tower;
    uint32_t group = tower_recurrent_group(model);
    page_part *tape = state_part(state, number, PART_TAPE);
    if (current->kind == OP_ATTEND) {
        attention_declare(state, number, &current->attend);
    } else if (current->kind == OP_CARRY) {
        size_t width = model->value_widths[current->carry.input];
        *tape = part_declare(state, group, GGML_TYPE_F32, width, 1, TAPE_SPARE_ROWS);
    } else if (current->kind == OP_DELTA) {
        const delta_op *delta = &current->delta;
        size_t width = delta_channels(delta) + 2 * (size_t)delta->value_heads;
        size_t size = delta_head_size(delta);
        *tape = part_declare(state, group, GGML_TYPE_F32, width, delta->taps - 1, TAPE_SPARE_ROWS);
        *state_part(state, number, PART_MATRICES) =
            part_declare(state, group, GGML_TYPE_F32, size * size * delta->value_heads, 1, 0);
    }
}

bool state_open(device_state *state, ggml_backend_dev_t device, const backend_options *options)
{
    const tower *model = options->tower;
    size_t tensors = (size_t)model->layer_count * LAYER_PARTS;
    *state = (device_state){.options = options,
                            .parts = calloc(tensors + 1, sizeof *state->parts),
                            .views = context_open(2 * tensors, 0)};
    if (!state->parts || !state->views ||
        !resident_open(&state->memory, ggml_backend_dev_buffer_type(device), tensors))
        return false;
    for (uint32_t number = options->first_layer; number < options->end_layer; number++) {
        op_list list = model->layers[number].ops;
        for (uint32_t i = 0; i < list.count; i++)
            op_declare(state, number, &list.ops[i]);
    }
    return true;
}

void state_close(device_state *state)
{
    resident_close(&state->memory);
    ggml_free(state->views);
    free(state->parts);
}

bool state_allocate(device_state *state)
{
    if (!resident_allocate(&state->memory))
        return false;
    if (state->memory.memory)
        ggml_backend_buffer_clear(state->memory.memory, 0);
    return true;
}

/* The group's first part after `last`, which is NULL to start; or NULL. */
static const page_part *part_after(const device_state *state, uint32_t group, const page_part *last)
{
    const page_part *end = state_part(state, state->options->end_layer, 0);
    const page_part *part = last ? last + 1 : state_part(state, state->options->first_layer, 0);
    while (part < end && !(part->tensor && part->group == group))
        part++;
    return part < end ? part : NULL;
}

size_t state_page_bytes(const device_state *state, uint32_t group)
{
    size_t bytes = 0;
    for (const page_part *part = NULL; (part = part_after(state, group, part));)
        bytes += part->bytes;
    return bytes;
}

size_t state_page_stride(const device_state *state, uint32_t group)
{
    size_t bytes = 0;
    for (const page_part *part = NULL; (part = part_after(state, group, part));)
        bytes += part->stride;
    return bytes;
}

void state_export(const device_state *state, uint32_t group, page_id page, uint8_t *bytes)
{
    for (const page_part *part = NULL; (part = part_after(state, group, part));
         bytes += part->bytes)
        ggml_backend_tensor_get(part->tensor, bytes, page * part->stride, part->bytes);
}

void state_import(const device_state *state, uint32_t group, page_id page, const uint8_t *bytes)
{
    for (const page_part *part = NULL; (part = part_after(state, group, part));
         bytes += part->bytes)
        ggml_backend_tensor_set(part->tensor, bytes, page * part->stride, part->bytes);
}

static node *page_view(const device_state *state, const page_part *part, page_id page)
{
    node *whole = part->tensor;
    node *view =
        ggml_view_2d(state->views, whole, whole->ne[0], (int64_t)(part->bytes / whole->nb[1]),
                     whole->nb[1], page * part->stride);
    ggml_backend_view_init(view);
    return view;
}

void state_copy(const device_state *state, ggml_backend_t stream, step_copy copy)
{
    ggml_reset(state->views);
    for (const page_part *part = NULL;
         copy.from != copy.to && (part = part_after(state, copy.group, part));)
        ggml_backend_tensor_copy_async(stream, stream, page_view(state, part, copy.from),
                                       page_view(state, part, copy.to));
    ggml_backend_synchronize(stream);
}
