#include "support/depth_tower.h"

#include <math.h>

enum {
    SIDE_STREAMS = 2,
    BIAS_RANK = 3,
    BIAS_EXTENT = 45,
    MOST_OPS = 16,
};

typedef struct {
    arena *memory;
    random_source *random;
    tower *model;
    uint32_t layers;
    value_id mixed;
    value_id shares;
    value_id sinks;
    op ops[MOST_OPS];
    uint32_t count;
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

static void emit(maker *self, op next)
{
    require(self->count < MOST_OPS);
    self->ops[self->count++] = next;
}

static op_list ops_take(maker *self)
{
    op_list list = {keep(self, self->ops, self->count * sizeof(op)), self->count};
    self->count = 0;
    return list;
}

static void emit_projection(maker *self, value_id output)
{
    const uint32_t *widths = self->model->value_widths;
    uint32_t width = widths[VALUE_STREAM];
    project_op project = {.norm = {.kind = NORM_RMS, .epsilon = 1e-5f}, .part_count = 1};
    project.parts[0] = (projection){
        .matrix = floats(self, widths[output], width, 2 / sqrtf((float)width)), .output = output};
    emit(self, (op){.kind = OP_PROJECT, .project = project});
}

static void emit_attention(maker *self, op item)
{
    attend_op *attend = &item.attend;
    emit_projection(self, self->shares);
    emit_projection(self, self->sinks);
    clip_op clip = {.value = attend->query,
                    .heads = attend->heads,
                    .scales = floats(self, attend->heads, attend->key_size, 2),
                    .limit = 4,
                    .growth = 0.2f,
                    .growth_start = 9};
    emit(self, (op){.kind = OP_CLIP, .clip = clip});
    clip = (clip_op){.value = self->shares, .heads = attend->heads, .limit = 1.5f};
    emit(self, (op){.kind = OP_CLIP, .clip = clip});
    attend->query_bias = (query_bias){floats(self, BIAS_RANK, BIAS_EXTENT, 2), self->shares};
    attend->has_row_sinks = true;
    attend->row_sinks = self->sinks;
    emit(self, item);
}

/* From a layer of random_tower, whose first two ops are the attention's inputs and itself. */
static op_list layer_ops(maker *self, op_list plain, const value_id moved[SIDE_STREAMS])
{
    uint32_t width = self->model->value_widths[VALUE_STREAM];
    attend_depth_op mix = {.source_count = 1 + SIDE_STREAMS,
                           .sources = {VALUE_STREAM, 1, 2},
                           .epsilon = 1e-6f,
                           .query_count = 2};
    mix.queries[0] = (depth_query){floats(self, 1, width, 2), self->mixed};
    mix.queries[1] = (depth_query){floats(self, 1, width, 2), 1 + self->layers++ % SIDE_STREAMS};
    emit(self, (op){.kind = OP_ATTEND_DEPTH, .attend_depth = mix});
    op inputs = plain.ops[0];
    op attention = plain.ops[1];
    inputs.project.input = self->mixed;
    inputs.project.parts[0].output = attention.attend.query = moved[0];
    inputs.project.parts[1].output = attention.attend.key = moved[1];
    emit(self, inputs);
    emit_attention(self, attention);
    for (uint32_t i = 2; i < plain.count; i++)
        emit(self, plain.ops[i]);
    return ops_take(self);
}

/* The side streams take the numbers of random_tower's queries and keys. */
const tower *depth_tower(arena *memory, random_source *random, tower_shape shape)
{
    maker self = {.memory = memory, .random = random};
    tower *model = self.model =
        keep(&self, random_tower(memory, random->state, shape), sizeof *model);
    self.mixed = value_add(model, shape.width);
    self.shares = value_add(model, shape.heads * BIAS_RANK);
    self.sinks = value_add(model, shape.heads);
    model->side_streams = SIDE_STREAMS;
    value_id moved[SIDE_STREAMS];
    emit(&self, model->input.ops[0]);
    for (value_id side = 1; side <= SIDE_STREAMS; side++) {
        moved[side - 1] = value_add(model, model->value_widths[side]);
        model->value_widths[side] = shape.width;
        emit_projection(&self, side);
    }
    model->input = ops_take(&self);
    layer *layers = keep(&self, model->layers, model->layer_count * sizeof *layers);
    for (uint32_t i = 0; i < model->layer_count; i++)
        layers[i].ops = layer_ops(&self, layers[i].ops, moved);
    model->layers = layers;
    return model;
}
