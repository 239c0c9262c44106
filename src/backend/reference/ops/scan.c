#include "backend/host/scan.h"

#include <math.h>

#include "backend/reference/common/arithmetic.h"

typedef struct {
    reference *backend;
    const scan_op *op;
    uint32_t first_row;
    uint32_t head;
    double step_bias;
    double rate;
    double skip;
} head_run;

static size_t scratch_floats(const tower *model, const op *current)
{
    (void)model;
    return scan_layout_of(&current->scan).state_floats;
}

static double of_head(const head_run *run, const weight *vector)
{
    weight_decode(vector, 0, run->backend->weights);
    return run->backend->weights[run->head];
}

static void place_run(const head_run *run, recurrent_place place, float *state)
{
    const scan_op *scan = run->op;
    uint32_t row = run->first_row + place.row;
    scan_inputs in =
        place.replayed
            ? scan_inputs_replayed(scan, place.replayed)
            : scan_inputs_taken(scan, run->head, value_row(run->backend, scan->mixed, row),
                                value_row(run->backend, scan->steps, row), place.record);
    double biased = in.step + run->step_bias;
    double elapsed = fmax(biased, 0) + log1p(exp(-fabs(biased)));
    double decay = exp(run->rate * elapsed);
    for (size_t i = 0; i < scan->head_size; i++) {
        float *memory = state + i * scan->state_size;
        for (size_t j = 0; j < scan->state_size; j++)
            memory[j] = (float)(decay * memory[j] + elapsed * in.x[i] * in.b[j]);
        if (place.replayed)
            continue;
        size_t at = (size_t)run->head * scan->head_size + i;
        double gate = value_row(run->backend, scan->gate, row)[at];
        double sum = dot_product(memory, in.c, scan->state_size) + run->skip * in.x[i];
        value_row(run->backend, scan->output, row)[at] = (float)(sum * gate / (1 + exp(-gate)));
    }
}

static void groups_normalise(reference *self, const scan_op *scan, uint32_t row)
{
    uint32_t size = (uint32_t)scan_width(scan) / scan->groups;
    for (uint32_t group = 0; scan->norm.kind != NORM_NONE && group < scan->groups; group++) {
        float *output = value_row(self, scan->output, row) + (size_t)group * size;
        weight gain = weight_rows(scan->norm.gain, group, 1, 1);
        row_norm norm = scan->norm;
        norm.gain = &gain;
        reference_normalise(self, norm, output, output, size);
    }
}

static void run_span(reference *self, const op *current, const step_span *span, uint32_t first_row)
{
    const scan_op *scan = &current->scan;
    scan_layout layout = scan_layout_of(scan);
    recurrent_part part =
        recurrent_part_of(&self->host.store, self->work, span, reference_state(self, current));
    for (head_run run = {self, scan, .first_row = first_row}; run.head < scan->heads; run.head++) {
        double rate = of_head(&run, scan->rates);
        run.rate = scan->rates_are_logs ? -exp(rate) : rate;
        run.step_bias = of_head(&run, scan->step_biases);
        run.skip = of_head(&run, scan->skips);
        recurrent_head head = {layout.state_floats, layout.record_floats, run.head};
        recurrence walk = recurrence_start(part, head, span, self->scratch);
        while (recurrence_next(&walk, 1))
            place_run(&run, recurrence_place(&walk, walk.first), walk.state);
    }
    for (uint32_t row = 0; row < span->rows; row++)
        groups_normalise(self, scan, first_row + row);
}

const reference_op reference_scan = {.run_span = run_span, .scratch_floats = scratch_floats};
