#include <math.h>

#include "backend/reference/common/arithmetic.h"

static size_t scratch_floats(const tower *model, const op *current)
{
    const attend_depth_op *attend = &current->attend_depth;
    return (size_t)attend->source_count * model->value_widths[attend->sources[0]];
}

/* The scratch has the normed sources. */
static void query_run(reference *self, const attend_depth_op *attend, depth_query query,
                      uint32_t row)
{
    size_t width = query.query->columns;
    double scores[DEPTH_MAX_SOURCES];
    double highest = -INFINITY;
    weight_decode(query.query, 0, self->weights);
    for (size_t i = 0; i < attend->source_count; i++) {
        scores[i] =
            dot_product(self->weights, self->scratch + i * width, width) / sqrt((double)width);
        highest = fmax(highest, scores[i]);
    }
    double total = 0;
    memset(self->sums, 0, width * sizeof *self->sums);
    for (size_t i = 0; i < attend->source_count; i++) {
        double share = exp(scores[i] - highest);
        total += share;
        for (size_t at = 0; at < width; at++)
            self->sums[at] += share * self->scratch[i * width + at];
    }
    for (size_t at = 0; at < width; at++)
        value_row(self, query.output, row)[at] = (float)(self->sums[at] / total);
}

static void run_row(reference *self, const op *current, uint32_t row)
{
    const attend_depth_op *attend = &current->attend_depth;
    uint32_t width = self->options.tower->value_widths[attend->sources[0]];
    row_norm norm = {.kind = NORM_RMS, .epsilon = attend->epsilon};
    for (size_t i = 0; i < attend->source_count; i++)
        reference_normalise(self, norm, value_row(self, attend->sources[i], row),
                            self->scratch + i * width, width);
    for (uint32_t i = 0; i < attend->query_count; i++)
        query_run(self, attend, attend->queries[i], row);
}

const reference_op reference_attend_depth = {.run_row = run_row, .scratch_floats = scratch_floats};
