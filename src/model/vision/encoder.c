#include "model/vision/encoder.h"

#include <math.h>
#include <stdio.h>

#include "base/elementary.h"
#include "base/numeric.h"

#define ROPE_BASE 10000

const encoder_style siglip_style = {
    .layers = "encoder.layers",
    .layer_count = "num_hidden_layers",
    .head_count = "num_attention_heads",
    .usual_heads = 16,
    .patches = "embeddings.patch_embedding",
    .frames = 1,
    .positions = "embeddings.position_embedding",
    .norms = {"layer_norm1", "layer_norm2"},
    .mixed = "self_attn.out_proj",
    .up = "mlp.fc1",
    .down = "mlp.fc2",
    .last_norm = "post_layernorm",
};

static void *allocate(builder *b, size_t count, size_t item_size)
{
    return source_need(b->files, arena_alloc(&b->files->memory, count, item_size));
}

float *encoder_read_floats(vision_builder *v, names stem, const char *suffix, size_t count)
{
    builder *b = &v->builder;
    char name[128];
    snprintf(name, sizeof name, "%s%s%s", b->files->is_gguf ? "" : b->folder_prefix,
             source_name(b->files, stem), suffix);
    const tensor *found = tensor_set_find(b->files->tensors, name);
    if (!found || !type_traits_of(found->type) ||
        found->shape[0] * found->shape[1] * found->shape[2] * found->shape[3] != count) {
        source_fail(b->files, BATON_ERROR_MODEL, "the model has no tensor %s of %zu numbers", name,
                    count);
        return NULL;
    }
    builder_ignore(b, name);
    float *values = allocate(b, count, sizeof *values);
    if (values)
        type_decode(found->type, found->data, values, count);
    return values;
}

const weight *encoder_matrix_of(vision_builder *v, const float *values, uint32_t rows,
                                uint32_t columns)
{
    weight *matrix = allocate(&v->builder, 1, sizeof *matrix);
    if (matrix)
        *matrix = (weight){.name = "decoded",
                           .data = values,
                           .type = TYPE_F32,
                           .run_type = TYPE_F32,
                           .rows = rows,
                           .columns = columns};
    return matrix;
}

void encoder_spell_rows(const image_layout *layout, const char *placeholder, buffer *out)
{
    for (uint32_t i = 0; i < layout_piece_rows(layout); i++)
        buffer_append_string(out, placeholder);
}

value_id encoder_project(vision_builder *v, value_id input, row_norm norm, names name,
                         uint32_t width, bool biased, activation_kind kind)
{
    builder *b = &v->builder;
    projection part = {.matrix =
                           builder_matrix(b, name, width, b->model->tower.value_widths[input]),
                       .bias = builder_bias(b, name, width, biased),
                       .output = builder_value(b, width),
                       .activation = {.kind = kind}};
    builder_emit(b,
                 (op){.kind = OP_PROJECT,
                      .project = {.input = input, .norm = norm, .part_count = 1, .parts = {part}}});
    return part.output;
}

void encoder_take_tower(vision_builder *v, value_id result, tower *place)
{
    builder *b = &v->builder;
    *place = b->model->tower;
    place->head = builder_take_ops(b);
    place->result = result;
    place->feed = FEED_WHOLE;
    b->model->tower = (tower){.layers = b->layers};
    memset(b->scratch_roles, 0, sizeof b->scratch_roles);
}

/* ---- Patches ---- */

/* MLX saves a convolution with its channels last. `places` counts frames too. */
static float *with_channels_first(vision_builder *v, names stem, float *values, size_t places)
{
    builder *b = &v->builder;
    char name[128];
    snprintf(name, sizeof name, "%s.weight", stem.folder);
    const tensor *found = values ? builder_peek(b, NAMES(name, NULL)) : NULL;
    if (!found || found->dimension_count < 4 || found->shape[0] != BITMAP_CHANNELS ||
        v->target->rules.patch == BITMAP_CHANNELS)
        return values;
    size_t row = BITMAP_CHANNELS * places;
    float *moved = allocate(b, v->width * row, sizeof *moved);
    for (size_t i = 0; moved && i < v->width * row; i++)
        moved[i] = values[i - i % row + i % places * BITMAP_CHANNELS + i % row / places];
    return moved;
}

/* A still picture is every frame, so the frames' weights add up. An mmproj file has a tensor for
 * each of two, and the other forms have the frames within each channel. */
static const float *read_patch_weights(vision_builder *v, names name, size_t frames, size_t area)
{
    builder *b = &v->builder;
    size_t count = (size_t)v->width * BITMAP_CHANNELS * area;
    bool apart = builder_has_tensor(b, NAMES(NULL, "v.patch_embd.weight.1"));
    float *sums = encoder_read_floats(v, name, ".weight", apart ? count : count * frames);
    if (!b->files->is_gguf)
        sums = with_channels_first(v, name, sums, frames * area);
    const float *second =
        apart && frames > 1 ? encoder_read_floats(v, name, ".weight.1", count) : NULL;
    for (size_t i = 0; !b->files->failed && frames > 1 && i < count; i++) {
        size_t at = i / area * frames * area + i % area;
        sums[i] = apart ? sums[i] + second[i] : sums[at] + sums[at + area];
    }
    return sums;
}

static void build_patches(vision_builder *v, const encoder_style *style)
{
    builder *b = &v->builder;
    names name = NAMES(style->patches, "v.patch_embd");
    uint32_t area = v->target->rules.patch * v->target->rules.patch;
    const weight *matrix = encoder_matrix_of(v, read_patch_weights(v, name, style->frames, area),
                                             v->width, BITMAP_CHANNELS * area);
    builder_value(b, BITMAP_CHANNELS * area);
    projection part = {matrix, builder_bias(b, name, v->width, true),
                       .output = builder_value(b, v->width)};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = {.part_count = 1, .parts = {part}}});
    encoder_take_tower(v, part.output, &v->target->patches);
    size_t side = v->target->position_side;
    v->target->positions = encoder_read_floats(v, NAMES(style->positions, "v.position_embd"),
                                               ".weight", side * side * v->width);
}

/* ---- The body ---- */

const rope *encoder_rope(vision_builder *v, uint32_t head_size, rope_pairing pairing, double base,
                         uint8_t first_axis)
{
    builder *b = &v->builder;
    uint32_t pairs = head_size / 2, half = pairs / 2;
    rope *made = allocate(b, 1, sizeof *made);
    float *frequencies = allocate(b, pairs + 1, sizeof *frequencies);
    uint8_t *axes = allocate(b, pairs + 1, 1);
    if (head_size % 4 != 0)
        source_fail(b->files, BATON_ERROR_MODEL, "vision heads of %u cannot be turned", head_size);
    if (b->files->failed)
        return NULL;
    for (uint32_t pair = 0; pair < pairs; pair++) {
        frequencies[pair] = (float)pow_f64(base, -(double)(pair % half) / half);
        axes[pair] = pair < half ? first_axis : AXIS_ROW + AXIS_COLUMN - first_axis;
    }
    *made = (rope){pairing, pairs, frequencies, .magnitude = 1, .axes = axes};
    return made;
}

row_norm encoder_layer_norm(vision_builder *v, names name, uint32_t size)
{
    return (row_norm){.kind = NORM_LAYER,
                      .epsilon = v->epsilon,
                      .gain = builder_vector(&v->builder, name, size),
                      .bias = builder_bias(&v->builder, name, size, true)};
}

static row_norm read_norm(vision_builder *v, names name)
{
    return encoder_layer_norm(v, name, v->width);
}

static projection read_projection(builder *b, names name, value_id input, value_id output)
{
    const uint32_t *widths = b->model->tower.value_widths;
    return (projection){builder_matrix(b, name, widths[output], widths[input]),
                        builder_bias(b, name, widths[output], true), output,
                        .accumulate = output == VALUE_STREAM};
}

static void emit_single(builder *b, value_id input, row_norm norm, projection part)
{
    builder_emit(b, (op){.kind = OP_PROJECT, .project = {input, norm, 1, {part}}});
}

static void emit_attention(vision_builder *v, const encoder_style *style, attend_whole_op attend)
{
    static const names apart[] = {{"self_attn.q_proj", "attn_q"},
                                  {"self_attn.k_proj", "attn_k"},
                                  {"self_attn.v_proj", "attn_v"}};
    builder *b = &v->builder;
    project_op project = {
        .norm = read_norm(v, NAMES(style->norms[0], "ln1")),
        .part_count = 3,
        .parts = {{.output = attend.query}, {.output = attend.key}, {.output = attend.value}}};
    names fused = NAMES(style->fused, "attn_qkv");
    bool is_fused = style->fused && (!b->files->is_gguf || builder_has(b, fused));
    if (is_fused)
        builder_share_out(b, builder_matrix(b, fused, 3 * v->width, v->width),
                          builder_bias(b, fused, 3 * v->width, true), &project);
    for (size_t i = 0; !is_fused && i < COUNT_OF(apart); i++)
        project.parts[i] = read_projection(b, apart[i], VALUE_STREAM, project.parts[i].output);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});
    builder_emit(b, (op){.kind = OP_ATTEND_WHOLE, .attend_whole = attend});
    emit_single(b, attend.output, (row_norm){0},
                read_projection(b, NAMES(style->mixed, "attn_out"), attend.output, VALUE_STREAM));
}

static void emit_dense(vision_builder *v, const encoder_style *style, value_id hidden)
{
    builder *b = &v->builder;
    /* Older mmproj files have the two names the other way round. */
    const tensor *first = tensor_set_find(b->files->tensors, "v.blk.0.ffn_up.weight");
    bool swapped = first && first->shape[0] != v->width;
    names up = NAMES(style->up, swapped ? "ffn_down" : "ffn_up");
    names down = NAMES(style->down, swapped ? "ffn_up" : "ffn_down");
    projection widen = read_projection(b, up, VALUE_STREAM, hidden);
    widen.activation = builder_activation(b, NAMES("hidden_act", NULL), "gelu_pytorch_tanh");
    emit_single(b, VALUE_STREAM, read_norm(v, NAMES(style->norms[1], "ln2")), widen);
    emit_single(b, hidden, (row_norm){0}, read_projection(b, down, hidden, VALUE_STREAM));
}

static void build_body(vision_builder *v, const encoder_style *style)
{
    builder *b = &v->builder;
    source *files = b->files;
    uint32_t layers = source_count(files, NAMES(style->layer_count, "vision.block_count"),
                                   files->is_gguf ? 0 : 12, 1, BUILDER_MAX_LAYERS);
    uint32_t heads = source_count(files, NAMES(style->head_count, "vision.attention.head_count"),
                                  style->usual_heads, 1, BUILDER_MAX_HEADS);
    uint32_t hidden_width =
        source_count(files, NAMES("intermediate_size", "vision.feed_forward_length"), 3072, 1,
                     4 * VISION_MAX_WIDTH);
    if (v->width % heads != 0 || v->width / heads > MAX_HEAD_SIZE)
        source_fail(files, BATON_ERROR_MODEL, "%u vision heads do not suit a width of %u", heads,
                    v->width);
    if (files->failed)
        return;
    builder_value(b, v->width);
    attend_whole_op attend = {.heads = heads,
                              .kv_heads = heads,
                              .key_size = v->width / heads,
                              .value_size = v->width / heads};
    attend.query = builder_value(b, v->width);
    attend.key = builder_value(b, v->width);
    attend.value = builder_value(b, v->width);
    attend.output = builder_value(b, v->width);
    attend.scale = 1 / sqrtf((float)attend.key_size);
    attend.rope =
        style->turns ? encoder_rope(v, attend.key_size, ROPE_HALVES, ROPE_BASE, AXIS_ROW) : NULL;
    value_id hidden = builder_value(b, hidden_width);
    for (uint32_t i = 0; i < layers && !files->failed; i++) {
        builder_begin_layer(b);
        emit_attention(v, style, attend);
        emit_dense(v, style, hidden);
        builder_end_layer(b, (state_group){.kind = STATE_PAGED});
    }
    combine_op last = {.norm = read_norm(v, NAMES(style->last_norm, "v.post_ln")),
                       .output = builder_value(b, v->width)};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = last});
    encoder_take_tower(v, last.output, &v->target->body);
}

void encoder_build(vision_builder *v, const encoder_style *style)
{
    builder *b = &v->builder;
    b->folder_prefix = style->prefix;
    b->layer_prefix = NAMES(style->layers, "v.blk");
    v->width = source_count(b->files, NAMES("hidden_size", "vision.embedding_length"), 1152, 1,
                            VISION_MAX_WIDTH);
    v->epsilon = (float)source_number(
        b->files, NAMES("layer_norm_eps", "vision.attention.layer_norm_epsilon"), 1e-6, 1e-30, 1);
    build_patches(v, style);
    build_body(v, style);
}
