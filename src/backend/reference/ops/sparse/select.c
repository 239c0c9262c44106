#include "backend/host/entries.h"
#include "backend/reference/common/arithmetic.h"
#include "format/half.h"

static uint16_t *stored_entry(const reference *self, const op *current, const step_span *span,
                              uint32_t entry)
{
    entry_place place = entry_place_of(current->select.output.ratio, entry);
    return entries_part(&self->host.store, self->work, span, reference_state(self, current),
                        place.page) +
           (size_t)place.slot * current->select.size;
}

static void prepare_head(reference *self, const select_op *select, row_norm norm, step_place place,
                         float *head)
{
    reference_normalise(self, norm, head, head, select->size);
    if (!select->rope)
        return;
    rope_turns_by_axis(select->rope, place.axes, self->cosines, self->sines);
    rope_apply(select->rope, self->cosines, self->sines, head);
}

static void prepare_row(reference *self, const op *current, uint32_t row)
{
    const select_op *select = &current->select;
    const step_row *own = &self->rows[row];
    uint32_t ratio = select->output.ratio;
    for (size_t head = 0; head < select->heads; head++)
        prepare_head(self, select, select->query_norm, own->place,
                     value_row(self, select->query, row) + head * select->size);
    if (!ends_group(ratio, own->position))
        return;
    float *key = value_row(self, select->key, row);
    prepare_head(self, select, select->key_norm, group_place(own, ratio), key);
    uint16_t *stored = stored_entry(self, current, own->span, own->position / ratio);
    for (size_t i = 0; i < select->size; i++)
        stored[i] = float_to_half(float_saturate_as_half(key[i]));
}

static float score_of(reference *self, const op *current, uint32_t row, uint32_t entry)
{
    const select_op *select = &current->select;
    const uint16_t *stored = stored_entry(self, current, self->rows[row].span, entry);
    for (size_t i = 0; i < select->size; i++)
        self->hidden[i] = float_from_half(stored[i]);
    double score = 0;
    for (size_t head = 0; head < select->heads; head++) {
        const float *query = value_row(self, select->query, row) + head * select->size;
        score += fmax(dot_product(query, self->hidden, select->size), 0) *
                 (select->weighted ? value_row(self, select->weights, row)[head] : 1);
    }
    return (float)score;
}

/* Each entry in turn takes the place of the worst so far, if it is better. */
static void run_row(reference *self, const op *current, uint32_t row)
{
    selection by = current->select.output;
    uint32_t position = self->rows[row].position;
    float *groups = value_row(self, by.value, row);
    float *scores = self->scratch;
    if (!selection_is_partial(by, position))
        return;
    for (uint32_t entry = 0; entry < entries_seen(by.ratio, position); entry++) {
        float score = score_of(self, current, row, entry);
        if (entry >= by.chosen) {
            uint32_t worst = 0;
            for (uint32_t i = 1; i < by.chosen; i++)
                worst = scores[i] <= scores[worst] ? i : worst;
            if (score <= scores[worst])
                continue;
            memmove(scores + worst, scores + worst + 1, (by.chosen - worst - 1) * sizeof *scores);
            memmove(groups + worst, groups + worst + 1, (by.chosen - worst - 1) * sizeof *groups);
        }
        scores[MIN(entry, by.chosen - 1)] = score;
        selection_write(groups, MIN(entry, by.chosen - 1), entry);
    }
}

static size_t scratch_floats(const tower *model, const op *current)
{
    (void)model;
    return current->select.output.chosen;
}

const reference_op reference_select = {prepare_row, run_row, .scratch_floats = scratch_floats};
