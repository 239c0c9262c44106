#include <math.h>

#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/runs.h"
#include "backend/ggml/common/versions.h"

#define SMALLEST_DELTA_HEAD 32
#define LARGEST_DELTA_HEAD 128 /* CUDA accepts a larger one, and then aborts. */

enum {
    PART_TAPE,    /* A row has the channels. */
    PART_JOURNAL, /* A tape with no history, whose rows have the strengths and then the decays. */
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

static size_t delta_channels(const delta_op *delta)
{
    return 2 * (size_t)delta->key_heads * delta->key_size +
           (size_t)delta->value_heads * delta->value_size;
}

static float filter_at(const delta_op *delta, size_t tap, size_t channel)
{
    const weight *const sources[] = {delta->filters, delta->key_filters, delta->value_filters};
    size_t part = 0;
    while (delta->key_filters && part + 1 < COUNT_OF(sources) && channel >= sources[part]->columns)
        channel -= sources[part++]->columns;
    const weight *source = sources[part];
    return weight_element(source, tap, channel) + source->offset;
}

static void write_filters(const void *subject, uint32_t by_channel, float *values)
{
    const delta_op *delta = subject;
    size_t channels = delta_channels(delta);
    for (size_t tap = 0; tap < delta->taps; tap++) {
        for (size_t i = 0; i < channels; i++)
            values[by_channel ? i * delta->taps + tap : tap * channels + i] =
                filter_at(delta, tap, i);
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
static node *channels_of(translation *self, const delta_op *delta)
{
    struct ggml_context *context = self->context;
    size_t sharers = delta->value_heads / delta->key_heads;
    node *mixed = view_with_gaps(self, self->values[delta->mixed]);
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
    return mixed;
}

static node *gates_of(translation *self, const delta_op *delta)
{
    if (!delta->mixed_by_key_head)
        return self->values[delta->gate];
    return key_head_columns(self, delta, delta->gate, delta_starts_of(delta, 0).gate,
                            (size_t)delta->value_heads / delta->key_heads * delta->value_size);
}

/* Through SiLU, with a row for each place. */
static node *convolved(translation *self, const delta_op *delta, node *tape)
{
    struct ggml_context *context = self->context;
    uint32_t taps = delta->taps;
    size_t width = delta_channels(delta);
    node *timelines = tape_advance(self, tape, channels_of(self, delta), taps - 1);
    if (tape_can_convolve(self, timelines, taps))
        return tape_convolve(
            self, timelines,
            weights_constant(self->weights, write_filters, delta, true, taps, width), NULL,
            (activation){.kind = ACTIVATION_SILU}, LIST_PLACE_STARTS);
    node *terms = looked_up(self, timelines, LIST_WINDOWS, taps - 1);
    terms = ggml_reshape_3d(context, terms, (int64_t)width, taps, terms->ne[1] / taps);
    terms = ggml_mul(context, terms,
                     weights_constant(self->weights, write_filters, delta, false, width, taps));
    return ggml_silu(context, heads_sum(self, terms));
}

/* Each has a row for each place. */
typedef struct {
    node *strengths;
    node *decays;
} place_rates;

static place_rates rates_of(translation *self, const delta_op *delta, node *journal)
{
    size_t heads = delta->value_heads;
    size_t sharers = heads / delta->key_heads;
    place_rates own = {self->values[delta->strengths], self->values[delta->decays]};
    if (delta->decays_by_key_head)
        own = (place_rates){key_head_columns(self, delta, delta->strengths, 0, sharers),
                            key_head_columns(self, delta, delta->decays, sharers, sharers)};
    node *rows = ggml_concat(self->context, own.strengths, own.decays, 0);
    node *places = tape_advance(self, journal, rows, 0);
    if (places == rows)
        return own;
    places = looked_up(self, places, LIST_WINDOWS, 0);
    return (place_rates){columns_slice(self, places, 0, heads),
                         columns_slice(self, places, heads, heads * delta_decay_count(delta))};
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
    node *query = inputs[INPUT_QUERY];
    node *key = inputs[INPUT_KEY];
    if (!ggml_are_same_stride(query, key)) { /* CUDA's kernel has one set for both. */
        query = ggml_cont(self->context, query);
        key = ggml_cont(self->context, key);
    }
    return delta_net(self->context, query, key, inputs[INPUT_VALUE], inputs[INPUT_DECAY],
                     inputs[INPUT_STRENGTH], matrices);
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

/* [size, heads, places] from the columns that start at `first`, perhaps with gaps. */
static node *channel_heads(translation *self, node *places, size_t first, size_t heads, size_t size)
{
    return heads_split(self, view_with_gaps(self, columns_slice(self, places, first, heads * size)),
                       heads);
}

static node *heads_padded(translation *self, const delta_op *delta, node *heads)
{
    size_t size = delta_head_size(delta);
    return size == (size_t)heads->ne[0]
               ? heads
               : heads_split(self, heads_merge(self, heads, size), (size_t)heads->ne[1]);
}

/* The queries' unit vectors and then the keys', with a row for each place. ggml gives value heads
 * the key heads in turn. */
static node *unit_vectors(translation *self, const delta_op *delta, node *places)
{
    struct ggml_context *context = self->context;
    float key_size = (float)delta->key_size;
    size_t count = 2 * (size_t)delta->key_heads;
    node *heads = channel_heads(self, places, 0, count, delta->key_size);
    heads = ggml_rms_norm(context, heads, (float)DELTA_EPSILON / key_size);
    heads = heads_padded(self, delta, ggml_scale(context, heads, 1 / sqrtf(key_size)));
    uint32_t sharers = delta->value_heads / delta->key_heads;
    if (!delta->heads_take_turns && sharers > 1) {
        heads = ggml_reshape_3d(context, heads, heads->ne[0], 1, heads->ne[1] * heads->ne[2]);
        heads = ggml_repeat_4d(context, heads, heads->ne[0], sharers, heads->ne[2], 1);
    }
    return ggml_reshape_2d(context, heads, ggml_nelements(heads) / places->ne[1], places->ne[1]);
}

static matrix_recurrence recurrence_of(translation *self, const delta_op *delta,
                                       const page_part *parts)
{
    node *places = convolved(self, delta, parts[PART_TAPE].tensor);
    place_rates rates = rates_of(self, delta, parts[PART_JOURNAL].tensor);
    uint32_t heads = delta->value_heads;
    size_t size = delta_head_size(delta);
    node *units = unit_vectors(self, delta, places);
    size_t key_heads = (size_t)units->ne[0] / size / 2;
    node *values = channel_heads(self, places, 2 * (size_t)delta->key_heads * delta->key_size,
                                 heads, delta->value_size);
    return (matrix_recurrence){
        .stored = parts[PART_MATRICES].tensor,
        .output_floats = size * heads,
        .advance = advance,
        .inputs_with_gaps = INPUT_VALUE + 1,
        .inputs = {
            [INPUT_QUERY] = channel_heads(self, units, 0, key_heads, size),
            [INPUT_KEY] = channel_heads(self, units, key_heads * size, key_heads, size),
            [INPUT_VALUE] = heads_padded(self, delta, values),
            [INPUT_DECAY] = decay_logarithms(self, delta, rates.decays),
            [INPUT_STRENGTH] =
                heads_split(self, ggml_sigmoid(self->context, rates.strengths), heads),
        }};
}

static void translate(translation *self, const op *current)
{
    const delta_op *delta = &current->delta;
    if (delta_head_size(delta) > LARGEST_DELTA_HEAD)
        self->refusal = "a delta net whose heads are larger than 128";
    matrix_recurrence call = recurrence_of(self, delta, parts_of(self, current));
    node *output = runs_translate(self, &call);
    size_t size = delta_head_size(delta);
    if (size != delta->key_size) /* ggml has divided by the root of the padded size. */
        output = ggml_scale(self->context, output, sqrtf((float)size / (float)delta->key_size));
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
    parts[PART_TAPE] = tape_declare(state, delta_channels(delta), delta->taps - 1);
    parts[PART_JOURNAL] =
        tape_declare(state, (size_t)delta->value_heads * (1 + delta_decay_count(delta)), 0);
    parts[PART_MATRICES] = state_declare(state, parts[PART_TAPE].group, GGML_TYPE_F32,
                                         size * size * delta->value_heads, 1, 0);
}

const op_translator delta_translator = {.translate = translate,
                                        .plan = tape_plan,
                                        .declare_state = declare_state,
                                        .more_tensors = runs_more_tensors};
