#include <math.h>

#include "backend/host/recurrence.h"
#include "backend/reference/common/arithmetic.h"

typedef struct {
    reference *backend;
    const delta_op *op;
    delta_layout layout;
    uint32_t head;
    delta_part parts[DELTA_PARTS];
    float *record; /* The position's inputs. */
    float *mixed;  /* Its query, key and value after the convolution. */
    float *result;
    float *decays; /* The factor for each element of the key. */
} head_run;

static size_t scratch_floats(const tower *model, const op *current)
{
    (void)model;
    delta_layout layout = delta_layout_of(&current->delta);
    return layout.record_floats + layout.input_floats + layout.value_floats + layout.key_floats +
           layout.state_floats;
}

static void record_gather(const head_run *run, uint32_t row)
{
    const delta_op *delta = run->op;
    memset(run->record, 0, run->layout.record_floats * sizeof(float));
    for (const delta_part *part = run->parts; part < run->parts + DELTA_PARTS; part++)
        memcpy(run->record + part->offset, value_row(run->backend, part->value, row) + part->column,
               part->size * sizeof(float));
    float *gates = run->record + run->layout.input_floats;
    delta_starts columns = delta_starts_of(delta, run->head);
    gates[0] = value_row(run->backend, delta->strengths, row)[columns.strengths];
    size_t count = delta_decay_count(delta);
    memcpy(gates + 1, value_row(run->backend, delta->decays, row) + columns.decays,
           count * sizeof(float));
}

static void convolve(const head_run *run, float *recent)
{
    uint32_t taps = run->op->taps;
    size_t width = run->layout.input_floats;
    for (const delta_part *part = run->parts; part < run->parts + DELTA_PARTS; part++) {
        for (size_t i = 0; i < part->size; i++) {
            double sum = 0;
            for (uint32_t tap = 0; tap < taps; tap++) {
                const float *input = tap + 1 < taps ? recent + tap * width : run->record;
                sum += input[part->offset + i] *
                       (double)weight_element(part->filters, tap, part->channel + i);
            }
            run->mixed[part->offset + i] = (float)(sum / (1 + exp(-sum)));
        }
    }
    memmove(recent, recent + width, (taps - 2) * width * sizeof(float));
    memcpy(recent + (taps - 2) * width, run->record, width * sizeof(float));
}

static double inverse_length(const float *vector, size_t size)
{
    double squares = DELTA_EPSILON;
    for (size_t i = 0; i < size; i++)
        squares += (double)vector[i] * vector[i];
    return 1 / sqrt(squares);
}

static double decay_of(const head_run *run, size_t key_element)
{
    const delta_op *delta = run->op;
    size_t at = delta->decays_by_key ? key_element : 0;
    double pace = run->record[run->layout.input_floats + 1 + at] +
                  (double)weight_element(delta->decay_biases, 0,
                                         (size_t)run->head * delta_decay_count(delta) + at);
    double rate = weight_element(delta->rates, 0, run->head);
    rate = delta->rates_are_logs ? -exp(rate) : rate;
    if (delta->least_decay != 0)
        return exp(delta->least_decay / (1 + exp(rate * pace)));
    return exp(rate * (fmax(pace, 0) + log1p(exp(-fabs(pace)))));
}

static void advance(const head_run *run, float *state)
{
    const delta_op *delta = run->op;
    convolve(run, state);
    const float *query = run->mixed + run->parts[0].offset;
    const float *key = run->mixed + run->parts[1].offset;
    const float *value = run->mixed + run->parts[2].offset;
    double query_scale = inverse_length(query, delta->key_size) / sqrt(delta->key_size);
    double key_scale = inverse_length(key, delta->key_size);

    const float *gates = run->record + run->layout.input_floats;
    double strength = 1 / (1 + exp(-(double)gates[0]));
    for (size_t i = 0; i < delta->key_size; i++)
        run->decays[i] = (float)decay_of(run, i);

    for (size_t column = 0; column < delta->value_size; column++) {
        float *memory = state + run->layout.matrix + column * delta->key_size;
        double recalled = 0;
        for (size_t i = 0; i < delta->key_size; i++)
            recalled += (double)memory[i] * run->decays[i] * key[i] * key_scale;
        double change = strength * (value[column] - recalled);
        double sum = 0;
        for (size_t i = 0; i < delta->key_size; i++) {
            memory[i] = (float)((double)memory[i] * run->decays[i] + key[i] * key_scale * change);
            sum += memory[i] * query_scale * query[i];
        }
        run->result[column] = (float)sum;
    }
}

static void output_write(const head_run *run, uint32_t row)
{
    const delta_op *delta = run->op;
    size_t at = (size_t)run->head * delta->value_size;
    const float *gate =
        value_row(run->backend, delta->gate, row) + delta_starts_of(delta, run->head).gate;
    float *output = value_row(run->backend, delta->output, row) + at;
    reference_normalise(run->backend, delta->norm, run->result, run->result, delta->value_size);
    for (size_t i = 0; i < delta->value_size; i++)
        output[i] =
            (float)(run->result[i] * reference_activate(delta_gate_function(delta), gate[i]));
}

static void place_run(const head_run *run, recurrent_place place, uint32_t first_row, float *state)
{
    size_t record_bytes = run->layout.record_floats * sizeof(float);
    if (place.replayed)
        memcpy(run->record, place.replayed, record_bytes);
    else
        record_gather(run, first_row + place.row);
    if (place.record)
        memcpy(place.record, run->record, record_bytes);
    advance(run, state);
    if (!place.replayed)
        output_write(run, first_row + place.row);
}

static void run_span(reference *self, const op *current, const step_span *span, uint32_t first_row)
{
    const delta_op *delta = &current->delta;
    head_run run = {self, delta, delta_layout_of(delta), .record = self->scratch};
    run.mixed = run.record + run.layout.record_floats;
    run.result = run.mixed + run.layout.input_floats;
    run.decays = run.result + run.layout.value_floats;
    float *trial = run.decays + run.layout.key_floats;
    recurrent_part part =
        recurrent_part_of(&self->host.store, self->work, span, reference_state(self, current));
    for (run.head = 0; run.head < delta->value_heads; run.head++) {
        delta_parts(delta, run.head, run.parts);
        recurrent_head head = {run.layout.state_floats, run.layout.record_floats, run.head};
        recurrence walk = recurrence_start(part, head, span, trial);
        while (recurrence_next(&walk, 1))
            place_run(&run, recurrence_place(&walk, walk.first), first_row, walk.state);
    }
}

const reference_op reference_delta = {.run_span = run_span, .scratch_floats = scratch_floats};
