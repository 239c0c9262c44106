/* Inkling-2-Mini, text only. It has no residual stream: each block of layers sums its own results,
 * and attention and experts each read a learned mix of the blocks so far. Those sums are the
 * tower's side streams, and the stream itself holds whatever is being worked on.
 *
 * The middle blocks run in several passes, each from the same start and with its own state. A later
 * pass gates a mix of the last one's blocks, a message, into each input. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "model/builder/mixture.h"
#include "model/families/family.h"

#define BODY "model.llm."
#define MAX_NAME_BYTES 64
#define DEPTH_EPSILON 1e-6f
#define FIRST_SUM (VALUE_STREAM + 1)
#define MOST_LIMIT 1e9

/* What a layer reads. Without a loop, a sliding layer's first three are the same. */
enum {
    INPUT_QUERY,
    INPUT_KEY,
    INPUT_VALUE,
    INPUT_EXPERTS,
    INPUT_COUNT
};

/* A layer's states, after its keys and values. */
enum {
    FILTER_KEYS = 1,
    FILTER_VALUES,
    FILTER_ATTENDED,
    FILTER_EXPERTS
};

/* All of a layer that has weights, which are read once for all its passes. */
typedef struct {
    bool slides;
    uint32_t inputs; /* How many its attention has. */
    const weight *queries[INPUT_COUNT];
    op_list attention; /* Each of these two ends by filtering its result into a block's sum. */
    op_list experts;
    const weight *message_queries[INPUT_COUNT];
    op_list gates[INPUT_COUNT];
} layer_parts;

typedef struct {
    uint32_t count;
    value_id items[DEPTH_MAX_SOURCES];
} value_list;

typedef struct {
    decoder blocks;
    uint32_t block_layers;
    uint32_t loop_start;
    uint32_t loop_end;
    uint32_t passes;
    uint32_t gate_rank;
    uint32_t taps;
    value_id inputs[INPUT_COUNT]; /* The first and the last are the stream. */
    value_id message;
    layer_parts *layers;
    const weight *final_query;
} inkling;

/* ---- Settings ---- */

/* The published config has other names than transformers saves, and they come first. */
static void settings_rename(source *files)
{
    static const char *const renamed[][2] = {
        {"model_max_length", "max_position_embeddings"},
        {"sconv_kernel_size", "conv_kernel_size"},
        {"intermediate_size", "moe_intermediate_size"},
        {"route_scale", "routed_scaling_factor"},
    };
    static const char *const of_loop[][2] = {
        {"core_start", "loop_layer_index_start"},
        {"core_end", "loop_layer_index_end"},
        {"num_passes", "loop_num_passes"},
        {"gate_rank", "loop_gate_rank"},
        {"is_varloop", "is_varloop"},
    };
    for (size_t i = 0; i < COUNT_OF(renamed); i++) {
        json_object *value = source_setting(files, NAMES(renamed[i][0], NULL));
        if (value)
            source_set(files, renamed[i][1], json_object_get(value));
    }
    json_object *loop = source_setting(files, NAMES("loop_config", NULL));
    int known = 0;
    for (size_t i = 0; i < COUNT_OF(of_loop); i++) {
        json_object *value = json_member(loop, of_loop[i][0]);
        known += value && source_set(files, of_loop[i][1], json_object_get(value));
    }
    if (loop &&
        (!json_object_is_type(loop, json_type_object) || json_object_object_length(loop) > known))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "loop_config is %.200s, and baton reads only its core_start, core_end, "
                    "num_passes, gate_rank and is_varloop",
                    json_object_to_json_string(loop));
}

static void read_loop(inkling *m)
{
    source *files = m->blocks.builder->files;
    uint32_t layers = m->blocks.layers;
    m->block_layers = source_count(
        files, NAMES("n_layers_per_attn_res_block", "attn_res.block_size"), 0, 1, layers);
    m->loop_start =
        source_count(files, NAMES("loop_layer_index_start", "loop.start"), 0, 1, layers);
    m->loop_end = source_count(files, NAMES("loop_layer_index_end", "loop.end"), 0,
                               m->loop_start + 1, layers);
    uint32_t repeats = (BUILDER_MAX_LAYERS - layers) / (m->loop_end - m->loop_start);
    m->passes = source_count(files, NAMES("loop_num_passes", "loop.count"), 0, 1, 1 + repeats);
    m->gate_rank =
        source_count(files, NAMES("loop_gate_rank", "loop.gate_rank"), 0, 1, BUILDER_MAX_WIDTH);
    source_setting(files, NAMES(NULL, "loop.varying")); /* It was trained on other counts too. */
    if (m->loop_start % m->block_layers != 0 || m->loop_end % m->block_layers != 0)
        source_fail(files, BATON_ERROR_MODEL,
                    "its loop from layer %u to %u is not made of whole blocks of %u", m->loop_start,
                    m->loop_end, m->block_layers);
    if (divide_up(layers, m->block_layers) >= DEPTH_MAX_SOURCES)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "its layers make more than %u blocks",
                    DEPTH_MAX_SOURCES - 1);
}

static float read_limit(source *files, names key)
{
    return (float)source_number(files, key, 0, 1 / MOST_LIMIT, MOST_LIMIT);
}

static void read_settings(inkling *m)
{
    decoder *d = &m->blocks;
    source *files = d->builder->files;
    settings_rename(files);
    decoder_read_settings(d);
    source_expect(files, NAMES("use_value_norm_no_gamma", NULL), true, "values without a norm");
    source_expect(files, NAMES("attn_res_normalize_values", NULL), true, "blocks without a norm");
    d->activation = (activation){
        ACTIVATION_SITU, read_limit(files, NAMES("mlp_gate_softcap", "activation.situ_beta"))};
    d->style.window = source_count(files, NAMES("sliding_window_size", "attention.sliding_window"),
                                   0, 1, BUILDER_MAX_WIDTH);
    m->taps = source_count(files, NAMES("conv_kernel_size", "shortconv.l_cache"), 0, 2,
                           CONVOLVE_MAX_TAPS);
    read_loop(m);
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
static void emit_part(builder *b, value_id input, row_norm norm, projection part)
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
    emit_part(b, from, norm, read_part(m, all_names[input].matrix, value));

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
    emit_part(b, from, norm, taps);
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
    clip_op clip = {.value = attend->key,
                    .heads = attend->kv_heads,
                    .limit = read_limit(files, NAMES("qk_l2_clip_threshold", "attention.qk_clip"))};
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
    clip.limit = read_limit(files, NAMES("rel_l2_clip_threshold", "attention.relative_clip"));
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
        emit_part(b, m->inputs[INPUT_QUERY], norms[INPUT_QUERY], of_query[i]);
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
    emit_part(b, attend.output, (row_norm){0}, out);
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
    ops.experts.up_cap = read_limit(files, NAMES("mlp_up_softcap", "activation.situ_linear_beta"));
    ops.experts.accumulate = false;
    mixture_emit_ops(d, ops);
    return end_with_filter(m, FILTER_EXPERTS, NAMES("mlp_sconv.weight", "ffn_post_conv.weight"));
}

/* ---- A layer's inputs ---- */

/* A folder keeps these outside its layers. */
static const weight *read_queries(const inkling *m, names name, uint32_t rows)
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
    parts->queries[INPUT_EXPERTS] = read_queries(m, NAMES(name, "ffn_res_query.weight"), 1);
    if (index == 0)
        return;
    snprintf(name, sizeof name, "attn_res.attn_queries.%u", index - 1);
    const weight *all =
        read_queries(m, NAMES(name, "attn_res_query.weight"), parts->slides ? 1 : INPUT_EXPERTS);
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
        return builder_rows(b, read_queries(m, name, INPUT_COUNT), input, 1, 1);
    const weight *all = read_queries(m, name, 2 * (m->loop_end - m->loop_start));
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
    emit_part(b, x, norm, hidden);
    hidden.matrix = builder_columns(b, down, width, width, 1);
    hidden.accumulate = true;
    emit_part(b, m->message, norm, hidden);

    static const char *const roles[] = {"gain", "forget"};
    const value_id gated[] = {m->message, x};
    projection terms[COUNT_OF(roles)];
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        terms[i] = (projection){.matrix = read_gate_matrix(b, input, roles[i], width, m->gate_rank),
                                .output = builder_scratch(b, roles[i], width),
                                .activation = {.kind = ACTIVATION_TANH}};
        emit_part(b, hidden.output, (row_norm){0}, terms[i]);
    }
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        emit_join(b, terms[i].output, JOIN_MULTIPLY, gated[i], gated[i] == x ? -1 : 0);
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        emit_join(b, x, JOIN_ADD, terms[i].output, 0);
    return builder_take_ops(b);
}

static void read_layer(const inkling *m, uint32_t index)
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

/* ---- The tower ---- */

static void emit_mix(builder *b, const value_list *sums, const weight *const *queries,
                     const value_id *outputs, uint32_t count)
{
    attend_depth_op mix = {
        .source_count = sums->count, .epsilon = DEPTH_EPSILON, .query_count = count};
    memcpy(mix.sources, sums->items, sums->count * sizeof *mix.sources);
    for (uint32_t i = 0; i < count; i++)
        mix.queries[i] = (depth_query){queries[i], outputs[i]};
    builder_emit(b, (op){.kind = OP_ATTEND_DEPTH, .attend_depth = mix});
}

static void emit_list(builder *b, op_list list)
{
    for (uint32_t i = 0; i < list.count; i++)
        builder_emit(b, list.ops[i]);
}

/* `messages` has the sums of the pass before: none in the first. */
static void emit_inputs(const inkling *m, const layer_parts *parts, const value_list *sums,
                        const value_list *messages, uint32_t first, uint32_t count)
{
    builder *b = m->blocks.builder;
    emit_mix(b, sums, parts->queries + first, m->inputs + first, count);
    for (uint32_t input = first; messages->count > 0 && input < first + count; input++) {
        emit_mix(b, messages, &parts->message_queries[input], &m->message, 1);
        emit_list(b, parts->gates[input]);
    }
}

static void emit_into(builder *b, op_list list, value_id sum, bool accumulate)
{
    emit_list(b, list);
    b->ops[b->op_count - 1].convolve.output = sum;
    b->ops[b->op_count - 1].convolve.accumulate = accumulate;
}

static void emit_layer(const inkling *m, uint32_t index, value_list *sums, value_id sum,
                       const value_list *messages)
{
    builder *b = m->blocks.builder;
    const layer_parts *parts = &m->layers[index];
    bool starts_block = index % m->block_layers == 0;
    if (index > 0)
        emit_inputs(m, parts, sums, messages, INPUT_QUERY, parts->inputs);
    if (starts_block)
        sums->items[sums->count++] = sum;
    emit_into(b, parts->attention, sum, !starts_block);
    emit_inputs(m, parts, sums, messages, INPUT_EXPERTS, 1);
    emit_into(b, parts->experts, sum, true);
}

/* Adds each block's sum to `sums`, in the values from `first_sum` on. The tower's last layer leaves
 * the mix of them all in the stream. */
static void emit_layers(const inkling *m, uint32_t first, uint32_t end, value_list *sums,
                        value_id first_sum, const value_list *messages)
{
    builder *b = m->blocks.builder;
    const tower *built = &b->model->tower;
    uint32_t all = m->blocks.layers + (m->passes - 1) * (m->loop_end - m->loop_start);
    for (uint32_t index = first; index < end && !b->files->failed; index++) {
        builder_begin_layer(b);
        if (messages->count == 0)
            read_layer(m, index);
        if (b->files->failed)
            return;
        emit_layer(m, index, sums, first_sum + (index - first) / m->block_layers, messages);
        if (built->layer_count + 1 == all)
            emit_mix(b, sums, &m->final_query, m->inputs, 1);
        uint32_t window = m->blocks.style.window;
        bool forgets = m->layers[index].slides && window < b->model->trained_context;
        builder_end_layer(b, forgets ? (state_group){STATE_WINDOW, window}
                                     : (state_group){STATE_PAGED, 0});
        if (messages->count > 0)
            builder_mark_repeat(b, end - first);
    }
}

/* Passes take turns between the loop's own values and those after them, and end in the first. */
static void emit_loop(const inkling *m, value_list *sums)
{
    uint32_t before = sums->count;
    uint32_t blocks = (m->loop_end - m->loop_start) / m->block_layers;
    value_list messages = {0};
    for (uint32_t left = m->passes; left-- > 0 && !m->blocks.builder->files->failed;) {
        sums->count = before;
        emit_layers(m, m->loop_start, m->loop_end, sums, FIRST_SUM + before + left % 2 * blocks,
                    &messages);
        messages.count = blocks;
        memcpy(messages.items, sums->items + before, blocks * sizeof *messages.items);
    }
}

/* The first sum is the embedding, and the others start as copies of it. */
static void emit_input(inkling *m)
{
    decoder *d = &m->blocks;
    builder *b = d->builder;
    uint32_t looped_layers = m->passes > 1 ? 2 * m->loop_end - m->loop_start : 0;
    uint32_t sums = 1 + (uint32_t)divide_up(MAX(d->layers, looped_layers), m->block_layers);
    builder_emit(b, (op){.kind = OP_EMBED, .embed = {.table = d->table, .output = VALUE_STREAM}});
    combine_op copy = {.input = VALUE_STREAM,
                       .norm = decoder_norm(d, NAMES("embed_norm", "token_embd_norm"), d->width),
                       .output = VALUE_STREAM};
    for (uint32_t i = 0; i <= sums && !b->files->failed; i++) {
        builder_emit(b, (op){.kind = OP_COMBINE, .combine = copy});
        copy.norm = (row_norm){0};
        copy.output = i < sums ? builder_value(b, d->width) : VALUE_STREAM;
    }
    b->model->tower.side_streams = sums;
    b->model->tower.input = builder_take_ops(b);
}

/* Both token matrices are padded, but only the embedding's padding is kept. */
static void emit_head(const decoder *d)
{
    builder *b = d->builder;
    const weight *padded = builder_token_matrix(b, NAMES("unembed", "output"), d->width);
    if (!padded)
        return;
    uint32_t rows = source_count(b->files, NAMES("unpadded_vocab_size", "vocab_size_unpadded"), 0,
                                 1, MIN(padded->rows, d->table->rows));
    float cap = read_limit(b->files, NAMES("final_logit_softcapping", "final_logit_softcapping"));
    b->model->tower.result = builder_value(b, rows);
    projection logits = {.matrix = builder_rows(b, padded, 0, rows, 1),
                         .output = b->model->tower.result,
                         .activation = soft_cap(cap)};
    emit_part(b, VALUE_STREAM, decoder_norm(d, NAMES("norm", "output_norm"), d->width), logits);
    b->model->tower.head = builder_take_ops(b);
}

static void build(builder *b)
{
    source *files = b->files;
    inkling m = {.blocks = {.builder = b}};
    decoder *d = &m.blocks;
    read_settings(&m);
    b->folder_prefix = BODY;
    b->layer_prefix = NAMES("layers", "blk");
    if (!files->is_gguf)
        builder_ignore_outside(b, BODY);
    builder_value(b, d->width);
    d->table = builder_token_matrix(b, NAMES("embed", "token_embd"), d->width);
    m.final_query = read_queries(&m, NAMES("attn_res.output_query", "output_res_query.weight"), 1);
    m.layers = source_need(files, arena_alloc(&files->memory, d->layers, sizeof *m.layers));
    if (files->failed)
        return;
    emit_input(&m);
    m.inputs[INPUT_KEY] = builder_value(b, d->width);
    m.inputs[INPUT_VALUE] = builder_value(b, d->width);
    m.message = builder_value(b, d->width);

    const value_list none = {0};
    value_list sums = {1, {FIRST_SUM}};
    emit_layers(&m, 0, m.loop_start, &sums, FIRST_SUM + sums.count, &none);
    emit_loop(&m, &sums);
    emit_layers(&m, m.loop_end, d->layers, &sums, FIRST_SUM + sums.count, &none);
    if (!files->failed)
        emit_head(d);
}

const family inkling2_loop_family = {
    .name = "inkling2_loop",
    .architecture = {"inkling2_loop", "inkling2_loop"},
    .config_defaults =
        "{\"max_position_embeddings\": 1048576, \"unpadded_vocab_size\": 200058,"
        " \"num_attention_heads\": 24, \"num_key_value_heads\": 8, \"head_dim\": 128,"
        " \"swa_num_attention_heads\": 24, \"swa_num_key_value_heads\": 8, \"swa_head_dim\": 128,"
        " \"sliding_window_size\": 1024, \"d_rel\": 16, \"rel_extent\": 1024,"
        " \"log_scaling_n_floor\": 8192, \"log_scaling_alpha\": 0.1, \"conv_kernel_size\": 4,"
        " \"qk_l2_clip_threshold\": 22.627416997969522, \"rel_l2_clip_threshold\": 8,"
        " \"moe_intermediate_size\": 1152, \"n_routed_experts\": 128, \"num_experts_per_tok\": 8,"
        " \"routed_scaling_factor\": 8, \"mlp_gate_softcap\": 4, \"mlp_up_softcap\": 25,"
        " \"final_logit_softcapping\": 30, \"n_layers_per_attn_res_block\": 6,"
        " \"loop_layer_index_start\": 6, \"loop_layer_index_end\": 18, \"loop_num_passes\": 3,"
        " \"loop_gate_rank\": 64}",
    .build = build,
};
