/* LFM2, dense or with experts, and LFM3. A layer has attention or a gated short convolution. LFM3
 * adds sliding layers, a gate on each head, and a norm after each block. */
#include "base/numeric.h"
#include "model/builder/mixture.h"
#include "model/builder/rope.h"
#include "model/families/family.h"

#define KV_HEADS NAMES("num_key_value_heads", "attention.head_count_kv")
#define HEAD_GATE NAMES("self_attn.gate_proj", "attn_gate")
#define OPERATOR_POST_NORM NAMES("post_operator_norm", "post_attention_norm")

typedef enum {
    LFM2,
    LFM2_MOE,
    LFM3
} generation;

typedef struct {
    decoder blocks;
    generation kind;
    const rope *ropes[2]; /* By whether a layer slides. */
    uint32_t heads;
    uint32_t head_size;
    uint32_t hidden_width;
    bool gates_heads;
    bool has_post_norms;
    value_id block_output; /* The stream, unless a norm comes first. */
} lfm;

static const mixture_style lfm_mixture = {
    .router = {"feed_forward.gate.weight", "ffn_gate_inp.weight"},
    .experts = "feed_forward.experts",
    .parts = {"w1", "w3", "w2"},
    .hidden_width = {"moe_intermediate_size", "expert_feed_forward_length"},
    .renormalise = true,
    .affinity = AFFINITY_SIGMOID,
    .epsilon = 1e-6f,
    .reads_routing = true,
    .choice_bias = {"feed_forward.expert_bias", "exp_probs_b.bias"},
};

/* ---- Settings ---- */

/* LFM2's config gives the width that an ungated block of the same size would have. */
static uint32_t read_hidden_width(source *files, generation kind)
{
    names key = NAMES("intermediate_size", "feed_forward_length");
    if (kind == LFM2 && source_setting(files, NAMES("block_ff_dim", NULL)))
        key.folder = "block_ff_dim";
    uint32_t width = source_count(files, key, 0, 2, BUILDER_MAX_WIDTH);
    if (kind != LFM2 || !source_flag(files, NAMES("block_auto_adjust_ff_dim", NULL), false))
        return width;
    width = 2 * width / 3;
    names multiplier = NAMES("block_ffn_dim_multiplier", NULL);
    if (!source_setting(files, multiplier))
        return width;
    width = (uint32_t)(width * source_number(files, multiplier, 1, 1e-3, 16));
    uint32_t unit = source_count(files, NAMES("block_multiple_of", NULL), 0, 1, BUILDER_MAX_WIDTH);
    return (uint32_t)round_up(MAX(width, 1), unit);
}

/* LFM3's published config calls its full layers' RoPE "default", but the model's own code and
 * llama.cpp keep a whole head's frequencies, and turn only the first pairs. */
static void read_ropes(lfm *m)
{
    builder *b = m->blocks.builder;
    names type = NAMES("rope_type", NULL);
    if (m->kind == LFM3 && !b->files->is_gguf &&
        strcmp(source_string(b->files, type, "default"), "default") == 0)
        source_set(b->files, type.folder, json_object_new_string("proportional"));
    m->ropes[false] = rope_build(b, m->head_size, ROPE_HALVES, false);
    m->ropes[true] =
        m->kind == LFM3 ? rope_build_sliding(b, m->head_size, ROPE_HALVES) : m->ropes[false];
}

static void read_settings(lfm *m)
{
    decoder *d = &m->blocks;
    builder *b = d->builder;
    source *files = b->files;
    d->epsilon = (float)source_number(files, NAMES("norm_eps", NULL), d->epsilon, 1e-30, 1);
    d->final_norm = NAMES("embedding_norm", m->kind == LFM3 ? "output_norm" : "token_embd_norm");
    json_object *tied = source_setting(files, NAMES("tie_embedding", NULL));
    if (tied && m->kind != LFM3)
        source_set(files, "tie_word_embeddings", json_object_get(tied));
    m->heads = source_count(files, NAMES("num_attention_heads", "attention.head_count"), 0, 1,
                            BUILDER_MAX_HEADS);
    m->head_size = source_count(files, NAMES("head_dim", "attention.key_length"),
                                d->width / m->heads, 2, MAX_HEAD_SIZE);
    m->hidden_width = read_hidden_width(files, m->kind);
    read_ropes(m);
    if (m->kind != LFM3)
        return;
    d->style.window = decoder_read_window(b);
    d->style.qkv_bias = source_flag(files, NAMES("attention_bias", NULL), false);
    m->gates_heads = source_flag(files, NAMES("use_attention_gate", NULL), true);
    b->in_layer = true; /* GGUF tells by the first layer's tensors. */
    m->has_post_norms =
        source_flag(files, NAMES("use_sandwich_norm", NULL), builder_has(b, OPERATOR_POST_NORM));
    b->in_layer = false;
    if (m->has_post_norms)
        m->block_output = builder_scratch(b, "block output", d->width);
}

/* GGUF gives such a layer no KV heads. The first configs listed the other layers by number. */
static bool layer_convolves(const lfm *m, uint32_t index)
{
    source *files = m->blocks.builder->files;
    if (files->is_gguf)
        return source_layer_count(files, KV_HEADS, index, m->heads, 0, BUILDER_MAX_HEADS) == 0;
    json_object *types = source_setting(files, NAMES("layer_types", NULL));
    if (json_object_is_type(types, json_type_array)) {
        const char *type = json_object_get_string(json_object_array_get_idx(types, index));
        return type && strcmp(type, "conv") == 0;
    }
    if (m->kind != LFM2)
        return source_fail(files, BATON_ERROR_MODEL, "layer_types must list each layer's type");
    return !source_lists(files, NAMES("full_attn_idxs", NULL), index, true);
}

/* ---- Layers ---- */

static void emit_convolution(const lfm *m, row_norm norm)
{
    const decoder *d = &m->blocks;
    builder *b = d->builder;
    names in = NAMES("conv.in_proj", "shortconv.in_proj");
    bool has_bias = source_flag(b->files, NAMES("conv_bias", NULL), false);
    convolve_op convolve = {.gates_input = true, .gates_output = true};
    convolve.taps =
        source_count(b->files, NAMES("conv_L_cache", "shortconv.l_cache"), 0, 2, CONVOLVE_MAX_TAPS);
    convolve.input_gate = builder_scratch(b, "input gate", d->width);
    convolve.output_gate = builder_scratch(b, "output gate", d->width);
    convolve.input = convolve.output = builder_scratch(b, "attended", d->width);
    project_op parts = {.input = VALUE_STREAM,
                        .norm = norm,
                        .part_count = 3,
                        .parts = {{.output = convolve.input_gate},
                                  {.output = convolve.output_gate},
                                  {.output = convolve.input}}};
    const weight *matrix = builder_matrix(b, in, 3 * d->width, d->width);
    builder_share_out(b, matrix, builder_bias(b, in, 3 * d->width, has_bias), &parts);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = parts});
    convolve.filters = builder_filters(b, NAMES("conv.conv.weight", "shortconv.conv.weight"),
                                       d->width, convolve.taps);
    convolve.bias = builder_bias(b, NAMES("conv.conv", "shortconv.conv"), d->width, has_bias);
    builder_emit(b, (op){.kind = OP_CONVOLVE, .convolve = convolve});
    decoder_emit_projection(d, NAMES("conv.out_proj", "shortconv.out_proj"), convolve.output,
                            m->block_output, has_bias);
}

static void emit_head_gates(const lfm *m, row_norm norm, value_id attended)
{
    builder *b = m->blocks.builder;
    names name = builder_has(b, NAMES("self_attn.g_proj", NULL)) ? NAMES("self_attn.g_proj", NULL)
                                                                 : HEAD_GATE;
    value_id gates = builder_scratch(b, "head gates", m->heads);
    project_op score = {
        .input = VALUE_STREAM,
        .norm = norm,
        .part_count = 1,
        .parts = {decoder_projection(&m->blocks, name, VALUE_STREAM, gates, false)}};
    score.parts[0].activation.kind = ACTIVATION_SIGMOID;
    builder_emit(b, (op){.kind = OP_PROJECT, .project = score});
    combine_op gate = {
        .input = attended, .join = JOIN_MULTIPLY, .operand = gates, .output = attended};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = gate});
}

static void emit_attention(const lfm *m, row_norm norm, uint32_t index)
{
    static const names lfm2_parts[] = {{"self_attn.q_layernorm", "attn_q_norm"},
                                       {"self_attn.k_layernorm", "attn_k_norm"},
                                       {"self_attn.out_proj", "attn_output"}};
    static const names lfm3_parts[] = {{"self_attn.q_norm", "attn_q_norm"},
                                       {"self_attn.k_norm", "attn_k_norm"},
                                       {"self_attn.o_proj", "attn_output"}};
    const names *parts = m->kind == LFM3 ? lfm3_parts : lfm2_parts;
    const decoder *d = &m->blocks;
    uint32_t kv_heads =
        source_layer_count(d->builder->files, KV_HEADS, index, m->heads, 1, BUILDER_MAX_HEADS);
    attend_op attend = decoder_shape_attention(d, m->heads, kv_heads, m->head_size);
    attend.rope = m->ropes[decoder_layer_slides(d, index)];
    attend.query_norm = decoder_norm(d, parts[0], m->head_size);
    attend.key_norm = decoder_norm(d, parts[1], m->head_size);
    decoder_emit_qkv(d, &attend, norm);
    builder_emit(d->builder, (op){.kind = OP_ATTEND, .attend = attend});
    if (m->gates_heads)
        emit_head_gates(m, norm, attend.output);
    decoder_emit_projection(d, parts[2], attend.output, m->block_output, d->style.qkv_bias);
}

static void emit_post_norm(const lfm *m, names name)
{
    if (!m->has_post_norms)
        return;
    combine_op add = {.input = m->block_output,
                      .norm = decoder_norm(&m->blocks, name, m->blocks.width),
                      .join = JOIN_ADD,
                      .operand = VALUE_STREAM,
                      .output = VALUE_STREAM};
    builder_emit(m->blocks.builder, (op){.kind = OP_COMBINE, .combine = add});
}

static void emit_feed_forward(const lfm *m, uint32_t index)
{
    static const feed_forward_names parts = {{"feed_forward.w1", "ffn_gate"},
                                             {"feed_forward.w3", "ffn_up"},
                                             {"feed_forward.w2", "ffn_down"}};
    const decoder *d = &m->blocks;
    row_norm norm = decoder_norm(d, NAMES("ffn_norm", "ffn_norm"), d->width);
    names dense_layers = NAMES("num_dense_layers", "leading_dense_block_count");
    if (m->kind == LFM2_MOE &&
        index >= source_count(d->builder->files, dense_layers, 0, 0, UINT32_MAX)) {
        mixture_style style = lfm_mixture;
        if (!source_flag(d->builder->files, NAMES("use_expert_bias", NULL), true))
            style.choice_bias.folder = NULL;
        mixture_emit(d, &style, norm);
        return;
    }
    value_id hidden = decoder_emit_gated(d, &parts, norm, m->hidden_width);
    decoder_emit_projection(d, parts.down, hidden, m->block_output, false);
    emit_post_norm(m, NAMES("post_ffn_norm", "post_ffw_norm"));
}

/* ---- The tower ---- */

static void build(builder *b, generation kind)
{
    lfm m = {.kind = kind, .block_output = VALUE_STREAM};
    decoder *d = &m.blocks;
    if (!decoder_open(d, b, &(decoder_style){.pairing = ROPE_HALVES}))
        return;
    read_settings(&m);
    decoder_emit_input(d, 0);
    for (uint32_t i = 0; i < d->layers && !b->files->failed; i++) {
        bool convolves = layer_convolves(&m, i);
        builder_begin_layer(b);
        row_norm norm = decoder_norm(d, NAMES("operator_norm", "attn_norm"), d->width);
        if (convolves)
            emit_convolution(&m, norm);
        else
            emit_attention(&m, norm, i);
        emit_post_norm(&m, OPERATOR_POST_NORM);
        emit_feed_forward(&m, i);
        builder_end_layer(b, convolves ? (state_group){STATE_PAGED, 0} : decoder_layer_state(d, i));
    }
    decoder_emit_head(d, 0);
}

static void build_lfm2(builder *b)
{
    build(b, LFM2);
}

static void build_lfm2_moe(builder *b)
{
    build(b, LFM2_MOE);
}

static void build_lfm3(builder *b)
{
    build(b, LFM3);
}

#define LFM_DEFAULTS                                                                \
    "\"max_position_embeddings\": 128000, \"norm_eps\": 1e-5, \"rope_theta\": 1e6," \
    " \"tie_word_embeddings\": true"
#define LFM2_DEFAULTS LFM_DEFAULTS ", \"num_key_value_heads\": 8, \"conv_L_cache\": 3"

const family lfm2_family = {
    .name = "lfm2",
    .architecture = {"lfm2", "lfm2"},
    .config_defaults = "{" LFM2_DEFAULTS ", \"block_auto_adjust_ff_dim\": true,"
                       " \"block_ffn_dim_multiplier\": 1, \"block_multiple_of\": 256}",
    .build = build_lfm2,
};

const family lfm2_moe_family = {
    .name = "lfm2moe",
    .architecture = {"lfm2_moe", "lfm2moe"},
    .config_defaults = "{" LFM2_DEFAULTS ", \"num_dense_layers\": 2, \"num_experts\": 32,"
                       " \"num_experts_per_tok\": 4, \"moe_intermediate_size\": 1792}",
    .build = build_lfm2_moe,
};

const family lfm3_family = {
    .name = "lfm3",
    .architecture = {"lfm3", "lfm3"},
    .config_defaults =
        "{" LFM_DEFAULTS ", \"num_key_value_heads\": 4, \"conv_L_cache\": 7, \"head_dim\": 128,"
        " \"sliding_window\": 256, \"use_sandwich_norm\": true,"
        " \"rope_parameters\": {\"full_attention\": {\"partial_rotary_factor\": 0.5}}}",
    .build = build_lfm3,
};
