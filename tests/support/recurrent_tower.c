#include "support/recurrent_tower.h"

#include <math.h>

#include "base/numeric.h"

typedef struct {
    arena *memory;
    random_source *random;
    tower *model;
} maker;

static void *take(maker *self, size_t count, size_t size)
{
    void *taken = arena_alloc(self->memory, count, size);
    require(taken);
    return taken;
}

static const weight *floats(maker *self, uint32_t rows, uint32_t columns, float size)
{
    return random_weight(self->memory, self->random, TYPE_F32, rows, columns, size);
}

static op project(maker *self, value_id input, value_id output)
{
    const uint32_t *widths = self->model->value_widths;
    const weight *matrix = floats(self, widths[output], widths[input], 2 / sqrtf(widths[input]));
    project_op made = {input, {.kind = NORM_RMS, .epsilon = 1e-5f}, .part_count = 1};
    made.parts[0] = (projection){matrix, .output = output, .accumulate = output == VALUE_STREAM};
    return (op){OP_PROJECT, .project = made};
}

static op_list ops_keep(maker *self, const op *ops, uint32_t count)
{
    return (op_list){memcpy(take(self, count, sizeof *ops), ops, count * sizeof *ops), count};
}

static op_list delta_ops(maker *self, delta_op delta)
{
    uint32_t values = delta.value_heads * delta.value_size;
    uint32_t channels = 2 * delta.key_heads * delta.key_size + values;
    uint32_t keys = delta.key_heads * delta.key_size;
    uint32_t decays = delta.value_heads * delta_decay_count(&delta);
    if (delta.decays_by_key)
        channels = keys;
    delta.mixed = value_add(self->model, channels);
    delta.strengths = value_add(self->model, delta.value_heads);
    delta.decays = value_add(self->model, decays);
    delta.gate = value_add(self->model, values);
    delta.output = value_add(self->model, values);
    delta.filters = floats(self, delta.taps, channels, 1);
    delta.decay_biases = floats(self, 1, decays, 3);
    weight *rates = (weight *)floats(self, 1, delta.value_heads, 1);
    for (uint32_t head = 0; head < delta.value_heads; head++) /* Memories of 50 tokens and down. */
        memcpy((char *)rates->data + head * sizeof(float), &(float){(float)head - 4},
               sizeof(float));
    delta.rates = rates;
    delta.rates_are_logs = true;
    delta.norm = (row_norm){NORM_RMS, 1e-5f, .gain = floats(self, 1, delta.value_size, 2)};
    op ops[8];
    uint32_t count = 0;
    for (uint32_t i = 0; i < 4; i++)
        ops[count++] = project(self, VALUE_STREAM, delta.mixed + i);
    if (delta.decays_by_key) {
        delta.keys = value_add(self->model, keys);
        delta.values = value_add(self->model, values);
        delta.key_filters = floats(self, delta.taps, keys, 1);
        delta.value_filters = floats(self, delta.taps, values, 1);
        ops[count++] = project(self, VALUE_STREAM, delta.keys);
        ops[count++] = project(self, VALUE_STREAM, delta.values);
    }
    ops[count++] = (op){OP_DELTA, .delta = delta};
    ops[count++] = project(self, delta.output, VALUE_STREAM);
    return ops_keep(self, ops, count);
}

const tower *recurrent_tower(arena *memory, random_source *random, tower_shape shape,
                             delta_op delta)
{
    maker self = {memory, random, NULL};
    tower *model = self.model = take(&self, 1, sizeof *model);
    layer *layers = take(&self, 3, sizeof *layers);
    *model = *random_tower(memory, random->state, shape);
    uint32_t group = model->group_count++;
    model->groups[group] = (state_group){STATE_RECURRENT, 0};
    value_id previous = value_add(model, shape.width);
    op carrying[] = {{OP_CARRY, .carry = {VALUE_STREAM, .output = previous}},
                     project(&self, previous, VALUE_STREAM)};
    layers[0] = (layer){delta_ops(&self, delta), group, .may_end_stage = true};
    layers[1] = model->layers[1];
    layers[2] = (layer){ops_keep(&self, carrying, 2), group, .may_end_stage = true};
    model->layers = layers;
    return model;
}

const tower *many_states_tower(arena *memory, random_source *random, tower_shape shape,
                               delta_op delta)
{
    const tower *plain = recurrent_tower(memory, random, shape, delta);
    const op_list lists[LAYER_MAX_STATES] = {
        plain->layers[0].ops, plain->layers[1].ops, plain->layers[2].ops,
        random_tower(memory, ~random->state, shape)->layers[0].ops};
    op ops[32];
    uint32_t count = 0;
    for (uint32_t state = 0; state < LAYER_MAX_STATES; state++) {
        for (uint32_t i = 0; i < lists[state].count; i++) {
            ops[count] = lists[state].ops[i];
            ops[count++].state = state;
        }
    }
    ((layer *)plain->layers)[1].ops = ops_keep(&(maker){memory, random, NULL}, ops, count);
    return plain;
}

const tower *scan_tower(arena *memory, random_source *random, tower_shape shape, scan_op scan)
{
    delta_op delta = {.key_heads = 1, .value_heads = 1, .key_size = 1, .value_size = 1, .taps = 2};
    maker self = {memory, random, (tower *)recurrent_tower(memory, random, shape, delta)};
    uint32_t width = (uint32_t)scan_width(&scan);
    scan.mixed = value_add(self.model, (uint32_t)scan_channels(&scan));
    scan.steps = value_add(self.model, scan.heads);
    scan.gate = value_add(self.model, width);
    scan.output = value_add(self.model, width);
    scan.step_biases = floats(&self, 1, scan.heads, 3);
    scan.skips = floats(&self, 1, scan.heads, 3);
    scan.rates = floats(&self, 1, scan.heads, 1);
    for (uint32_t head = 0; head < scan.heads; head++) {
        float rate = scan.rates_are_logs ? (float)head - 4 : -(float)(1 + head * head) / 64;
        memcpy((char *)scan.rates->data + head * sizeof rate, &rate, sizeof rate);
    }
    if (scan.norm.kind != NORM_NONE)
        scan.norm.gain = floats(&self, scan.groups, width / scan.groups, 2);
    op ops[5];
    for (uint32_t i = 0; i < 3; i++)
        ops[i] = project(&self, VALUE_STREAM, scan.mixed + i);
    ops[3] = (op){OP_SCAN, .scan = scan};
    ops[4] = project(&self, scan.output, VALUE_STREAM);
    ((layer *)self.model->layers)[0].ops = ops_keep(&self, ops, COUNT_OF(ops));
    return self.model;
}
