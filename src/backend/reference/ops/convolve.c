#include "backend/host/recurrence.h"
#include "backend/reference/common/arithmetic.h"

static size_t scratch_floats(const tower *model, const op *current)
{
    return 2 * (size_t)current->convolve.taps * model->value_widths[current->convolve.input];
}

static void input_gather(const reference *self, const convolve_op *convolve, uint32_t row,
                         float *gated)
{
    const float *input = value_row(self, convolve->input, row);
    const float *gate = value_row(self, convolve->input_gate, row);
    for (size_t i = 0; i < convolve->filters->columns; i++)
        gated[i] = convolve->gates_input ? input[i] * gate[i] : input[i];
}

/* `window` has a row for each tap, the oldest first. */
static void output_write(reference *self, const convolve_op *convolve, const float *window,
                         uint32_t row)
{
    size_t width = convolve->filters->columns;
    size_t taps = convolve->taps;
    const float *row_filters = value_row(self, convolve->row_filters, row);
    memset(self->sums, 0, width * sizeof *self->sums);
    for (size_t age = 0; age < taps; age++) {
        weight_decode(convolve->filters, convolve_filter_row(convolve, age), self->weights);
        for (size_t i = 0; i < width; i++) {
            double filter = (double)self->weights[i] + (age == 0 && convolve->adds_input);
            if (convolve->heads)
                filter += row_filters[i / (width / convolve->heads) * taps + age];
            self->sums[i] += filter * window[(taps - 1 - age) * width + i];
        }
    }
    if (convolve->bias)
        weight_decode(convolve->bias, 0, self->weights);
    float *output = value_row(self, convolve->output, row);
    for (size_t i = 0; i < width; i++) {
        double value = reference_activate(convolve->activation,
                                          self->sums[i] + (convolve->bias ? self->weights[i] : 0));
        if (convolve->gates_output)
            value *= value_row(self, convolve->output_gate, row)[i];
        output[i] =
            (float)(scaled(value, convolve->scale) + (convolve->accumulate ? output[i] : 0));
    }
}

static void run_span(reference *self, const op *current, const step_span *span, uint32_t first_row)
{
    const convolve_op *convolve = &current->convolve;
    size_t width = convolve->filters->columns;
    size_t recent = (convolve->taps - 1) * width;
    float *window = self->scratch;
    float *newest = window + recent;
    recurrent_part part =
        recurrent_part_of(&self->host.store, self->work, span, reference_state(self, current));
    recurrence walk =
        recurrence_start(part, (recurrent_head){recent, width, 0}, span, newest + width);
    while (recurrence_next(&walk, 1)) {
        recurrent_place place = recurrence_place(&walk, walk.first);
        memcpy(window, walk.state, recent * sizeof *window);
        if (place.replayed) {
            memcpy(newest, place.replayed, width * sizeof *window);
        } else {
            input_gather(self, convolve, first_row + place.row, newest);
            output_write(self, convolve, window, first_row + place.row);
        }
        if (place.record)
            memcpy(place.record, newest, width * sizeof *window);
        memcpy(walk.state, window + width, recent * sizeof *window);
    }
}

const reference_op reference_convolve = {.run_span = run_span, .scratch_floats = scratch_floats};
