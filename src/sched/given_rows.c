#include "sched/given_rows.h"

#include <string.h>

#include "base/numeric.h"

static bool is_lacking(const job_inset *inset, uint32_t position)
{
    return inset->position + inset->rows > position && !inset->source->values;
}

bool insets_are_ready(inset_list insets, uint32_t position)
{
    for (uint32_t i = 0; i < insets.count; i++) {
        if (is_lacking(&insets.items[i], position))
            return false;
    }
    return true;
}

void insets_demand(inset_list insets, uint32_t position)
{
    for (uint32_t i = 0; i < insets.count; i++)
        insets.items[i].source->wanted |= is_lacking(&insets.items[i], position);
}

static position_range overlap(const job_inset *inset, const step_span *span)
{
    uint32_t first = MAX(inset->position, span->position);
    uint32_t end = MIN(inset->position + inset->rows, span->position + span->rows);
    return (position_range){first, MAX(first, end)};
}

uint32_t insets_count_rows(inset_list insets, const step_span *span)
{
    uint32_t rows = 0;
    for (uint32_t i = 0; i < insets.count; i++) {
        position_range part = overlap(&insets.items[i], span);
        rows += part.end - part.first;
    }
    return rows;
}

float *insets_copy_rows(inset_list insets, const step_span *span, size_t width, float *out)
{
    for (uint32_t i = 0; i < insets.count; i++) {
        const job_inset *inset = &insets.items[i];
        position_range part = overlap(inset, span);
        size_t count = (part.end - part.first) * width;
        if (count > 0)
            memcpy(out, inset->source->values + (part.first - inset->position) * width,
                   count * sizeof *out);
        out += count;
    }
    return out;
}

step_place insets_place_of(inset_list insets, uint32_t position)
{
    uint32_t saved = 0; /* Positions that the grids so far have not used up. */
    for (uint32_t i = 0; insets_have_grids(insets) && i < insets.count; i++) {
        const job_inset *inset = &insets.items[i];
        if (position < inset->position)
            break;
        uint32_t start = inset->position - saved, row = position - inset->position;
        if (row < inset->rows)
            return (step_place){
                {start, start + row / inset->columns, start + row % inset->columns}};
        saved += inset->rows - MAX(inset->columns, inset->rows / inset->columns);
    }
    return (step_place){{position - saved, position - saved, position - saved}};
}
