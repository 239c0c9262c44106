/* Gemma 4: the picture in one piece that fills a budget of rows. Its tower has Gemma's own blocks,
 * with RoPE over columns and rows, and in the small models bounds on what goes into and comes out
 * of each matrix. The unified models have no tower: a whole cell is one patch. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "model/vision/encoder.h"

#define MARKER "<|image|>"
/* It is the token whose embeddings the language model's layers take for an image's rows. */
#define PLACEHOLDER "<pad>"
#define USUAL_ROWS 280
#define MOST_ROWS 1120 /* The largest budget that it was trained with. */

/* ---- What the two kinds share ---- */

static void read_rules(vision_builder *v)
{
    source *files = v->builder.files;
    image_rules *rules = &v->target->rules;
    rules->kind = CUT_FILL;
    rules->merge =
        source_count(files, NAMES("pooling_kernel_size", "vision.projector.scale_factor"), 3, 1, 4);
    rules->channels_last = !files->is_gguf;
    uint32_t rows = source_count(files, NAMES("max_soft_tokens", NULL), USUAL_ROWS, 1, MOST_ROWS);
    /* Rounding both sides down keeps at least a quarter. */
    rows = MAX(v->most_rows ? MIN(v->most_rows, MOST_ROWS) : rows, 4 * VISION_LEAST_ROWS);
    rules->most_pixels = rows * rules->patch * rules->merge * rules->patch * rules->merge;
    v->epsilon = (float)source_number(
        files, NAMES("rms_norm_eps", "vision.attention.layer_norm_epsilon"), 1e-6, 1e-30, 1);
    builder_ignore(&v->builder, "a.*");
    builder_ignore(&v->builder, "mm.a.*");
}

/* Levels from 0 to 1 become (level - mean) / deviation. */
static void set_levels(image_rules *rules, float mean, float deviation)
{
    for (size_t i = 0; i < BITMAP_CHANNELS; i++) {
        rules->means[i] = mean;
        rules->deviations[i] = deviation;
    }
}

/* The columns' table lies before the rows', or else the two take turns. */
static void read_positions(vision_builder *v, const char *folder_name, bool take_turns)
{
    builder *b = &v->builder;
    names name = NAMES(folder_name, "v.position_embd.weight");
    const tensor *found = builder_peek(b, name);
    uint32_t size = found ? (uint32_t)MIN(found->shape[1] * found->shape[2] / 2, 1 << 20) : 0;
    const weight *both = builder_tensor(b, name, 2 * size, v->width);
    uint32_t longest = layout_most_rows(&v->target->rules) * v->target->rules.merge;
    if (size < longest)
        source_fail(b->files, BATON_ERROR_MODEL, "has %u positions for a side of up to %u patches",
                    size, longest);
    for (uint32_t axis = 0; axis < 2; axis++)
        v->target->axis_positions[axis] =
            builder_rows(b, both, take_turns ? axis : axis * size, size, take_turns ? 2 : 1);
}

static void emit_combine(vision_builder *v, combine_op combine)
{
    builder_emit(&v->builder, (op){.kind = OP_COMBINE, .combine = combine});
}

/* Ends the body with this norm of its stream, and builds the merger. */
static void finish(vision_builder *v, row_norm last_norm)
{
    builder *b = &v->builder;
    value_id result = builder_value(b, v->width);
    emit_combine(v, (combine_op){.norm = last_norm, .output = result});
    encoder_take_tower(v, result, &v->target->body);
    b->folder_prefix = "model.embed_vision.";
    value_id rows = encoder_project(v, builder_value(b, v->width),
                                    (row_norm){.kind = NORM_RMS, .epsilon = v->epsilon},
                                    NAMES("embedding_projection", "mm.input_projection"),
                                    v->language_width, false, ACTIVATION_NONE);
    encoder_take_tower(v, rows, &v->target->merger);
}

static void spell(const image_layout *layout, buffer *out)
{
    buffer_append_string(out, "<|image>");
    encoder_spell_rows(layout, PLACEHOLDER, out);
    buffer_append_string(out, "<image|>");
}

/* ---- The tower ---- */

static row_norm read_norm(vision_builder *v, names name, uint32_t size)
{
    return (row_norm){
        .kind = NORM_RMS, .epsilon = v->epsilon, .gain = builder_vector(&v->builder, name, size)};
}

static float read_number(builder *b, const char *name)
{
    const weight *stored = builder_tensor(b, NAMES(name, name), 1, 1);
    float value = 0;
    if (stored)
        weight_decode(stored, 0, &value);
    if (stored && isnan(value))
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s holds no number", stored->name);
    return value;
}

/* `side` is "input" or "output". */
static value_bounds read_bounds(builder *b, names matrix, const char *side)
{
    char least[64];
    char most[64];
    snprintf(least, sizeof least, "%s.%s_min", source_name(b->files, matrix), side);
    snprintf(most, sizeof most, "%s.%s_max", source_name(b->files, matrix), side);
    if (!source_flag(b->files, NAMES("use_clipped_linears", NULL),
                     builder_has_tensor(b, NAMES(NULL, least))))
        return (value_bounds){0};
    return (value_bounds){true, read_number(b, least), read_number(b, most)};
}

static void emit_linear(vision_builder *v, names name, value_id input, row_norm norm,
                        value_id output)
{
    builder *b = &v->builder;
    const uint32_t *widths = b->model->tower.value_widths;
    char linear[64];
    snprintf(linear, sizeof linear, "%s.linear", name.folder);
    project_op project = {.input = input, .norm = norm, .part_count = 1};
    project.parts[0].matrix =
        builder_matrix(b, NAMES(linear, name.gguf), widths[output], widths[input]);
    project.parts[0].output = output;
    combine_op before = {.input = input, .norm = norm, .bounds = read_bounds(b, name, "input")};
    combine_op after = {
        .input = output, .output = output, .bounds = read_bounds(b, name, "output")};
    if (before.bounds.apply) {
        project.input = before.output = builder_scratch(b, "bounded", widths[input]);
        project.norm = (row_norm){0};
        emit_combine(v, before);
    }
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});
    if (after.bounds.apply)
        emit_combine(v, after);
}

/* stream = (stream + norm(matrix * input)) * scale, where a scale of 0 means none. */
static void emit_residual(vision_builder *v, names matrix, value_id input, names norm, float scale)
{
    value_id branch = builder_scratch(&v->builder, "branch", v->width);
    emit_linear(v, matrix, input, (row_norm){0}, branch);
    emit_combine(v, (combine_op){.input = branch,
                                 .norm = read_norm(v, norm, v->width),
                                 .join = JOIN_ADD,
                                 .operand = VALUE_STREAM,
                                 .scale = scale,
                                 .output = VALUE_STREAM});
}

static attend_whole_op read_attention(vision_builder *v)
{
    builder *b = &v->builder;
    source *files = b->files;
    uint32_t heads =
        source_count(files, NAMES("num_attention_heads", "vision.attention.head_count"), 12, 1,
                     BUILDER_MAX_HEADS);
    uint32_t kv_heads = source_count(
        files, NAMES("num_key_value_heads", "vision.attention.head_count_kv"), heads, 1, heads);
    uint32_t size = source_count(files, NAMES("head_dim", "vision.attention.key_length"),
                                 v->width / heads, 4, MAX_HEAD_SIZE);
    if (heads % kv_heads != 0)
        source_fail(files, BATON_ERROR_MODEL, "%u KV heads do not divide %u vision heads", kv_heads,
                    heads);
    double base = source_number(files, NAMES("rope_theta", NULL), 100, 2, 1e15);
    attend_whole_op attend = {.heads = heads,
                              .kv_heads = kv_heads,
                              .key_size = size,
                              .value_size = size,
                              .scale = 1,
                              .rope = encoder_rope(v, size, ROPE_QUARTERS, base, AXIS_COLUMN),
                              .value_norm = {.kind = NORM_RMS, .epsilon = v->epsilon}};
    attend.query = builder_value(b, heads * size);
    attend.key = builder_value(b, kv_heads * size);
    attend.value = builder_value(b, kv_heads * size);
    attend.output = builder_value(b, heads * size);
    return attend;
}

static void emit_attention(vision_builder *v, attend_whole_op attend)
{
    row_norm norm = read_norm(v, NAMES("input_layernorm", "ln1"), v->width);
    emit_linear(v, NAMES("self_attn.q_proj", "attn_q"), VALUE_STREAM, norm, attend.query);
    emit_linear(v, NAMES("self_attn.k_proj", "attn_k"), VALUE_STREAM, norm, attend.key);
    emit_linear(v, NAMES("self_attn.v_proj", "attn_v"), VALUE_STREAM, norm, attend.value);
    attend.query_norm = read_norm(v, NAMES("self_attn.q_norm", "attn_q_norm"), attend.key_size);
    attend.key_norm = read_norm(v, NAMES("self_attn.k_norm", "attn_k_norm"), attend.key_size);
    builder_emit(&v->builder, (op){.kind = OP_ATTEND_WHOLE, .attend_whole = attend});
    emit_residual(v, NAMES("self_attn.o_proj", "attn_out"), attend.output,
                  NAMES("post_attention_layernorm", "attn_post_norm"), 0);
}

/* Files from early checkpoints have a scale for each layer. */
static void emit_feed_forward(vision_builder *v)
{
    static const char scale_name[] = "out_scale.weight";
    builder *b = &v->builder;
    uint32_t width =
        source_count(b->files, NAMES("intermediate_size", "vision.feed_forward_length"), 3072, 1,
                     4 * VISION_MAX_WIDTH);
    value_id gates = builder_scratch(b, "gates", width);
    value_id hidden = builder_scratch(b, "hidden", width);
    row_norm norm = read_norm(v, NAMES("pre_feedforward_layernorm", "ln2"), v->width);
    emit_linear(v, NAMES("mlp.gate_proj", "ffn_gate"), VALUE_STREAM, norm, gates);
    emit_linear(v, NAMES("mlp.up_proj", "ffn_up"), VALUE_STREAM, norm, hidden);
    activation function =
        builder_activation(b, NAMES("hidden_activation", NULL), "gelu_pytorch_tanh");
    emit_combine(v, (combine_op){.input = gates,
                                 .activation = function,
                                 .join = JOIN_MULTIPLY,
                                 .operand = hidden,
                                 .output = hidden});
    emit_residual(v, NAMES("mlp.down_proj", "ffn_down"), hidden,
                  NAMES("post_feedforward_layernorm", "ffn_post_norm"),
                  builder_has_tensor(b, NAMES(NULL, scale_name)) ? read_number(b, scale_name) : 0);
}

static void build_patches(vision_builder *v)
{
    builder *b = &v->builder;
    uint32_t columns = BITMAP_CHANNELS * v->target->rules.patch * v->target->rules.patch;
    const float *values = encoder_read_floats(v, NAMES("patch_embedder.input_proj", "v.patch_embd"),
                                              ".weight", (size_t)v->width * columns);
    builder_value(b, columns);
    projection part = {.matrix = encoder_matrix_of(v, values, v->width, columns),
                       .output = builder_value(b, v->width)};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = {.part_count = 1, .parts = {part}}});
    encoder_take_tower(v, part.output, &v->target->patches);
    read_positions(v, "patch_embedder.position_embedding_table", false);
}

static void read_pooling(vision_builder *v)
{
    builder *b = &v->builder;
    cell_pooling *pooling = &v->target->pooling;
    names biases = NAMES("std_bias", "v.std_bias");
    pooling->scale = sqrtf((float)v->width);
    if (!source_flag(b->files, NAMES("standardize", NULL), builder_has_tensor(b, biases)))
        return;
    pooling->biases = encoder_read_floats(v, biases, "", v->width);
    pooling->gains = encoder_read_floats(v, NAMES("std_scale", "v.std_scale"), "", v->width);
}

static void build_tower(vision_builder *v)
{
    builder *b = &v->builder;
    source *files = b->files;
    read_rules(v);
    set_levels(&v->target->rules, 0.5F, 0.5F);
    builder_ignore(b, "v.clamp_data"); /* Ollama's copy of all the bounds. */
    b->folder_prefix = "model.vision_tower.";
    b->layer_prefix = NAMES("encoder.layers", "v.blk");
    v->width = source_count(files, NAMES("hidden_size", "vision.embedding_length"), 768, 1,
                            VISION_MAX_WIDTH);
    uint32_t layers = source_count(files, NAMES("num_hidden_layers", "vision.block_count"),
                                   files->is_gguf ? 0 : 16, 1, BUILDER_MAX_LAYERS);
    build_patches(v);
    read_pooling(v);
    builder_value(b, v->width);
    attend_whole_op attend = read_attention(v);
    for (uint32_t i = 0; i < layers && !files->failed; i++) {
        builder_begin_layer(b);
        emit_attention(v, attend);
        emit_feed_forward(v);
        builder_end_layer(b, (state_group){.kind = STATE_PAGED});
    }
    finish(v, (row_norm){0});
}

/* ---- Without one ---- */

static row_norm read_layer_norm(vision_builder *v, names name, uint32_t size)
{
    row_norm norm = encoder_layer_norm(v, name, size);
    norm.epsilon = 1e-5F;
    return norm;
}

static void build_unified(vision_builder *v)
{
    builder *b = &v->builder;
    image_rules *rules = &v->target->rules;
    read_rules(v);
    set_levels(rules, 0, 1);
    rules->patch *= rules->merge;
    rules->merge = 1;
    b->folder_prefix = "model.vision_embedder.";
    v->width = source_count(b->files, NAMES("mm_embed_dim", "vision.embedding_length"), 3840, 1,
                            VISION_MAX_WIDTH);
    uint32_t columns = BITMAP_CHANNELS * rules->patch * rules->patch;
    value_id pixels = builder_value(b, columns);
    value_id rows = encoder_project(
        v, pixels, read_layer_norm(v, NAMES("patch_ln1", "v.patch_norm.1"), columns),
        NAMES("patch_dense", "v.patch_embd"), v->width, true, ACTIVATION_NONE);
    combine_op second = {.input = rows,
                         .norm = read_layer_norm(v, NAMES("patch_ln2", "v.patch_norm.2"), v->width),
                         .output = builder_value(b, v->width)};
    emit_combine(v, second);
    encoder_take_tower(v, second.output, &v->target->patches);
    read_positions(v, "pos_embedding", !b->files->is_gguf);
    builder_value(b, v->width);
    finish(v, read_layer_norm(v, NAMES("pos_norm", "v.patch_norm.3"), v->width));
}

#define SHARED_MEMBERS                                                               \
    .architectures = "gemma4", .telltale = MARKER, .text = MARKER, .marker = MARKER, \
    .placeholder = PLACEHOLDER, .resample = 3, .spell = spell

const vision_kind gemma4_vision = {
    .model_types = {"gemma4"}, .projector_type = "gemma4v", .build = build_tower, SHARED_MEMBERS};

const vision_kind gemma4_unified_vision = {.model_types = {"gemma4_unified"},
                                           .projector_type = "gemma4uv",
                                           .build = build_unified,
                                           SHARED_MEMBERS};
