#include "model/families/hybrid/inkling_layer.h"

#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "model/builder/mixture.h"

#define MAX_NAME_BYTES 64
#define MOST_LIMIT 1e9

/* A layer's states, after its keys and values. */
enum {
    FILTER_KEYS = 1,
    FILTER_VALUES,
    FILTER_ATTENDED,
    FILTER_EXPERTS
};

float inkling_read_limit(source *files, names key)
{
    return (float)source_number(files, key, 0, 1 / MOST_LIMIT, MOST_LIMIT);
}

/* The published config lists the sliding layers by number. */
static bool layer_slides(const decoder *d, uint32_t index)
{
    source *files = d->builder->files;
    if (files->is_gguf)
        return decoder_layer_slides(d, index);
    json_object *types = source_setting(files, NAMES("layer_types", NULL));
    if (!types)
        return source_lists(files, NAMES("local_layer_ids", NULL), index, (index + 1) % 6 != 0);
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    if (type && strcmp(type, "hybrid_sliding") == 0)
        return true;
    if (!type || strcmp(type, "hybrid") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "layer_types gives layer %u neither hybrid nor hybrid_sliding", index);
    return false;
}

static attend_op read_attention_shape(const decoder *d, uint32_t index, bool slides)
{
    static const names keys[][3] = {{{"num_attention_heads", "attention.head_count"},
                                     {"num_key_value_heads", "attention.head_count_kv"},
                                     {"head_dim", "attention.key_length"}},
                                    {{"swa_num_attention_heads", "attention.head_count"},
                                     {"swa_num_key_value_heads", "attention.head_count_kv"},
                                     {"swa_head_dim", "attention.key_length_swa"}}};
    source *files = d->builder->files;
    uint32_t heads = source_layer_count(files, keys[slides][0], index, 0, 1, BUILDER_MAX_HEADS);
    uint32_t kv_heads = source_layer_count(files, keys[slides][1], index, 0, 1, BUILDER_MAX_HEADS);
    uint32_t size = source_count(files, keys[slides][2], 0, 2, MAX_HEAD_SIZE);
    return decoder_shape_attention(d, heads, kv_heads, size);
}

/* ---- A layer's attention and experts ---- */

/* It joins the op before it, if that has the same input and room. */
void inkling_emit_part(builder *b, value_id input, row_norm norm, projection part)
{
    op *last = b->op_count ? &b->ops[b->op_count - 1] : NULL;
    if (last && last->kind == OP_PROJECT && last->project.input == input &&
        last->project.norm.gain == norm.gain && last->project.part_count < PROJECT_MAX_PARTS) {
        last->project.parts[last->project.part_count++] = part;
        return;
    }
    project_op project = {.input = input, .norm = norm, .part_count = 1, .parts = {part}};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});
}

static projection read_part(const inkling *m, names name, value_id output)
{
    return decoder_projection(&m->blocks, name, VALUE_STREAM, output, false);
}

static op filter_of(const inkling *m, uint32_t state, value_id value, const weight *filters)
{
    convolve_op convolve = {.input = value,
                            .output = value,
                            .taps = m->taps,
                            .filters = filters,
                            .adds_input = true,
                            .scale = (float)(1 / sqrt(m->taps + 1))};
    return (op){.kind = OP_CONVOLVE, .state = state, .convolve = convolve};
}

static op_list end_with_filter(const inkling *m, uint32_t state, names name)
{
    builder *b = m->blocks.builder;
    const weight *filters = builder_filters(b, name, m->blocks.width, m->taps);
    builder_emit(b, filter_of(m, state, VALUE_STREAM, filters));
    return builder_take_ops(b);
}

/* Emits the keys' or values' product, and returns their filter. In a full layer, each row adds to
 * its taps. */
static op emit_filtered(const inkling *m, const layer_parts *parts, const attend_op *attend,
                        uint32_t input, row_norm norm)
{
    static const struct {
        names matrix;
        names filters;
        const char *full_filters;
        names row_filters;
    } all_names[] = {
        [INPUT_KEY] = {{"attn.wk_dv", "attn_k"},
                       {"attn.k_sconv.weight", "attn_k_conv.weight"},
                       "attn.k_sconv.static_w",
                       {"attn.k_sconv.weight_proj", "attn_k_conv_proj.weight"}},
        [INPUT_VALUE] = {{"attn.wv_dv", "attn_v"},
                         {"attn.v_sconv.weight", "attn_v_conv.weight"},
                         "attn.v_sconv.static_w",
                         {"attn.v_sconv.weight_proj", "attn_v_conv_proj.weight"}},
    };
    builder *b = m->blocks.builder;
    bool is_key = input == INPUT_KEY;
    value_id from = m->inputs[input < parts->inputs ? input : INPUT_QUERY];
    value_id value = is_key ? attend->key : attend->value;
    inkling_emit_part(b, from, norm, read_part(m, all_names[input].matrix, value));

    uint32_t width = attend->kv_heads * attend->key_size;
    bool by_tap = !parts->slides && !b->files->is_gguf;
    const weight *filters =
        by_tap ? builder_tensor(b, NAMES(all_names[input].full_filters, NULL), m->taps, width)
               : builder_filters(b, all_names[input].filters, width, m->taps);
    op filter = filter_of(m, is_key ? FILTER_KEYS : FILTER_VALUES, value, filters);
    if (parts->slides)
        return filter;
    uint32_t rows = attend->kv_heads * m->taps;
    projection taps = {.matrix =
                           builder_tensor(b, all_names[input].row_filters, rows, m->blocks.width),
                       .output = builder_scratch(b, is_key ? "key taps" : "value taps", rows)};
    inkling_emit_part(b, from, norm, taps);
    filter.convolve.newest_first = by_tap;
    filter.convolve.heads = attend->kv_heads;
    filter.convolve.row_filters = taps.output;
    filter.convolve.scale = (float)(1 / sqrt(2 * m->taps + 1));
    return filter;
}

static query_bias read_bias(const inkling *m, uint32_t heads, bool slides)
{
    builder *b = m->blocks.builder;
    names table = NAMES("attn.rel_logits_proj.proj", "attn_rel_bias.weight");
    uint32_t rank =
        source_count(b->files, NAMES("d_rel", "attention.relative_length"), 0, 1, MAX_HEAD_SIZE);
    uint32_t extent = source_count(b->files, NAMES("rel_extent", "attention.relative_extent"), 0, 1,
                                   BUILDER_MAX_WIDTH);
    extent = slides ? m->blocks.style.window : extent;
    return (query_bias){b->files->is_gguf ? builder_filters(b, table, extent, rank)
                                          : builder_tensor(b, table, rank, extent),
                        builder_scratch(b, "bias shares", heads * rank)};
}

static void emit_clips(builder *b, const attend_op *attend, bool slides)
{
    source *files = b->files;
    clip_op clip = {
        .value = attend->key,
        .heads = attend->kv_heads,
        .limit = inkling_read_limit(files, NAMES("qk_l2_clip_threshold", "attention.qk_clip"))};
    builder_emit(b, (op){.kind = OP_CLIP, .clip = clip});

    double growth =
        source_number(files, NAMES("log_scaling_alpha", "attention.log_scale_alpha"), -1, 0, 100);
    clip.growth = slides ? 0 : (float)growth;
    clip.growth_start = source_count(
        files, NAMES("log_scaling_n_floor", "attention.log_scale_floor"), 0, 1, UINT32_MAX);
    clip.value = attend->query;
    clip.heads = attend->heads;
    clip.scales = builder_tensor(b, NAMES("attn.q_l2_clip.scale", "attn_q_clip.weight"), clip.heads,
                                 attend->key_size);
    builder_emit(b, (op){.kind = OP_CLIP, .clip = clip});

    clip.value = attend->query_bias.shares;
    clip.limit =
        inkling_read_limit(files, NAMES("rel_l2_clip_threshold", "attention.relative_clip"));
    clip.scales = builder_tensor(b, NAMES("attn.rel_l2_clip.scale", "attn_rel_clip.weight"),
                                 clip.heads, b->model->tower.value_widths[clip.value] / clip.heads);
    builder_emit(b, (op){.kind = OP_CLIP, .clip = clip});
}

static op_list read_attention(const inkling *m, const layer_parts *parts, uint32_t index)
{
    static const names full_norms[] = {{"q_input_norm", "attn_q_inp_norm"},
                                       {"k_input_norm", "attn_k_inp_norm"},
                                       {"v_input_norm", "attn_v_inp_norm"}};
    const decoder *d = &m->blocks;
    builder *b = d->builder;
    row_norm norms[COUNT_OF(full_norms)];
    for (size_t i = 0; i < COUNT_OF(norms); i++)
        norms[i] = decoder_norm(d, parts->slides ? NAMES("attn_norm", "attn_norm") : full_norms[i],
                                d->width);
    attend_op attend = read_attention_shape(d, index, parts->slides);
    attend.value_norm = (row_norm){.kind = NORM_RMS, .epsilon = d->epsilon};
    attend.query_bias = read_bias(m, attend.heads, parts->slides);
    attend.has_row_sinks = true;
    attend.row_sinks = builder_scratch(b, "sinks", attend.heads);
    value_id gates = builder_scratch(b, "output gates", attend.heads * attend.value_size);

    const projection of_query[] = {
        read_part(m, NAMES("attn.wq_du", "attn_q"), attend.query),
        read_part(m, NAMES("attn.gate_attn", "attn_gate"), gates),
        read_part(m, NAMES("attn.wr_du", "attn_rel"), attend.query_bias.shares),
        read_part(m, NAMES("attn.attn_sink_proj", "attn_sink_proj"), attend.row_sinks)};
    for (size_t i = 0; i < COUNT_OF(of_query); i++)
        inkling_emit_part(b, m->inputs[INPUT_QUERY], norms[INPUT_QUERY], of_query[i]);
    op key_filter = emit_filtered(m, parts, &attend, INPUT_KEY, norms[INPUT_KEY]);
    op value_filter = emit_filtered(m, parts, &attend, INPUT_VALUE, norms[INPUT_VALUE]);
    builder_emit(b, key_filter);
    builder_emit(b, value_filter);
    emit_clips(b, &attend, parts->slides);
    builder_emit(b, (op){.kind = OP_ATTEND, .attend = attend});

    combine_op gate = {.input = gates,
                       .activation = {.kind = ACTIVATION_SIGMOID},
                       .join = JOIN_MULTIPLY,
                       .operand = attend.output,
                       .output = attend.output};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = gate});
    projection out = decoder_projection(d, NAMES("attn.wo_ud", "attn_output"), attend.output,
                                        VALUE_STREAM, false);
    out.accumulate = false;
    inkling_emit_part(b, attend.output, (row_norm){0}, out);
    return end_with_filter(m, FILTER_ATTENDED, NAMES("attn_sconv.weight", "attn_post_conv.weight"));
}

/* A folder's gate and up rows take turns. */
static void read_folder_stacks(const decoder *d, uint32_t hidden, experts_op *experts)
{
    builder *b = d->builder;
    uint32_t count = experts->count;
    const weight *both = builder_stack(b, NAMES("mlp.experts.w13_weight", NULL), STACK_PLAIN, count,
                                       2 * hidden, d->width);
    experts->gate.matrices = builder_stack_rows(b, both, count, 0, hidden, 2);
    experts->up.matrices = builder_stack_rows(b, both, count, 1, hidden, 2);
    experts->down.matrices = builder_stack(b, NAMES("mlp.experts.w2_weight", NULL), STACK_PLAIN,
                                           count, d->width, hidden);
}

static op_list read_experts(const inkling *m)
{
    const decoder *d = &m->blocks;
    source *files = d->builder->files;
    mixture_style style = sigmoid_mixture;
    style.choice_bias.folder = "mlp.gate.bias";
    row_norm norm = decoder_norm(d, NAMES("mlp_norm", "ffn_norm"), d->width);
    mixture_ops ops = mixture_emit_router(d, &style, norm, NAMES(NULL, NULL));
    if (files->is_gguf)
        mixture_read_experts(d, &style, &ops.experts);
    else
        read_folder_stacks(d, mixture_hidden_width(d, &style), &ops.experts);
    ops.experts.up_cap =
        inkling_read_limit(files, NAMES("mlp_up_softcap", "activation.situ_linear_beta"));
    ops.experts.accumulate = false;
    mixture_emit_ops(d, ops);
    return end_with_filter(m, FILTER_EXPERTS, NAMES("mlp_sconv.weight", "ffn_post_conv.weight"));
}

/* ---- A layer's inputs ---- */

/* A folder keeps these outside its layers. */
const weight *inkling_read_queries(const inkling *m, names name, uint32_t rows)
{
    builder *b = m->blocks.builder;
    bool in_layer = b->in_layer;
    b->in_layer &= b->files->is_gguf;
    const weight *queries = builder_tensor(b, name, rows, m->blocks.width);
    b->in_layer = in_layer;
    return queries;
}

static void read_block_queries(const inkling *m, layer_parts *parts, uint32_t index)
{
    builder *b = m->blocks.builder;
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "attn_res.mlp_queries.%u", index);
    parts->queries[INPUT_EXPERTS] = inkling_read_queries(m, NAMES(name, "ffn_res_query.weight"), 1);
    if (index == 0)
        return;
    snprintf(name, sizeof name, "attn_res.attn_queries.%u", index - 1);
    const weight *all = inkling_read_queries(m, NAMES(name, "attn_res_query.weight"),
                                             parts->slides ? 1 : INPUT_EXPERTS);
    for (uint32_t i = 0; i < parts->inputs; i++)
        parts->queries[i] = parts->slides ? all : builder_rows(b, all, i, 1, 1);
}

/* A folder has two tensors for the whole loop, with two rows a layer. */
static const weight *read_message_query(const inkling *m, uint32_t index, uint32_t input)
{
    builder *b = m->blocks.builder;
    bool is_kv = input == INPUT_KEY || input == INPUT_VALUE;
    names name =
        NAMES(is_kv ? "middle_cycle_cross_pass_kv_queries" : "middle_cycle_cross_pass_queries",
              "loop_msg_query.weight");
    if (b->files->is_gguf)
        return builder_rows(b, inkling_read_queries(m, name, INPUT_COUNT), input, 1, 1);
    const weight *all = inkling_read_queries(m, name, 2 * (m->loop_end - m->loop_start));
    return builder_rows(b, all, 2 * (index - m->loop_start) + (input >= INPUT_VALUE), 1, 1);
}

static const weight *read_gate_matrix(builder *b, uint32_t input, const char *part, uint32_t rows,
                                      uint32_t columns)
{
    static const names stems[] = {{"attn", "q"}, {"k", "k"}, {"v", "v"}, {"mlp", "ffn"}};
    char folder[MAX_NAME_BYTES];
    char gguf[MAX_NAME_BYTES];
    snprintf(folder, sizeof folder, "controllers.%s.%s_weight", stems[input].folder, part);
    snprintf(gguf, sizeof gguf, "loop_%s_ctrl_%s.weight", stems[input].gguf, part);
    return builder_tensor(b, NAMES(folder, gguf), rows, columns);
}

static void emit_join(builder *b, value_id value, join_kind join, value_id operand, float scale)
{
    combine_op in_place = {
        .input = value, .join = join, .operand = operand, .scale = scale, .output = value};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = in_place});
}

/* x += tanh(gain h) . message - tanh(forget h) . x, where h = down [norm(x), norm(message)] */
static op_list read_gate(const inkling *m, uint32_t input)
{
    builder *b = m->blocks.builder;
    uint32_t width = m->blocks.width;
    value_id x = m->inputs[input];
    row_norm norm = {.kind = NORM_RMS, .epsilon = m->blocks.epsilon};
    const weight *down = read_gate_matrix(b, input, "down", m->gate_rank, 2 * width);
    projection hidden = {.matrix = builder_columns(b, down, 0, width, 1),
                         .output = builder_scratch(b, "message gate", m->gate_rank)};
    inkling_emit_part(b, x, norm, hidden);
    hidden.matrix = builder_columns(b, down, width, width, 1);
    hidden.accumulate = true;
    inkling_emit_part(b, m->message, norm, hidden);

    static const char *const roles[] = {"gain", "forget"};
    const value_id gated[] = {m->message, x};
    projection terms[COUNT_OF(roles)];
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        terms[i] = (projection){.matrix = read_gate_matrix(b, input, roles[i], width, m->gate_rank),
                                .output = builder_scratch(b, roles[i], width),
                                .activation = {.kind = ACTIVATION_TANH}};
        inkling_emit_part(b, hidden.output, (row_norm){0}, terms[i]);
    }
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        emit_join(b, terms[i].output, JOIN_MULTIPLY, gated[i], gated[i] == x ? -1 : 0);
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        emit_join(b, x, JOIN_ADD, terms[i].output, 0);
    return builder_take_ops(b);
}

void inkling_read_layer(const inkling *m, uint32_t index)
{
    builder *b = m->blocks.builder;
    layer_parts *parts = &m->layers[index];
    bool is_looped = m->loop_start <= index && index < m->loop_end;
    parts->slides = layer_slides(&m->blocks, index);
    parts->inputs = is_looped || (index > 0 && !parts->slides) ? INPUT_EXPERTS : 1;
    read_block_queries(m, parts, index);
    parts->attention = read_attention(m, parts, index);
    parts->experts = read_experts(m);
    for (uint32_t input = 0; is_looped && input < INPUT_COUNT && !b->files->failed; input++) {
        parts->message_queries[input] = read_message_query(m, index, input);
        parts->gates[input] = read_gate(m, input);
    }
}
