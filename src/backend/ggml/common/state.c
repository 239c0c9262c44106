#include "backend/ggml/common/state.h"

#include <stdlib.h>

page_part state_declare(device_state *state, uint32_t group, enum ggml_type type, size_t columns,
                        size_t lasting_rows, size_t spare_rows)
{
    pool_kind pool = group_pool(&state->options->tower->groups[group]);
    step_limits limits = state->options->limits;
    size_t pages = limits_pages(limits, pool) + state_spare_pages(limits, pool);
    size_t rows = lasting_rows + spare_rows;
    node *declared = resident_declare(&state->memory, type, columns, rows * pages, 1);
    return (page_part){declared, group, rows * declared->nb[1], lasting_rows * declared->nb[1]};
}

bool device_state_open(device_state *state, ggml_backend_dev_t device,
                       const backend_options *options)
{
    size_t tensors = tower_state_count(options->tower) * STATE_PARTS;
    *state = (device_state){.options = options,
                            .parts = calloc(tensors + 1, sizeof *state->parts),
                            .views = context_open(2 * tensors, 0)};
    return state->parts && state->views &&
           resident_open(&state->memory, ggml_backend_dev_buffer_type(device), tensors);
}

void device_state_close(device_state *state)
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

const page_part *state_part_after(const device_state *state, uint32_t group, const page_part *last)
{
    const page_part *end = state->parts + state_number(state->options->end_layer, 0) * STATE_PARTS;
    const page_part *part =
        last ? last + 1 : state->parts + state_number(state->options->first_layer, 0) * STATE_PARTS;
    while (part < end && !(part->tensor && part->group == group))
        part++;
    return part < end ? part : NULL;
}

size_t state_page_bytes(const device_state *state, uint32_t group)
{
    size_t bytes = 0;
    for (const page_part *part = NULL; (part = state_part_after(state, group, part));)
        bytes += part->bytes;
    return bytes;
}

size_t state_page_stride(const device_state *state, uint32_t group)
{
    size_t bytes = 0;
    for (const page_part *part = NULL; (part = state_part_after(state, group, part));)
        bytes += part->stride;
    return bytes;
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
         copy.from != copy.to && (part = state_part_after(state, copy.group, part));) {
        if (part->bytes > 0)
            ggml_backend_tensor_copy_async(stream, stream, page_view(state, part, copy.from),
                                           page_view(state, part, copy.to));
    }
    ggml_backend_synchronize(stream);
}
