#include "support/convolving_tower.h"

#include <math.h>

#include "base/numeric.h"

enum {
    CHANNELS = 150, /* More than a strip, and a head lies across the edge. */
    HEADS = 3,
    ROW_TAPS = 4,
};

typedef struct {
    arena *memory;
    random_source *random;
    tower *model;
} maker;

static void *keep(maker *self, const void *items, size_t bytes)
{
    void *taken = arena_alloc(self->memory, 1, bytes);
    require(taken);
    return memcpy(taken, items, bytes);
}

static const weight *floats(maker *self, uint32_t rows, uint32_t columns, float size)
{
    return random_weight(self->memory, self->random, TYPE_F32, rows, columns, size);
}

static op project(maker *self, value_id input, value_id output)
{
    const uint32_t *widths = self->model->value_widths;
    project_op made = {.input = input, .norm = {.kind = NORM_RMS, .epsilon = 1e-5f}};
    made.parts[made.part_count++] = (projection){
        .matrix = floats(self, widths[output], widths[input], 2 / sqrtf((float)widths[input])),
        .output = output,
        .accumulate = output == VALUE_STREAM};
    return (op){.kind = OP_PROJECT, .project = made};
}

static op convolve(maker *self, uint32_t state, convolve_op made)
{
    made.filters = floats(self, made.taps, self->model->value_widths[made.input], 1);
    return (op){.kind = OP_CONVOLVE, .state = state, .convolve = made};
}

const tower *convolving_tower(arena *memory, random_source *random, tower_shape shape)
{
    maker self = {memory, random, NULL};
    tower *model = self.model =
        keep(&self, random_tower(memory, random->state, shape), sizeof *model);
    uint32_t group = model->group_count++;
    model->groups[group] = (state_group){STATE_RECURRENT, 0};
    value_id x = value_add(model, CHANNELS);
    value_id gate = value_add(model, CHANNELS);
    value_id other = value_add(model, CHANNELS);
    value_id row_filters = value_add(model, HEADS * ROW_TAPS);

    op first[7];
    first[0] = project(&self, VALUE_STREAM, x);
    first[1] = project(&self, VALUE_STREAM, gate);
    first[2] = project(&self, VALUE_STREAM, other);
    first[3] = convolve(&self, 0,
                        (convolve_op){.input = x,
                                      .output = x,
                                      .taps = 7,
                                      .gates_input = true,
                                      .input_gate = gate,
                                      .gates_output = true,
                                      .output_gate = other});
    first[4] = project(&self, VALUE_STREAM, row_filters);
    first[5] = convolve(&self, 1,
                        (convolve_op){.input = x,
                                      .output = other,
                                      .taps = ROW_TAPS,
                                      .newest_first = true,
                                      .adds_input = true,
                                      .heads = HEADS,
                                      .row_filters = row_filters,
                                      .scale = 0.3f,
                                      .accumulate = true});
    first[6] = project(&self, other, VALUE_STREAM);
    op last = convolve(&self, 0,
                       (convolve_op){.taps = 2,
                                     .bias = floats(&self, 1, shape.width, 1),
                                     .activation = {.kind = ACTIVATION_SILU}});
    const layer layers[] = {
        {.ops = {keep(&self, first, sizeof first), COUNT_OF(first)},
         .group = group,
         .may_end_stage = true},
        model->layers[1],
        {.ops = {keep(&self, &last, sizeof last), 1}, .group = group, .may_end_stage = true},
    };
    model->layers = keep(&self, layers, sizeof layers);
    return model;
}
