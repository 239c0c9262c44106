#include <math.h>

#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/runs.h"
#include "backend/ggml/common/versions.h"

#define SMALLEST_DELTA_HEAD 32
#define LARGEST_DELTA_HEAD 128 /* CUDA accepts a larger one, and then aborts. */

enum {
    PART_TAPE,
    PART_MATRICES /* A row for each page. */
};

/* What heads are padded to, with zeros, to suit ggml's kernels. */
static size_t delta_head_size(const delta_op *delta)
{
    size_t size = SMALLEST_DELTA_HEAD;
    while (size < MAX(delta->key_size, delta->value_size))
        size *= 2;
    return size;
}

/* A row of the tape has these, then the strengths and the decays. */
static size_t delta_channels(const delta_op *delta)
{
    return 2 * (size_t)delta->key_heads * delta->key_size +
           (size_t)delta->value_heads * delta->value_size;
}

/* The strengths and decays pass through, as the newest tap alone. */
static void write_filters(const void *subject, uint32_t width, float *values)
{
    const delta_op *delta = subject;
    for (size_t tap = 0; tap < delta->taps; tap++) {
        float *row = values + tap * width;
        weight_decode(delta->filters, tap, row);
        if (delta->key_filters) {
            weight_decode(delta->key_filters, tap, row + delta->filters->columns);
            weight_decode(delta->value_filters, tap, row + 2 * (size_t)delta->filters->columns);
        }
        for (size_t i = delta_channels(delta); i < width; i++)
            row[i] = tap + 1 == delta->taps;
    }
}

static void write_rates(const void *subject, uint32_t heads, float *values)
{
    const delta_op *delta = subject;
    weight_decode(delta->rates, 0, values);
    for (uint32_t head = 0; delta->rates_are_logs && head < heads; head++)
        values[head] = -expf(values[head]);
}

/* The same columns of each key head's part of the value. */
static node *key_head_columns(translation *self, const delta_op *delta, value_id value,
                              size_t first, size_t count)
{
    node *heads = heads_split(self, self->values[value], delta->key_heads);
    return heads_merge(self, columns_slice(self, heads, first, count), count);
}

/* The step's rows, as the tape has them. */
static node *inputs_joined(translation *self, const delta_op *delta)
{
    struct ggml_context *context = self->context;
    size_t sharers = delta->value_heads / delta->key_heads;
    node *strengths = self->values[delta->strengths];
    node *decays = self->values[delta->decays];
    if (delta->decays_by_key_head) {
        strengths = key_head_columns(self, delta, delta->strengths, 0, sharers);
        decays = key_head_columns(self, delta, delta->decays, sharers, sharers);
    }
    node *mixed = self->values[delta->mixed];
    if (delta->key_filters)
        mixed = ggml_concat(context, ggml_concat(context, mixed, self->values[delta->keys], 0),
                            self->values[delta->values], 0);
    if (delta->mixed_by_key_head) {
        size_t size = delta->key_size;
        node *keys = ggml_concat(context, key_head_columns(self, delta, delta->mixed, 0, size),
                                 key_head_columns(self, delta, delta->mixed, size, size), 0);
        node *values =
            key_head_columns(self, delta, delta->mixed, 2 * size, sharers * delta->value_size);
        mixed = ggml_concat(context, keys, values, 0);
    }
    return ggml_concat(context, mixed, ggml_concat(context, strengths, decays, 0), 0);
}

static node *gates_of(translation *self, const delta_op *delta)
{
    if (!delta->mixed_by_key_head)
        return self->values[delta->gate];
    return key_head_columns(self, delta, delta->gate, delta_starts_of(delta, 0).gate,
                            (size_t)delta->value_heads / delta->key_heads * delta->value_size);
}

/* A row for each place. */
static node *convolved(translation *self, const delta_op *delta, node *tape)
{
    struct ggml_context *context = self->context;
    node *rows = inputs_joined(self, delta);
    uint32_t history = delta->taps - 1;
    uint32_t width = (uint32_t)rows->ne[0];
    node *taps = looked_up(self, tape_advance(self, tape, rows, history), LIST_WINDOWS, history);
    taps = ggml_reshape_3d(context, taps, width, delta->taps, taps->ne[1] / delta->taps);
    taps =
        ggml_mul(context, taps,
                 weights_constant(self->weights, write_filters, delta, width, width, delta->taps));
    return heads_sum(self, taps);
}

enum {
    INPUT_QUERY,
    INPUT_KEY,
    INPUT_VALUE,
    INPUT_DECAY,
    INPUT_STRENGTH,
};

static node *advance(translation *self, const void *subject, node *const *inputs, node *matrices)
{
    (void)subject;
    return delta_net(self->context, inputs[INPUT_QUERY], inputs[INPUT_KEY], inputs[INPUT_VALUE],
                     inputs[INPUT_DECAY], inputs[INPUT_STRENGTH], matrices);
}

/* [1 or the padded size, heads, places] */
static node *decay_logarithms(translation *self, const delta_op *delta, node *decays)
{
    struct ggml_context *context = self->context;
    uint32_t heads = delta->value_heads;
    node *rates = weights_constant(self->weights, write_rates, delta, heads, 1, heads);
    decays = ggml_add(context, decays, weights_floats(self->weights, delta->decay_biases));
    decays = heads_split(self, decays, heads);
    if (delta->least_decay != 0) {
        decays = ggml_sigmoid(context, ggml_neg(context, ggml_mul(context, decays, rates)));
        decays = ggml_scale(context, decays, delta->least_decay);
    } else {
        decays = ggml_mul(context, ggml_softplus(context, decays), rates);
    }
    if (!delta->decays_by_key)
        return decays;
    return heads_split(self, heads_merge(self, decays, delta_head_size(delta)), heads);
}

/* Unit vectors times `scale`. ggml gives value heads the key heads in turn. */
static node *key_heads_of(translation *self, const delta_op *delta, node *channels, float scale)
{
    struct ggml_context *context = self->context;
    float key_size = (float)delta->key_size;
    node *heads = heads_split(self, ggml_silu(context, channels), delta->key_heads);
    heads = ggml_rms_norm(context, heads, (float)DELTA_EPSILON / key_size);
    heads = ggml_scale(context, heads, scale / sqrtf(key_size));
    size_t size = delta_head_size(delta);
    node *matrix = heads_merge(self, heads, size);
    uint32_t sharers = delta->value_heads / delta->key_heads;
    if (delta->heads_take_turns || sharers == 1)
        return heads_split(self, matrix, delta->key_heads);
    int64_t places = matrix->ne[1];
    heads = ggml_reshape_3d(context, matrix, (int64_t)size, 1, delta->key_heads * places);
    heads = ggml_repeat_4d(context, heads, heads->ne[0], sharers, heads->ne[2], 1);
    return ggml_reshape_3d(context, heads, (int64_t)size, delta->value_heads, places);
}

static matrix_recurrence recurrence_of(translation *self, const delta_op *delta, node *places)
{
    struct ggml_context *context = self->context;
    size_t keys = (size_t)delta->key_heads * delta->key_size;
    size_t channels = delta_channels(delta);
    uint32_t heads = delta->value_heads;
    size_t size = delta_head_size(delta);
    node *values = ggml_silu(context, columns_slice(self, places, 2 * keys, channels - 2 * keys));
    node *strengths = ggml_sigmoid(context, columns_slice(self, places, channels, heads));
    node *decays =
        columns_slice(self, places, channels + heads, (size_t)heads * delta_decay_count(delta));
    /* ggml divides by the root of the padded size. */
    float query_scale = sqrtf((float)size / (float)delta->key_size);
    return (matrix_recurrence){
        .output_floats = size * heads,
        .advance = advance,
        .inputs = {
            [INPUT_QUERY] =
                key_heads_of(self, delta, columns_slice(self, places, 0, keys), query_scale),
            [INPUT_KEY] = key_heads_of(self, delta, columns_slice(self, places, keys, keys), 1),
            [INPUT_VALUE] =
                heads_split(self, heads_merge(self, heads_split(self, values, heads), size), heads),
            [INPUT_DECAY] = decay_logarithms(self, delta, decays),
            [INPUT_STRENGTH] = heads_split(self, strengths, heads),
        }};
}

static void translate(translation *self, const op *current)
{
    const delta_op *delta = &current->delta;
    if (delta_head_size(delta) > LARGEST_DELTA_HEAD)
        self->refusal = "a delta net whose heads are larger than 128";
    const page_part *parts = parts_of(self, current);
    matrix_recurrence call =
        recurrence_of(self, delta, convolved(self, delta, parts[PART_TAPE].tensor));
    call.stored = parts[PART_MATRICES].tensor;
    node *output = runs_translate(self, &call);
    output = heads_merge(self, heads_split(self, output, delta->value_heads), delta->value_size);
    output = normalised(self, delta->norm, heads_split(self, output, delta->value_heads));
    self->values[delta->output] =
        gate_applied(self->context, delta_gate_function(delta), gates_of(self, delta),
                     heads_merge(self, output, delta->value_size));
}

static void declare_state(device_state *state, uint32_t layer_number, const op *current)
{
    const delta_op *delta = &current->delta;
    page_part *parts = state_parts(state, layer_number, current);
    size_t size = delta_head_size(delta);
    if (parts[PART_TAPE].tensor)
        return;
    parts[PART_TAPE] = tape_declare(
        state, delta_channels(delta) + (size_t)delta->value_heads * (1 + delta_decay_count(delta)),
        delta->taps - 1);
    parts[PART_MATRICES] = state_declare(state, parts[PART_TAPE].group, GGML_TYPE_F32,
                                         size * size * delta->value_heads, 1, 0);
}

const op_translator delta_translator = {.translate = translate,
                                        .plan = tape_plan,
                                        .declare_state = declare_state,
                                        .more_tensors = runs_more_tensors};
