#include "support/sparse_tower.h"

#include <math.h>

#include "base/numeric.h"

enum {
    WIDTH = 16,
    STREAMS = 3,
    HEADS = 2,
    HEAD_SIZE = 96, /* More than one head of a compressor. */
    INDEX_HEADS = 3,
    INDEX_SIZE = 8,
    RATIO = 4,
    LARGE_RATIO = 48,
    MOST_OPS = 24,
};

enum {
    PAGED,
    RECURRENT,
    WINDOW
};

typedef struct {
    arena *memory;
    random_source *random;
    tower *model;
    uint32_t vocabulary;
    value_id input; /* Of a block. */
    value_id output;
    op ops[MOST_OPS];
    uint32_t count;
} maker;

static void *keep(maker *self, const void *items, size_t bytes)
{
    void *taken = arena_alloc(self->memory, 1, bytes);
    require(taken);
    return memcpy(taken, items, bytes);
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

static weight *floats(maker *self, uint32_t rows, uint32_t columns, float size)
{
    return random_weight(self->memory, self->random, TYPE_F32, rows, columns, size);
}

static row_norm norm(maker *self, uint32_t width)
{
    return (row_norm){.kind = NORM_RMS, .epsilon = 1e-5f, .gain = floats(self, 1, width, 2)};
}

static void project_to(maker *self, value_id input, value_id output, activation_kind function)
{
    const uint32_t *widths = self->model->value_widths;
    project_op made = {.input = input, .norm = {.kind = NORM_RMS, .epsilon = 1e-5f}};
    made.parts[made.part_count++] = (projection){
        .matrix = floats(self, widths[output], widths[input], 2 / sqrtf((float)widths[input])),
        .output = output,
        .activation = {.kind = function}};
    emit(self, (op){.kind = OP_PROJECT, .project = made});
}

static value_id project(maker *self, value_id input, uint32_t width, activation_kind function)
{
    value_id output = value_add(self->model, width);
    project_to(self, input, output, function);
    return output;
}

/* ---- Indexers ---- */

static void element_set(weight *table, size_t row, size_t column, float value)
{
    memcpy((char *)table->data + (row * table->columns + column) * sizeof value, &value,
           sizeof value);
}

static weight *whole_numbers(maker *self, uint32_t rows, uint32_t columns)
{
    weight *table = floats(self, rows, columns, 1);
    for (size_t i = 0; i < (size_t)rows * columns; i++)
        element_set(table, i / columns, i % columns, (float)random_below(self->random, 7) - 3);
    return table;
}

static value_id look_up(maker *self, const weight *table, embed_index index)
{
    embed_op embed = {
        .table = table, .output = value_add(self->model, table->columns), .index = index};
    emit(self, (op){.kind = OP_EMBED, .embed = embed});
    return embed.output;
}

/* Scores are whole numbers, but for the first head's, which is a fraction that no two groups share.
 */
static selection emit_select(maker *self, uint32_t chosen, bool weighted)
{
    weight *keys = whole_numbers(self, SPARSE_TOWER_POSITIONS, INDEX_SIZE);
    weight *queries = whole_numbers(self, self->vocabulary, INDEX_HEADS * INDEX_SIZE);
    weight *weights = whole_numbers(self, self->vocabulary, INDEX_HEADS);
    for (size_t position = 0; position < SPARSE_TOWER_POSITIONS; position++)
        element_set(keys, position, 0, (float)(position / RATIO * 37 % 1024) / 1024);
    for (size_t token = 0; token < self->vocabulary; token++) {
        for (size_t i = 0; i < queries->columns; i += i < INDEX_SIZE ? 1 : INDEX_SIZE)
            element_set(queries, token, i, i == 0 ? 1 : 0);
        element_set(weights, token, 0, 1);
    }
    select_op select = {.weighted = weighted, .heads = INDEX_HEADS, .size = INDEX_SIZE};
    select.query = look_up(self, queries, EMBED_TOKEN);
    select.key = look_up(self, keys, EMBED_POSITION);
    select.weights = look_up(self, weights, EMBED_TOKEN);
    select.output = (selection){value_add(self->model, chosen), RATIO, chosen};
    emit(self, (op){.kind = OP_SELECT, .state = 1, .select = select});
    return select.output;
}

/* ---- Attention ---- */

static attend_op attention_start(maker *self, bool is_latent)
{
    static const float frequencies[] = {1, 0.3f, 0.02f, 0.001f};
    rope rotation = {.pairing = is_latent ? ROPE_NEIGHBOURS : ROPE_HALVES,
                     .pairs = COUNT_OF(frequencies),
                     .frequencies = frequencies,
                     .magnitude = 1,
                     .skipped = is_latent ? HEAD_SIZE - 2 * COUNT_OF(frequencies) : 0};
    attend_op attend = {.heads = HEADS,
                        .kv_heads = is_latent ? 1 : HEADS,
                        .key_size = HEAD_SIZE,
                        .value_size = HEAD_SIZE,
                        .key_norm = norm(self, HEAD_SIZE),
                        .rope = keep(self, &rotation, sizeof rotation),
                        .scale = 0.1f,
                        .is_latent = is_latent,
                        .turns_back = is_latent};
    attend.query = project(self, self->input, HEADS * HEAD_SIZE, ACTIVATION_NONE);
    attend.key = project(self, self->input, attend.kv_heads * HEAD_SIZE, ACTIVATION_NONE);
    attend.output = value_add(self->model, HEADS * HEAD_SIZE);
    return attend;
}

static void attention_finish(maker *self, attend_op attend)
{
    emit(self, (op){.kind = OP_ATTEND, .attend = attend});
    project_to(self, attend.output, self->output, ACTIVATION_NONE);
}

static void emit_entries(maker *self, attend_op *attend, uint32_t ratio, bool gated)
{
    uint32_t width = gated ? 2 * HEAD_SIZE : HEAD_SIZE;
    compress_op compress = {
        .output = value_add(self->model, HEAD_SIZE), .ratio = ratio, .overlaps = gated};
    compress.input = project(self, self->input, width, ACTIVATION_NONE);
    if (gated) {
        compress.gates = project(self, self->input, width, ACTIVATION_NONE);
        compress.biases = floats(self, ratio, width, 2);
    }
    emit(self, (op){.kind = OP_COMPRESS, .state = 2, .compress = compress});
    attend->entry_ratio = ratio;
    attend->entry_state = LAYER_MAX_STATES - 1;
    attend_op store = *attend;
    store.mode = ATTEND_STORE;
    store.key = compress.output;
    emit(self, (op){.kind = OP_ATTEND, .state = attend->entry_state, .attend = store});
}

/* ---- Layers ---- */

static void collapse(maker *self, collapse_op made)
{
    made.output = self->input;
    emit(self, (op){.kind = OP_COLLAPSE, .collapse = made});
}

static void expand(maker *self, expand_op made)
{
    made.input = self->output;
    emit(self, (op){.kind = OP_EXPAND, .expand = made});
}

static op_list selected_positions(maker *self, uint32_t chosen)
{
    combine_op parts = {.norm = norm(self, STREAMS * WIDTH),
                        .output = value_add(self->model, STREAMS * WIDTH),
                        .norm_parts = STREAMS};
    emit(self, (op){.kind = OP_COMBINE, .combine = parts});
    value_id gates = project(self, VALUE_STREAM, STREAMS * WIDTH, ACTIVATION_SIGMOID);
    collapse(self, (collapse_op){.input = parts.output, .kind = COLLAPSE_GATED, .gates = gates});
    attend_op attend = attention_start(self, false);
    attend.value = project(self, self->input, HEADS * HEAD_SIZE, ACTIVATION_NONE);
    attend.selection = emit_select(self, chosen, false);
    attention_finish(self, attend);
    value_id shares = project(self, VALUE_STREAM, STREAMS, ACTIVATION_SIGMOID);
    expand(self, (expand_op){.kind = EXPAND_GATED, .gates = shares});
    expand(self, (expand_op){.output = parts.output, .kind = EXPAND_MATCHED, .gates = gates});
    combine_op add = {.input = parts.output, .join = JOIN_ADD};
    emit(self, (op){.kind = OP_COMBINE, .combine = add});
    return ops_take(self);
}

static op_list window_and_entries(maker *self, uint32_t chosen)
{
    uint32_t count = (2 + STREAMS) * STREAMS;
    stream_scores scores = {.value = project(self, VALUE_STREAM, count, ACTIVATION_NONE),
                            .epsilon = 1e-2f};
    scores.scales = floats(self, 1, 3, 2);
    scores.biases = floats(self, 1, count, 1);
    collapse(self, (collapse_op){.kind = COLLAPSE_SCORED, .scores = scores});
    attend_op attend = attention_start(self, true);
    attend.sinks = floats(self, 1, HEADS, 2);
    emit_entries(self, &attend, chosen ? RATIO : LARGE_RATIO, chosen > 0);
    if (chosen)
        attend.selection = emit_select(self, chosen, true);
    attention_finish(self, attend);
    expand(self, (expand_op){.kind = EXPAND_SCORED, .scores = scores, .rounds = chosen ? 1 : 4});
    return ops_take(self);
}

const tower *sparse_tower(arena *memory, random_source *random, uint32_t vocabulary,
                          uint32_t chosen)
{
    maker self = {.memory = memory, .random = random, .vocabulary = vocabulary};
    tower plain = {.groups = {[PAGED] = {STATE_PAGED, 0},
                              [RECURRENT] = {STATE_RECURRENT, 0},
                              [WINDOW] = {STATE_WINDOW, 21}},
                   .group_count = 3};
    tower *model = self.model = keep(&self, &plain, sizeof plain);
    value_add(model, STREAMS * WIDTH);
    self.input = value_add(model, WIDTH);
    self.output = look_up(&self, floats(&self, vocabulary, WIDTH, 1), EMBED_TOKEN);
    expand(&self, (expand_op){.kind = EXPAND_COPIED});
    model->input = ops_take(&self);
    layer layers[3] = {
        {.group = PAGED, .may_end_stage = true}, {.group = WINDOW}, {.group = WINDOW}};
    layers[0].ops = selected_positions(&self, chosen);
    layers[1].ops = window_and_entries(&self, chosen);
    layers[2].ops = window_and_entries(&self, 0);
    model->layers = keep(&self, layers, sizeof layers);
    model->layer_count = COUNT_OF(layers);
    collapse(&self, (collapse_op){.kind = COLLAPSE_MEAN});
    model->result = project(&self, self.input, vocabulary, ACTIVATION_NONE);
    model->head = ops_take(&self);
    return model;
}
