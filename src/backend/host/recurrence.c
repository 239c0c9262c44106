#include "backend/host/recurrence.h"

recurrent_part recurrent_part_of(const page_store *store, const step *work, const step_span *span,
                                 size_t number)
{
    uint32_t group = store->recurrent_group;
    const page_id *table = step_pages(work) + span->tables[group];
    uint8_t *own = page_store_page(store, group, table[0]);
    part_offsets offsets = store->offsets[number];
    return (recurrent_part){
        (float *)(own + offsets.state), (float *)(own + store->page_bytes[group] + offsets.journal),
        span->save_at ? (float *)(page_store_page(store, group, table[1]) + offsets.state) : NULL};
}

recurrence recurrence_start(recurrent_part part, recurrent_head head, const step_span *span,
                            float *trial)
{
    part.state += head.index * head.state_floats;
    part.journal += head.index * head.record_floats * RECURRENT_MAX_GUESSES;
    part.saved = part.saved ? part.saved + head.index * head.state_floats : NULL;
    recurrence walk = {part.state, .part = part, .head = head, .trial = trial,
                       .plan = rollback_plan_of(span)};
    if (walk.plan.starts_empty)
        memset(walk.state, 0, head.state_floats * sizeof(float));
    return walk;
}

bool recurrence_next(recurrence *walk, uint32_t most)
{
    size_t bytes = walk->head.state_floats * sizeof(float);
    if (walk->end == walk->segment.end) {
        if (walk->segment.then_saves)
            memcpy(walk->part.saved, walk->state, bytes);
        if (!rollback_next(walk->plan.cuts, &walk->segment))
            return false;
        if (walk->segment.is_guess)
            walk->state = memcpy(walk->trial, walk->state, bytes);
    }
    walk->first = walk->end;
    walk->end += MIN(most, walk->segment.end - walk->first);
    return true;
}
