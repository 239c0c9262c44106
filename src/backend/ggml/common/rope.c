#include "backend/ggml/common/rope.h"

#define NEVER_TURNS 1e30f /* A divisor of positions. */
#define ANY_AXIS ROPE_AXES

/* ggml divides a position by these, once its own frequencies are made 1. */
static void write_divisors(const void *subject, uint32_t axis, float *values)
{
    const rope *rotation = subject;
    for (uint32_t pair = 0; pair < rotation->pairs; pair++) {
        float frequency = rotation->frequencies[pair];
        bool turns = frequency != 0 && (axis == ANY_AXIS || rotation->axes[pair] == axis);
        values[pair] = turns ? 1 / frequency : NEVER_TURNS;
    }
}

/* Which rows a RoPE turns. The others stand at position 0. */
enum {
    ALL_ROWS,
    SHORT_ROWS,
    LONG_ROWS,
};

static void write_places(const batch *work, const graph_input *input, void *bytes)
{
    for (uint32_t i = 0; i < work->row_count; i++) {
        const step_row *row = &work->rows[i];
        bool stands = input->detail == (row->span->is_long ? SHORT_ROWS : LONG_ROWS);
        ((uint32_t *)bytes)[i] = stands ? 0 : row->place.axes[input->number];
    }
}

static void write_group_starts(const batch *work, const graph_input *input, void *bytes)
{
    for (uint32_t i = 0; i < work->row_count; i++)
        ((uint32_t *)bytes)[i] = group_place(&work->rows[i], input->detail).axes[input->number];
}

static node *pairs_turned(translation *self, const rope *rotation, uint32_t axis, node *places,
                          float direction, float magnitude, node *heads)
{
    int mode = rotation->pairing == ROPE_NEIGHBOURS ? GGML_ROPE_TYPE_NORMAL : GGML_ROPE_TYPE_NEOX;
    node *divisors =
        weights_constant(self->weights, write_divisors, rotation, axis, rotation->pairs, 1);
    size_t skipped = rotation->skipped;
    node *rest =
        skipped ? columns_slice(self, heads, skipped, (size_t)heads->ne[0] - skipped) : heads;
    rest = ggml_rope_ext(self->context, rest, places, divisors, 2 * (int)rotation->pairs, mode, 0,
                         1, direction, 0, magnitude, 0, 0);
    return skipped ? ggml_concat(self->context, columns_slice(self, heads, 0, skipped), rest, 0)
                   : rest;
}

/* With its middle quarters exchanged, a head of ROPE_QUARTERS is one of ROPE_HALVES, and back. */
static node *quarters_exchanged(translation *self, const rope *rotation, node *heads)
{
    if (rotation->pairing != ROPE_QUARTERS)
        return heads;
    if (heads->ne[0] != 2 * (int64_t)rotation->pairs) {
        self->refusal = "RoPE within each half of a part of a head";
        return heads;
    }
    node *quarters = ggml_reshape_4d(self->context, heads, rotation->pairs / 2, 2, 2,
                                     heads->ne[1] * heads->ne[2]);
    return ggml_cont_3d(self->context, ggml_permute(self->context, quarters, 0, 2, 1, 3),
                        heads->ne[0], heads->ne[1], heads->ne[2]);
}

/* Where the axes may differ, each turns its own pairs and leaves the others. `wanted` writes the
 * places on the axis of its number. */
static node *rows_turned(translation *self, const rope *rotation, graph_input wanted,
                         float magnitude, node *heads)
{
    bool by_axis = rotation->axes && self->work->work->count.places > 0;
    heads = quarters_exchanged(self, rotation, heads);
    for (uint32_t axis = 0; axis < (by_axis ? ROPE_AXES : 1); axis++) {
        wanted.number = axis;
        node *places = input_of(self, wanted, GGML_TYPE_I32, self->work->row_count, 1);
        heads = pairs_turned(self, rotation, by_axis ? axis : ANY_AXIS, places, 1,
                             axis == 0 ? magnitude : 1, heads);
    }
    return quarters_exchanged(self, rotation, heads);
}

node *turned(translation *self, const rope *rotation, node *heads)
{
    if (!rotation || rotation->pairs == 0)
        return heads;
    if (!rotation->when_long)
        return rows_turned(self, rotation, (graph_input){write_places, .detail = ALL_ROWS},
                           rotation->magnitude, heads);
    heads = rows_turned(self, rotation, (graph_input){write_places, .detail = SHORT_ROWS},
                        rotation->magnitude, heads);
    return rows_turned(self, rotation->when_long, (graph_input){write_places, .detail = LONG_ROWS},
                       1, heads);
}

node *turned_to_group(translation *self, const rope *rotation, uint32_t ratio, node *heads)
{
    if (!rotation || rotation->pairs == 0)
        return heads;
    return rows_turned(self, rotation, (graph_input){write_group_starts, .detail = ratio},
                       rotation->magnitude, heads);
}

node *turned_back(translation *self, const rope *rotation, node *heads)
{
    node *places = input_of(self, (graph_input){write_places, .detail = ALL_ROWS}, GGML_TYPE_I32,
                            self->work->row_count, 1);
    return pairs_turned(self, rotation, ANY_AXIS, places, -1, rotation->magnitude, heads);
}
