#include "backend/reference/ops/delta.h"

#include <math.h>

#include "backend/reference/common/arithmetic.h"
#include "compute/recurrent.h"

typedef struct {
    reference *backend;
    const delta_op *op;
    delta_layout layout;
    uint32_t head;
    delta_part parts[DELTA_PARTS];
    float *record; /* The position's inputs. */
    float *mixed;  /* Its query, key and value after the convolution. */
    float *result;
    float *trial; /* The state that guessed rows go on with. */
} head_run;

size_t reference_delta_floats(const delta_op *delta)
{
    delta_layout layout = delta_layout_of(delta);
    return layout.record_floats + layout.input_floats + layout.value_floats + layout.state_floats;
}

static double element(const weight *source, size_t row, size_t column)
{
    float value;
    uint8_t spare[sizeof value];
    type_decode(source->type, weight_read(source, row, column, 1, spare), &value, 1);
    return value;
}

static void record_gather(const head_run *run, uint32_t row)
{
    const delta_op *delta = run->op;
    memset(run->record, 0, run->layout.record_floats * sizeof(float));
    for (const delta_part *part = run->parts; part < run->parts + DELTA_PARTS; part++)
        memcpy(run->record + part->offset,
               value_row(run->backend, delta->mixed, row) + part->channel,
               part->size * sizeof(float));
    float *gates = run->record + run->layout.input_floats;
    gates[0] = value_row(run->backend, delta->strengths, row)[run->head];
    gates[1] = value_row(run->backend, delta->decays, row)[run->head];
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
                sum += input[part->offset + i] * element(run->op->filters, tap, part->channel + i);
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
    double pace = gates[1] + element(delta->decay_biases, 0, run->head);
    double rate = element(delta->rates, 0, run->head);
    double softplus = fmax(pace, 0) + log1p(exp(-fabs(pace)));
    double decay = exp((delta->rates_are_logs ? -exp(rate) : rate) * softplus);

    for (size_t column = 0; column < delta->value_size; column++) {
        float *memory = state + run->layout.matrix + column * delta->key_size;
        double recalled = 0;
        for (size_t i = 0; i < delta->key_size; i++)
            recalled += memory[i] * decay * key[i] * key_scale;
        double change = strength * (value[column] - recalled);
        double sum = 0;
        for (size_t i = 0; i < delta->key_size; i++) {
            memory[i] = (float)(memory[i] * decay + key[i] * key_scale * change);
            sum += memory[i] * query_scale * query[i];
        }
        run->result[column] = (float)sum;
    }
}

static void output_write(const head_run *run, uint32_t row)
{
    const delta_op *delta = run->op;
    size_t at = (size_t)run->head * delta->value_size;
    const float *gate = value_row(run->backend, delta->gate, row) + at;
    float *output = value_row(run->backend, delta->output, row) + at;
    reference_normalise(run->backend, delta->norm, run->result, run->result, delta->value_size);
    for (size_t i = 0; i < delta->value_size; i++)
        output[i] = (float)(run->result[i] * (gate[i] / (1 + exp(-(double)gate[i]))));
}

static void span_run(const head_run *run, const step_span *span, recurrent_part part, uint32_t row)
{
    size_t state_bytes = run->layout.state_floats * sizeof(float);
    size_t record_floats = run->layout.record_floats;
    float *state = part.state + run->head * run->layout.state_floats;
    float *journal = part.journal + run->head * record_floats * RECURRENT_MAX_GUESSES;
    uint32_t first = span->position - span->accepted;
    uint32_t firm = span->position + span->rows - span->guessed;
    if (first == 0)
        memset(state, 0, state_bytes);
    for (uint32_t at = first; at < span->position + span->rows; at++) {
        if (at == firm)
            state = memcpy(run->trial, state, state_bytes);
        if (at < span->position)
            memcpy(run->record, journal + (at - first) * record_floats,
                   record_floats * sizeof(float));
        else
            record_gather(run, row);
        if (at >= firm)
            memcpy(journal + (at - firm) * record_floats, run->record,
                   record_floats * sizeof(float));
        advance(run, state);
        if (at >= span->position)
            output_write(run, row++);
        if (at + 1 == span->save_at)
            memcpy(part.saved + run->head * run->layout.state_floats, state, state_bytes);
    }
}

void reference_delta(reference *self, const delta_op *delta, const step *work,
                     uint32_t layer_number)
{
    head_run run = {self, delta, delta_layout_of(delta), .record = self->delta_scratch};
    run.mixed = run.record + run.layout.record_floats;
    run.result = run.mixed + run.layout.input_floats;
    run.trial = run.result + run.layout.value_floats;
    for (run.head = 0; run.head < delta->value_heads; run.head++) {
        delta_parts(delta, run.head, run.parts);
        uint32_t row = 0;
        for (const step_span *span = step_spans(work); span < step_spans(work) + work->count.spans;
             row += span++->rows)
            span_run(&run, span, page_store_recurrence(&self->host.store, work, span, layer_number),
                     row);
    }
}
