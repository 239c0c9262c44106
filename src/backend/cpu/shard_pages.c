#include "backend/cpu/shard_pages.h"

#include <stdlib.h>

/* A page has its states one after another, and a state of keys and values its heads. */
static void state_add(shard_pages *self, const workspace *space, uint32_t number, uint32_t index)
{
    const tower_shard *shard = space->options->shard;
    const layer *source = &shard->whole->layers[number];
    op_state state = layer_state(shard->whole, source, index);
    if (!state_exists(state))
        return;
    uint32_t group = layer_state_group(shard->whole, source, state);
    uint32_t parts = MAX(state.kv.heads, 1);
    size_t part_bytes = state.kv.heads
                            ? workspace_kv_layout(space, state.kv).bytes
                            : entries_page_bytes(state.entries) + recurrent_bytes(state.floats);
    self->states[self->count++] = (struct state_place){
        group, space->store->offsets[state_number(number, index)].state, self->page_bytes[group],
        division_scale(divide_items(&shard->ranks, parts), (uint32_t)(part_bytes / sizeof(float)))};
    self->page_bytes[group] += parts * part_bytes;
}

bool shard_pages_open(shard_pages *self, const workspace *space, baton_error *error)
{
    const backend_options *options = space->options;
    size_t most = state_number(options->end_layer - options->first_layer, 1);
    self->states = calloc(most, sizeof *self->states);
    self->items = calloc(most, sizeof *self->items);
    if (!self->states || !self->items)
        return error_no_memory(error);
    for (uint32_t number = options->first_layer; number < options->end_layer; number++) {
        for (uint32_t index = 0; index < LAYER_MAX_STATES; index++)
            state_add(self, space, number, index);
    }
    return true;
}

void shard_pages_transfer(shard_pages *self, const workspace *space, const page_transfer *item)
{
    uint8_t *page = page_store_page(space->store, item->group, item->page);
    uint32_t count = 0;
    for (const struct state_place *state = self->states; state < self->states + self->count;
         state++) {
        if (state->group != item->group)
            continue;
        index_range own = state->floats.parts[space->options->shard->rank];
        float *whole = (float *)((uint8_t *)item->bytes + state->whole_offset);
        if (item->import)
            memcpy(page + state->own_offset, whole + own.first, range_size(own) * sizeof *whole);
        else
            memcpy(whole + own.first, page + state->own_offset, range_size(own) * sizeof *whole);
        if (!item->import && !division_is_whole(&state->floats))
            self->items[count++] = (divided_rows){{whole, 0}, &state->floats};
    }
    rows_gather(space, self->items, count, 1, GATHER_TO_FIRST);
}

void shard_pages_free(shard_pages *self)
{
    free(self->states);
    free(self->items);
}
