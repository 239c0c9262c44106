#include "support/random_tower.h"

#include <math.h>

#include "base/elementary.h"
#include "format/blocks.h"
#include "format/half.h"

static void *take(arena *memory, size_t count, size_t size)
{
    void *taken = arena_alloc(memory, count, size);
    require(taken);
    return taken;
}

static void write_half(uint8_t *to, float value)
{
    uint16_t half = float_to_half(value);
    memcpy(to, &half, sizeof half);
}

static void fill_bytes(random_source *random, uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)random_bits(random);
}

/* The pinned hashes are of weights in these types, made by these numbers: where a block keeps its
 * floats, the rough size of a value at scale 1, and the ratio of minimum to scale that centres the
 * values. Other types need no row. */
static const struct {
    size_t scale_at;
    float spread;
    float minimum_ratio;
} pinned[TYPE_LIMIT] = {
    [TYPE_Q4_0] = {0, 8, 0},       [TYPE_Q8_0] = {0, 128, 0},    [TYPE_Q4_K] = {0, 400, 7.5f},
    [TYPE_Q5_K] = {0, 800, 15.5f}, [TYPE_Q6_K] = {208, 2400, 0},
};

static void write_floats(random_source *random, tensor_type type, float size, uint8_t *block)
{
    float value = random_float(random) * size;
    uint32_t bits = float_to_bits(value);
    if (type == TYPE_F32) {
        memcpy(block, &bits, 4);
    } else if (type == TYPE_BF16) {
        memcpy(block, &(uint16_t){(uint16_t)(bits >> 16)}, 2);
    } else if (type == TYPE_F16) {
        write_half(block, value);
    } else if (type == TYPE_F8_E4M3) {
        *block = (uint8_t)(float_to_half(value / 256) >> 7 & 0x7F) | (value < 0 ? 0x80 : 0);
    } else if (block_coding_of(type).minimum_is_f32) {
        block_coding coding = block_coding_of(type);
        float middle = (float)(1 << coding.code_bits) / 2;
        float minimum = size / middle * (middle - (float)coding.offset) + value / 4;
        write_half(block, (size + value / 4) / middle);
        memcpy(block + 2, &minimum, sizeof minimum);
    } else {
        require(pinned[type].spread != 0);
        float scale = (size + value / 4) / pinned[type].spread;
        write_half(block + pinned[type].scale_at, scale);
        if (pinned[type].minimum_ratio != 0)
            write_half(block + pinned[type].scale_at + 2, scale * pinned[type].minimum_ratio);
    }
}

typedef struct {
    uint8_t bytes[2 * BLOCK_MAX_VALUES];
} any_block;

/* The bits of a block that reach its scale or its minimum. */
static any_block float_mask(tensor_type type)
{
    const type_traits *traits = type_traits_of(type);
    any_block mask = {0};
    block_parts of_zeros = {0};
    traits->split(mask.bytes, &of_zeros);
    for (size_t bit = 0; bit < 8 * traits->block_bytes; bit++) {
        any_block probe = {0};
        block_parts parts = {0};
        probe.bytes[bit / 8] = (uint8_t)(1 << bit % 8);
        traits->split(probe.bytes, &parts);
        bool is_group_float =
            block_coding_of(type).scales_are_e4m3 &&
            memcmp(parts.group_scales, of_zeros.group_scales, sizeof parts.group_scales) != 0;
        if (parts.scale != of_zeros.scale || parts.minimum != of_zeros.minimum ||
            float_to_bits(parts.f32_minimum) != 0 || is_group_float)
            mask.bytes[bit / 8] |= probe.bytes[bit / 8];
    }
    return mask;
}

/* Draws blocks until one's values reach to about `size`, on both sides of zero. */
static any_block block_of_size(random_source *random, tensor_type type, float size)
{
    const type_traits *traits = type_traits_of(type);
    for (int tries = 0;; tries++) {
        require(tries < 1000 * 1000);
        any_block block = {0};
        float values[BLOCK_MAX_VALUES];
        fill_bytes(random, block.bytes, traits->block_bytes);
        type_decode(type, block.bytes, values, traits->block_values);
        float highest = 0;
        float lowest = 0;
        for (size_t i = 0; i < traits->block_values; i++) {
            highest = MAX(highest, values[i]);
            lowest = MIN(lowest, values[i]);
        }
        if (MIN(highest, -lowest) > 0.6f * size && MAX(highest, -lowest) < 1.4f * size)
            return block;
    }
}

/* Gives each block the floats of one of a few that have the right size. */
static void copy_floats(random_source *random, tensor_type type, float size, uint8_t *data,
                        size_t bytes)
{
    const type_traits *traits = type_traits_of(type);
    any_block mask = float_mask(type);
    any_block samples[4];
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        samples[i] = block_of_size(random, type, size);
    for (uint8_t *block = data; block < data + bytes; block += traits->block_bytes) {
        const any_block *sample = &samples[random_below(random, COUNT_OF(samples))];
        for (size_t i = 0; i < traits->block_bytes; i++)
            block[i] ^= (block[i] ^ sample->bytes[i]) & mask.bytes[i];
    }
}

weight *random_weight(arena *memory, random_source *random, tensor_type type, uint32_t rows,
                      uint32_t columns, float size)
{
    const type_traits *traits = type_traits_of(type);
    size_t bytes = type_bytes(type, (size_t)rows * columns);
    uint8_t *data = (uint8_t *)take(memory, bytes + 1, 1) + 1;
    fill_bytes(random, data, bytes);
    if (traits->split && pinned[type].spread == 0 && !block_coding_of(type).minimum_is_f32) {
        copy_floats(random, type, size, data, bytes);
    } else {
        for (size_t at = 0; at < bytes; at += traits->block_bytes)
            write_floats(random, type, size, data + at);
    }
    weight *made = take(memory, 1, sizeof *made);
    *made = (weight){"random", data, false, type, type, rows, .columns = columns};
    return made;
}

const input_basis *random_basis(arena *memory, random_source *random, uint32_t width,
                                uint32_t block)
{
    float *order = take(memory, width, sizeof *order);
    float *signs = take(memory, width, sizeof *signs);
    for (uint32_t i = 0; i < width; i++) {
        uint32_t other = (uint32_t)random_below(random, i + 1);
        order[i] = order[other];
        order[other] = (float)i;
        signs[i] = random_below(random, 2) ? 1 : -1;
    }
    weight *vectors = take(memory, 2, sizeof *vectors);
    vectors[0] = (weight){"order", order, false, TYPE_F32, TYPE_F32, 1, .columns = width};
    vectors[1] = (weight){"signs", signs, false, TYPE_F32, TYPE_F32, 1, .columns = width};
    input_basis *made = take(memory, 1, sizeof *made);
    *made = (input_basis){&vectors[0], &vectors[1], block};
    return made;
}

void flatten_rows(weight *matrix)
{
    const type_traits *traits = type_traits_of(matrix->type);
    any_block mask = float_mask(matrix->type);
    size_t row_bytes = type_bytes(matrix->type, matrix->columns);
    uint8_t *data = (uint8_t *)matrix->data;
    for (size_t at = 0; at < matrix->rows * row_bytes; at++)
        data[at] ^= (data[at] ^ at / row_bytes) & ~mask.bytes[at % traits->block_bytes];
}

enum {
    QUERY = 1,
    KEY,
    VALUE,
    MIXED,
    HIDDEN,
    LOGITS,
    VALUE_COUNT
};
enum {
    LAYERS = 3,
    LAYER_OPS = 5
};

typedef struct {
    arena *memory;
    random_source random;
    tower_shape shape;
    tower *made;
    uint32_t matrices;
} tower_maker;

static const weight *make_vector(tower_maker *maker, bool wanted, uint32_t count, float size)
{
    return wanted ? random_weight(maker->memory, &maker->random, TYPE_F32, 1, count, size) : NULL;
}

static row_norm make_norm(tower_maker *maker, bool wanted, uint32_t count)
{
    return (row_norm){wanted ? NORM_RMS : NORM_NONE, 1e-5f, make_vector(maker, wanted, count, 2),
                      NULL};
}

static projection make_projection(tower_maker *maker, value_id input, value_id output)
{
    uint32_t rows = maker->made->value_widths[output];
    uint32_t columns = maker->made->value_widths[input];
    tensor_type type = maker->shape.types[maker->matrices++ % COUNT_OF(maker->shape.types)];
    const weight *matrix =
        random_weight(maker->memory, &maker->random, type, rows, columns, 2 / sqrtf(columns));
    return (projection){matrix, make_vector(maker, maker->shape.extras, rows, 0.3f), output,
                        .accumulate = output == VALUE_STREAM};
}

static op make_project(tower_maker *maker, value_id input, value_id first_output, uint32_t parts)
{
    op made = {OP_PROJECT, .project = {input, .part_count = parts}};
    made.project.norm = make_norm(maker, input == VALUE_STREAM, maker->shape.width);
    for (uint32_t i = 0; i < parts; i++)
        made.project.parts[i] = make_projection(maker, input, first_output + i);
    return made;
}

static const rope *make_rope(tower_maker *maker)
{
    uint32_t pairs = maker->shape.head_size / (maker->shape.extras ? 4 : 2);
    float *frequencies = take(maker->memory, pairs, sizeof(float));
    for (uint32_t i = 0; i < pairs; i++)
        frequencies[i] = (float)pow_f64(1000, -(float)i / (float)pairs);
    rope *made = take(maker->memory, 1, sizeof *made);
    *made = (rope){maker->shape.extras ? ROPE_NEIGHBOURS : ROPE_HALVES, pairs, frequencies,
                   .magnitude = 1.1f};
    float *slower = take(maker->memory, pairs, sizeof(float));
    for (uint32_t i = 0; i < pairs; i++)
        slower[i] = frequencies[i] / (float)(2 + i);
    rope *when_long = take(maker->memory, 1, sizeof *made);
    *when_long = *made;
    when_long->frequencies = slower;
    made->when_long = maker->shape.extras ? when_long : NULL;
    return made;
}

static op_list make_layer_ops(tower_maker *maker)
{
    tower_shape shape = maker->shape;
    op *ops = take(maker->memory, LAYER_OPS, sizeof *ops);
    ops[0] = make_project(maker, VALUE_STREAM, QUERY, 3);
    ops[1] = (op){OP_ATTEND, .attend = {QUERY, KEY, VALUE, MIXED, shape.heads, shape.kv_heads,
                                        shape.head_size, .scale = 1 / sqrtf(shape.head_size)}};
    ops[1].attend.value_size = maker->made->value_widths[VALUE] / shape.kv_heads;
    ops[1].attend.gated = maker->made->value_widths[QUERY] > shape.heads * shape.head_size;
    ops[1].attend.query_norm = make_norm(maker, shape.extras, shape.head_size);
    ops[1].attend.key_norm = make_norm(maker, shape.extras, shape.head_size);
    ops[1].attend.rope = make_rope(maker);
    ops[2] = make_project(maker, MIXED, VALUE_STREAM, 1);
    projection gate = make_projection(maker, VALUE_STREAM, HIDDEN);
    projection up = make_projection(maker, VALUE_STREAM, HIDDEN);
    ops[3] = (op){OP_GATED, .gated = {VALUE_STREAM,
                                      make_norm(maker, true, shape.width),
                                      gate.matrix,
                                      up.matrix,
                                      gate.bias,
                                      up.bias,
                                      HIDDEN,
                                      {.kind = ACTIVATION_SILU}}};
    ops[4] = make_project(maker, HIDDEN, VALUE_STREAM, 1);
    return (op_list){ops, LAYER_OPS};
}

static const tower *make_tower(arena *memory, uint64_t seed, tower_shape shape, uint32_t value_size,
                               bool gated)
{
    tower *made = take(memory, 1, sizeof *made);
    layer *layers = take(memory, LAYERS, sizeof *layers);
    op *ends = take(memory, 2, sizeof *ends);
    uint32_t query_size = shape.head_size + (gated ? value_size : 0);
    *made = (tower){.input = {&ends[0], 1},
                    .layers = layers,
                    .layer_count = LAYERS,
                    .head = {&ends[1], 1},
                    .result = LOGITS,
                    .value_widths = {shape.width, shape.heads * query_size,
                                     shape.kv_heads * shape.head_size, shape.kv_heads * value_size,
                                     shape.heads * value_size, shape.hidden, shape.vocabulary},
                    .value_count = VALUE_COUNT,
                    .groups = {{STATE_PAGED, 0}, {STATE_WINDOW, shape.window}},
                    .group_count = shape.window ? 2 : 1};
    tower_maker maker = {memory, {seed}, shape, made, 0};
    const weight *table =
        random_weight(memory, &maker.random, shape.types[0], shape.vocabulary, shape.width, 2);
    ends[0] = (op){OP_EMBED, .embed = {table, .output = VALUE_STREAM}};
    for (uint32_t i = 0; i < LAYERS; i++)
        layers[i] = (layer){make_layer_ops(&maker), shape.window && i == 1, .may_end_stage = true};
    ends[1] = make_project(&maker, VALUE_STREAM, LOGITS, 1);
    return made;
}

const tower *random_tower(arena *memory, uint64_t seed, tower_shape shape)
{
    return make_tower(memory, seed, shape, shape.head_size, false);
}

const tower *uneven_tower(arena *memory, uint64_t seed, tower_shape shape, uint32_t value_size)
{
    return make_tower(memory, seed, shape, value_size, shape.extras);
}

step *make_step(arena *memory, const test_span *spans, uint32_t count)
{
    step_counts counts = {.spans = count};
    for (const test_span *span = spans; span < spans + count; span++) {
        counts.rows += span->rows;
        counts.pages += (uint32_t)divide_up(span->position + span->rows, PAGE_TOKENS);
    }
    step *work = take(memory, 1, step_bytes(counts));
    work->count = counts;
    uint32_t row = 0;
    uint32_t page = 0;
    for (uint32_t i = 0; i < count; i++) {
        test_span span = spans[i];
        size_t pages = divide_up(span.position + span.rows, PAGE_TOKENS);
        step_spans(work)[i] =
            (step_span){i, span.position, span.rows, span.outputs, .tables = {page, page, page}};
        span_note_earlier(&step_spans(work)[i], span.tokens);
        memcpy(step_tokens(work) + row, span.tokens + span.position,
               span.rows * sizeof(baton_token));
        memcpy(step_pages(work) + page, span.pages, pages * sizeof(page_id));
        row += span.rows;
        page += (uint32_t)pages;
    }
    return work;
}
