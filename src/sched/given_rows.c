#include "sched/given_rows.h"

#include <string.h>

#include "base/numeric.h"

static bool is_lacking(const given_run *run, uint32_t position)
{
    return run->position + run->rows > position && !run->source->values;
}

bool given_are_ready(given_runs runs, uint32_t position)
{
    for (uint32_t i = 0; i < runs.count; i++) {
        if (is_lacking(&runs.items[i], position))
            return false;
    }
    return true;
}

void given_demand(given_runs runs, uint32_t position)
{
    for (uint32_t i = 0; i < runs.count; i++)
        runs.items[i].source->wanted |= is_lacking(&runs.items[i], position);
}

uint32_t given_fit_span(given_runs runs, uint32_t position, uint32_t rows, bool may_grow)
{
    uint32_t end = position + rows;
    for (uint32_t i = 0; rows > 0 && i < runs.count; i++) {
        const given_run *run = &runs.items[i];
        if (end <= run->position || end >= run->position + run->rows)
            continue;
        if (run->position > position)
            return run->position - position;
        return may_grow ? run->position + run->rows - position : 0;
    }
    return rows;
}

static position_range overlap(const given_run *run, const step_span *span)
{
    uint32_t first = MAX(run->position, span->position);
    uint32_t end = MIN(run->position + run->rows, span->position + span->rows);
    return (position_range){first, MAX(first, end)};
}

uint32_t given_count_rows(given_runs runs, const step_span *span)
{
    uint32_t rows = 0;
    for (uint32_t i = 0; i < runs.count; i++) {
        position_range part = overlap(&runs.items[i], span);
        rows += part.end - part.first;
    }
    return rows;
}

float *given_copy_rows(given_runs runs, const step_span *span, size_t width, float *out)
{
    for (uint32_t i = 0; i < runs.count; i++) {
        const given_run *run = &runs.items[i];
        position_range part = overlap(run, span);
        size_t count = (part.end - part.first) * width;
        if (count > 0)
            memcpy(out, run->source->values + (part.first - run->position) * width,
                   count * sizeof *out);
        out += count;
    }
    return out;
}

step_place given_place_of(given_runs runs, uint32_t position)
{
    uint32_t saved = 0; /* Positions that the grids so far have not used up. */
    for (uint32_t i = 0; given_have_grids(runs) && i < runs.count; i++) {
        const given_run *run = &runs.items[i];
        if (position < run->position)
            break;
        uint32_t start = run->position - saved, row = position - run->position;
        if (row < run->rows)
            return (step_place){{start, start + row / run->columns, start + row % run->columns}};
        saved += run->rows - MAX(run->columns, run->rows / run->columns);
    }
    return (step_place){{position - saved, position - saved, position - saved}};
}
