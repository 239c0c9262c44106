#include "support/encoder_tower.h"

#include "base/numeric.h"

enum {
    WIDTH = ENCODER_WIDTH,
    HEADS = 2,
    VOCABULARY = ENCODER_VOCABULARY,
    REACH = 9,
    QUERY = 1, /* The values, after the stream. */
    KEY,
    VALUE,
    MIXED,
    RESULT,
};

typedef struct {
    arena *memory;
    random_source *random;
    tower model;
    layer layers[2];
    op ops[24];
    uint32_t op_count;
    float biases[HEADS][2 * REACH + 1];
} maker;

static const weight *matrix(maker *self, uint32_t rows, uint32_t columns, float size)
{
    return random_weight(self->memory, self->random, TYPE_F32, rows, columns, size);
}

static void emit(maker *self, op_list *list, op_pass pass, op next)
{
    require(self->op_count < COUNT_OF(self->ops));
    next.pass = pass;
    self->ops[self->op_count] = next;
    if (list->count++ == 0)
        list->ops = &self->ops[self->op_count];
    self->op_count++;
}

/* To `count` values from `first` on. What goes to the stream is added to it. */
static op project(maker *self, value_id input, value_id first, uint32_t count)
{
    const uint32_t *widths = self->model.value_widths;
    op made = {.kind = OP_PROJECT, .project = {.input = input, .part_count = count}};
    for (uint32_t i = 0; i < count; i++)
        made.project.parts[i] =
            (projection){.matrix = matrix(self, widths[first + i], widths[input], 0.2f),
                         .output = first + i,
                         .accumulate = first == VALUE_STREAM};
    return made;
}

static op attend(maker *self, attend_mode mode)
{
    attend_op made = {QUERY, KEY,           VALUE,         MIXED,         HEADS,
                      HEADS, WIDTH / HEADS, WIDTH / HEADS, .scale = 0.5f, .mode = mode};
    if (mode == ATTEND_DECODER)
        made.bias = (position_bias){.values = self->biases[0], .reach = REACH};
    return (op){.kind = OP_ATTEND, .attend = made};
}

static void add_encoder(maker *self, tower_feed feed, kv_shape shape, uint32_t window)
{
    self->model = (tower){.layers = self->layers,
                          .layer_count = 2,
                          .result = RESULT,
                          .value_count = RESULT + 1,
                          .group_count = 1,
                          .feed = feed};
    for (value_id value = 0; value <= RESULT; value++)
        self->model.value_widths[value] = WIDTH;
    self->model.value_widths[KEY] = shape.heads * shape.key_size;
    self->model.value_widths[VALUE] = shape.heads * shape.value_size;
    self->model.value_widths[MIXED] = HEADS * shape.value_size;
    for (size_t i = 0; i < HEADS * COUNT_OF(self->biases[0]); i++)
        self->biases[i % HEADS][i / HEADS] = (float)random_below(self->random, 100) / 25;

    embed_op words = {.table = matrix(self, VOCABULARY, WIDTH, 1)};
    embed_op parts = {.table = matrix(self, 2, WIDTH, 1), .index = EMBED_PART, .accumulate = true};
    emit(self, &self->model.input, PASS_ANY, (op){.kind = OP_EMBED, .embed = words});
    emit(self, &self->model.input, PASS_ANY, (op){.kind = OP_EMBED, .embed = parts});
    emit(self, &self->model.head, PASS_ANY, project(self, VALUE_STREAM, RESULT, 1));
    attend_whole_op whole = {QUERY,          KEY,
                             VALUE,          MIXED,
                             HEADS,          shape.heads,
                             shape.key_size, shape.value_size,
                             0.5f,           .window = window};
    whole.bias = (position_bias){.values = self->biases[0], .reach = REACH};
    op_list *ops = &self->layers[0].ops;
    emit(self, ops, PASS_ENCODER, project(self, VALUE_STREAM, QUERY, 3));
    emit(self, ops, PASS_ENCODER, (op){.kind = OP_ATTEND_WHOLE, .attend_whole = whole});
    emit(self, ops, PASS_ENCODER, project(self, MIXED, VALUE_STREAM, 1));
}

static void add_decoder(maker *self)
{
    op_list *ops = &self->layers[1].ops;
    emit(self, ops, PASS_ENCODER, project(self, VALUE_STREAM, KEY, 2));
    emit(self, ops, PASS_ENCODER, attend(self, ATTEND_STORE));
    emit(self, ops, PASS_DECODER, project(self, VALUE_STREAM, QUERY, 3));
    emit(self, ops, PASS_DECODER, attend(self, ATTEND_DECODER));
    emit(self, ops, PASS_DECODER, project(self, MIXED, QUERY, 1));
    emit(self, ops, PASS_DECODER, attend(self, ATTEND_CROSS));
    emit(self, ops, PASS_DECODER, project(self, MIXED, VALUE_STREAM, 1));
}

static maker *maker_open(arena *memory, random_source *random)
{
    maker *self = arena_alloc(memory, 1, sizeof *self);
    require(self);
    *self = (maker){.memory = memory, .random = random};
    return self;
}

const tower *windowed_encoder_tower(arena *memory, random_source *random, uint32_t window)
{
    maker *self = maker_open(memory, random);
    add_encoder(self, FEED_WHOLE, (kv_shape){1, WIDTH / HEADS, 12}, window);
    return &self->model;
}

const tower *unfolding_encoder_tower(arena *memory, random_source *random)
{
    maker *self = maker_open(memory, random);
    add_encoder(self, FEED_WHOLE, (kv_shape){HEADS, WIDTH / HEADS, WIDTH / HEADS}, 0);
    unfold_op unfold = {{{VALUE_STREAM, 7, -2}, {VALUE_STREAM, 0, 0}, {VALUE_STREAM, 3, 1}},
                        .channels = 9,
                        .output = self->model.value_count++};
    self->model.value_widths[unfold.output] = unfold.channels * UNFOLD_TAPS;
    emit(self, &self->layers[1].ops, PASS_ANY, (op){.kind = OP_UNFOLD, .unfold = unfold});
    emit(self, &self->layers[1].ops, PASS_ANY, project(self, unfold.output, VALUE_STREAM, 1));
    return &self->model;
}

const tower *encoder_tower(arena *memory, random_source *random, tower_feed feed,
                           const pooling_kind *pooling)
{
    maker *self = maker_open(memory, random);
    add_encoder(self, feed, (kv_shape){HEADS, WIDTH / HEADS, WIDTH / HEADS}, 0);
    if (feed == FEED_ENCODER_FIRST)
        add_decoder(self);
    if (pooling)
        emit(self, &self->layers[1].ops, PASS_ANY,
             (op){.kind = OP_POOL, .pool = {VALUE_STREAM, *pooling}});
    return &self->model;
}
