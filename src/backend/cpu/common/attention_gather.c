#include "backend/cpu/common/attention_gather.h"

#include "backend/host/entries.h"

bool row_gathers(const attend_op *attend, const step_row *place)
{
    return attend->entry_ratio || selection_is_partial(attend->selection, place->position);
}

/* Where the positions start. */
static uint32_t entries_end(const attend_op *attend, const step_row *place)
{
    return (uint32_t)round_up(attend_entry_count(attend, place->position),
                              PAGE_TOKENS * (size_t)SEGMENT_PAGES);
}

position_range gathered_range(const attend_op *attend, const state_group *group,
                              const step_row *place)
{
    if (!attend->entry_ratio)
        return (position_range){0, selection_positions(attend->selection, place->position)};
    uint32_t start = entries_end(attend, place);
    uint32_t positions = place->position + 1 - group_first_visible(group, place->position);
    return (position_range){start - attend_entry_count(attend, place->position), start + positions};
}

static kv_layout halves_layout(const attend_op *attend)
{
    return kv_layout_of((kv_shape){1, attend->key_size, attend->value_size}, KV_F16, KV_F16);
}

/* Halves are the largest type, unless a head is smaller than a block. */
size_t gathered_bytes(const workspace *space, const attend_op *attend)
{
    kv_layout own = workspace_kv_layout(space, (kv_shape){1, attend->key_size, attend->value_size});
    size_t bytes = MAX(own.bytes, halves_layout(attend).bytes);
    return attend->entry_ratio || attend->selection.chosen ? SEGMENT_PAGES * bytes : 0;
}

static uint8_t *room_page(const gathering *call, const segment_job *job, size_t slot)
{
    return call->room + slot / PAGE_TOKENS * job->layout.bytes;
}

/* From the row's entry `first` on, into the segment from `first_slot` to its end. */
static void entries_gather(const gathering *call, uint32_t first, uint32_t first_slot,
                           segment_job *job)
{
    const workspace *space = call->space;
    const attend_op *attend = call->op;
    const step_row *place = &space->places[call->row];
    const float *groups = workspace_row(space, attend->selection.value, call->row);
    size_t state = state_number(space->layer, attend->entry_state);
    job->layout = halves_layout(attend);
    for (uint32_t slot = first_slot; slot < SEGMENT_TOKENS; slot++) {
        uint32_t entry =
            selection_read(attend->selection, groups, place->position, first + slot - first_slot);
        entry_place found = entry_place_of(attend->entry_ratio, entry);
        const uint16_t *part =
            entries_part(space->store, space->work, place->span, state, found.page);
        kv_page_write_halves(&job->layout, room_page(call, job, slot), slot % PAGE_TOKENS,
                             part + (size_t)found.slot * attend->key_size);
        if (slot % PAGE_TOKENS == PAGE_TOKENS - 1)
            kv_keys_from_values(&job->layout, room_page(call, job, slot));
    }
}

/* `first` counts among the positions that the row sees. */
static void positions_gather(const gathering *call, uint32_t first, uint32_t count,
                             const segment_job *job)
{
    const workspace *space = call->space;
    const attend_op *attend = call->op;
    const step_row *place = &space->places[call->row];
    const tower *model = space->options->tower;
    uint32_t group = model->layers[space->layer].group;
    const page_id *table = step_pages(space->work) + place->span->tables[group];
    kv_layout stored = workspace_kv_layout(space, attend_kv_shape(attend));
    selection by = attend->selection;
    const float *groups = workspace_row(space, by.value, call->row);
    for (uint32_t slot = 0, run; slot < count; slot += run) {
        uint32_t at = first + slot;
        uint32_t position = at + group_first_visible(&model->groups[group], place->position);
        run = count - slot;
        if (!attend->entry_ratio) {
            position = selection_read(by, groups, place->position, at / by.ratio) * by.ratio +
                       at % by.ratio;
            run = MIN(run, by.ratio - at % by.ratio);
        }
        run = MIN(run, STRIP_LANES - MAX(position % STRIP_LANES, slot % STRIP_LANES));
        const uint8_t *page = page_store_page(space->store, group, table[position / PAGE_TOKENS]);
        kv_page_copy(&stored, page + call->offset, position % PAGE_TOKENS,
                     room_page(call, job, slot), slot % PAGE_TOKENS, run);
    }
    for (uint32_t slot = 0; attend->is_latent && slot < count; slot += PAGE_TOKENS) {
        uint8_t *page = room_page(call, job, slot);
        kv_values_from_keys(&job->layout, page, page + job->layout.values);
    }
}

void segment_gather(const gathering *call, uint32_t segment, segment_job *job)
{
    const tower *model = call->space->options->tower;
    const step_row *place = &call->space->places[call->row];
    position_range seen =
        gathered_range(call->op, &model->groups[model->layers[call->space->layer].group], place);
    uint32_t start = segment * SEGMENT_TOKENS;
    uint32_t positions_start = entries_end(call->op, place);
    if (start < positions_start)
        entries_gather(call, MAX(start, seen.first) - seen.first, MAX(start, seen.first) - start,
                       job);
    else
        positions_gather(call, start - positions_start, MIN(seen.end - start, SEGMENT_TOKENS), job);
    for (size_t page = 0; page < SEGMENT_PAGES; page++)
        job->pages[page] = room_page(call, job, page * PAGE_TOKENS);
    job->values_apart = NULL;
    job->fetches = false;
}
