/* Granite 3 and 4: Llama with four multipliers, and perhaps with experts beside a shared one. Most
 * layers of the hybrids have Mamba-2 in place of attention, and the rest then have no RoPE. */
#include "model/builder/adapters.h"
#include "model/builder/mixture.h"
#include "model/builder/rope.h"
#include "model/families/family.h"
#include "model/families/hybrid/mamba.h"

#define KV_HEADS NAMES("num_key_value_heads", "attention.head_count_kv")
#define SHARED_INPUT NAMES("shared_mlp.input_linear", NULL)

typedef struct {
    decoder blocks;
    bool is_hybrid; /* Its class is Granite 4's, even if every layer attends. */
    bool has_experts;
    uint32_t heads;
    uint32_t head_size;
    float attention_scale; /* 0 for the usual one. */
    const rope *rope;
    mamba_block mamba; /* If any layer has one. */
} granite;

/* ---- Settings ---- */

/* GGUF has 0 for one that is not set. */
static double read_multiplier(source *files, names key, double unset)
{
    double value = source_number(files, key, unset, files->is_gguf ? 0 : 1e-6, 1e6);
    return value > 0 ? value : unset;
}

static bool uses_rope(const granite *g)
{
    source *files = g->blocks.builder->files;
    if (files->is_gguf)
        return source_flag(files, NAMES(NULL, "rope.scaling.finetuned"), true);
    return !g->is_hybrid ||
           strcmp(source_string(files, NAMES("position_embedding_type", NULL), ""), "rope") == 0;
}

static void read_attention(granite *g)
{
    builder *b = g->blocks.builder;
    source *files = b->files;
    g->heads = source_count(files, NAMES("num_attention_heads", "attention.head_count"), 0, 1,
                            BUILDER_MAX_HEADS);
    g->head_size = source_count(files, NAMES("head_dim", "attention.key_length"),
                                g->blocks.width / g->heads, 2, MAX_HEAD_SIZE);
    g->attention_scale =
        (float)read_multiplier(files, NAMES("attention_multiplier", "attention.scale"), 0);
    /* The converter to GGUF reorders the rows of Q and K so that each pair is adjacent. */
    if (uses_rope(g))
        g->rope = rope_build(b, g->head_size, g->blocks.style.pairing, false);
    else
        source_setting(files, NAMES(NULL, "rope.dimension_count"));
}

/* GGUF gives such a layer no KV heads. */
static bool layer_has_mamba(const granite *g, uint32_t index)
{
    source *files = g->blocks.builder->files;
    if (!g->is_hybrid)
        return false;
    if (files->is_gguf)
        return source_layer_count(files, KV_HEADS, index, g->heads, 0, BUILDER_MAX_HEADS) == 0;
    json_object *types = source_setting(files, NAMES("layer_types", NULL));
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    if (!types || (type && (strcmp(type, "mamba") == 0 || strcmp(type, "linear_attention") == 0)))
        return true;
    if (!type || (strcmp(type, "attention") != 0 && strcmp(type, "full_attention") != 0))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "layer_types gives layer %u neither mamba nor attention", index);
    return false;
}

/* By default, a config's heads together are some times as wide as the stream. */
static void fill_in_head_size(const decoder *d, const mamba_keys *keys)
{
    source *files = d->builder->files;
    json_object *size = source_setting(files, NAMES(keys->head_size, NULL));
    if (files->is_gguf || (size && strcmp(json_object_get_string(size), "auto") != 0))
        return;
    int64_t times = source_count(files, NAMES("mamba_expand", NULL), 2, 1, 64);
    int64_t heads = source_count(files, NAMES(keys->heads, NULL), 0, 1, BUILDER_MAX_HEADS);
    source_set(files, keys->head_size, json_object_new_int64(times * d->width / heads));
}

static void read_mamba(granite *g)
{
    static const mamba_keys keys = {"mamba_n_heads",   "mamba_d_head", "mamba_n_groups",
                                    "mamba_d_state",   "mamba_d_conv", "mamba_conv_bias",
                                    "mamba_proj_bias", "hidden_act"};
    mamba_skip_settings(g->blocks.builder->files);
    for (uint32_t i = 0; i < g->blocks.layers; i++) {
        if (!layer_has_mamba(g, i))
            continue;
        fill_in_head_size(&g->blocks, &keys);
        g->mamba = mamba_read(&g->blocks, &keys);
        return;
    }
}

/* ---- Layers ---- */

static void emit_attention(const granite *g, uint32_t kv_heads)
{
    attend_op attend = decoder_shape_attention(&g->blocks, g->heads, kv_heads, g->head_size);
    attend.rope = g->rope;
    if (g->attention_scale > 0)
        attend.scale = g->attention_scale;
    decoder_emit_attention(&g->blocks, attend, VALUE_STREAM);
}

static const feed_forward_names shared = {{NULL, "ffn_gate_shexp"},
                                          {NULL, "ffn_up_shexp"},
                                          {"shared_mlp.output_linear", "ffn_down_shexp"}};

/* The first half of the block that every row goes through. Granite 4's folders fuse its matrices,
 * and the converter parts them. */
static value_id emit_shared(const decoder *d, const feed_forward_names *parts, row_norm norm)
{
    builder *b = d->builder;
    names key =
        NAMES("shared_intermediate_size",
              parts == &shared ? "expert_shared_feed_forward_length" : "feed_forward_length");
    uint32_t width = source_count(b->files, key, 0, 1, BUILDER_MAX_WIDTH);
    if (b->files->is_gguf) {
        value_id hidden = decoder_emit_gated(d, parts, norm, width);
        builder_adapt_part(b, SHARED_INPUT, 0, 2, builder_last_op(b)->gated.gate);
        builder_adapt_part(b, SHARED_INPUT, 1, 2, builder_last_op(b)->gated.up);
        return hidden;
    }
    const weight *both = builder_matrix(b, SHARED_INPUT, 2 * width, d->width);
    gated_op gated = {.input = VALUE_STREAM,
                      .norm = norm,
                      .gate = builder_adapt(b, parts->gate, builder_rows(b, both, 0, width, 1)),
                      .up = builder_adapt(b, parts->up, builder_rows(b, both, width, width, 1)),
                      .output = builder_scratch(b, "hidden", width),
                      .activation = d->activation};
    builder_emit(b, (op){.kind = OP_GATED, .gated = gated});
    return gated.output;
}

/* Published folders have other names than transformers now uses within. */
static void emit_experts(const decoder *d, row_norm norm)
{
    builder *b = d->builder;
    names inputs = NAMES("block_sparse_moe.input_linear.weight", NULL);
    bool is_published = builder_has_tensor(b, inputs);
    mixture_style style = usual_mixture;
    style.router.folder = is_published || b->files->is_gguf /* For adapters. */
                              ? "block_sparse_moe.router.layer.weight"
                              : "block_sparse_moe.router.weight";
    style.experts = "block_sparse_moe.experts";
    style.hidden_width = NAMES("intermediate_size", "feed_forward_length");
    mixture_ops ops = mixture_emit_router(d, &style, norm, NAMES(NULL, NULL));
    if (is_published) {
        uint32_t count = ops.experts.count;
        uint32_t hidden = mixture_hidden_width(d, &style);
        const weight *both = builder_stack(b, inputs, STACK_PLAIN, count, 2 * hidden, d->width);
        ops.experts.gate.matrices = builder_stack_rows(b, both, count, 0, hidden, 1);
        ops.experts.up.matrices = builder_stack_rows(b, both, count, hidden, hidden, 1);
        ops.experts.down.matrices =
            builder_stack(b, NAMES("block_sparse_moe.output_linear.weight", NULL), STACK_PLAIN,
                          count, d->width, hidden);
    } else {
        mixture_read_experts(d, &style, &ops.experts);
    }
    mixture_emit_ops(d, ops);
}

/* Without experts, the converter gives Granite 4's shared block the names of Granite 3's dense one.
 */
static void emit_feed_forward(granite *g)
{
    static const feed_forward_names dense = {
        {"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}, {"mlp.down_proj", "ffn_down"}};
    decoder *d = &g->blocks;
    builder *b = d->builder;
    bool has_shared = builder_has(b, shared.down);
    if (!has_shared && !g->has_experts && !b->files->is_gguf) {
        decoder_emit_dense(d);
        return;
    }
    bool is_dense = !g->has_experts && !(b->files->is_gguf && has_shared);
    const feed_forward_names *parts = is_dense ? &dense : &shared;
    row_norm norm = decoder_norm(d, DECODER_SECOND_NORM, d->width);
    value_id hidden = has_shared || is_dense ? emit_shared(d, parts, norm) : 0;
    if (g->has_experts)
        emit_experts(d, norm);
    if (!has_shared && !is_dense)
        return;
    decoder_emit_projection(d, NAMES(shared.down.folder, parts->down.gguf), hidden, VALUE_STREAM,
                            false);
    builder_adapt(b, parts->down, builder_last_op(b)->project.parts[0].matrix);
}

/* ---- The tower ---- */

static void emit_head(decoder *d)
{
    builder *b = d->builder;
    double divisor = read_multiplier(b->files, NAMES("logits_scaling", "logit_scale"), 1);
    d->stream_is_normed = b->files->embedding.summary == SUMMARY_NONE;
    combine_op scaled = {.input = VALUE_STREAM,
                         .norm = decoder_norm(d, d->final_norm, d->width),
                         .scale = (float)(1 / divisor),
                         .output = VALUE_STREAM};
    if (d->stream_is_normed)
        builder_emit(b, (op){.kind = OP_COMBINE, .combine = scaled});
    decoder_emit_head(d, 0);
}

/* Each block's output is to be multiplied by the same number. The tower divides the whole stream by
 * it instead, which only the embedding and the norms' epsilon need to know. */
static void emit_input(decoder *d)
{
    source *files = d->builder->files;
    double residual = read_multiplier(files, NAMES("residual_multiplier", "residual_scale"), 1);
    double embedding = read_multiplier(files, NAMES("embedding_multiplier", "embedding_scale"), 1);
    d->epsilon = (float)(d->epsilon / (residual * residual));
    decoder_emit_input(d, (float)(embedding / residual));
}

static void build(builder *b, bool is_hybrid)
{
    source *files = b->files;
    decoder_style style = {.gguf_pairs_rows = true,
                           .mlp_bias = source_flag(files, NAMES("mlp_bias", NULL), false)};
    style.qkv_bias = style.output_bias = source_flag(files, NAMES("attention_bias", NULL), false);
    granite g = {.is_hybrid = is_hybrid};
    decoder *d = &g.blocks;
    if (!decoder_open(d, b, &style))
        return;
    g.has_experts =
        source_count(files, NAMES("num_local_experts", "expert_count"), 0, 0, MAX_EXPERTS);
    rope_refuse_layer_types(files);
    read_attention(&g);
    read_mamba(&g);
    emit_input(d);
    for (uint32_t i = 0; i < d->layers && !files->failed; i++) {
        builder_begin_layer(b);
        if (layer_has_mamba(&g, i))
            mamba_emit(d, &g.mamba, "mamba",
                       decoder_norm(d, NAMES("input_layernorm", "attn_norm"), d->width));
        else
            emit_attention(&g,
                           source_layer_count(files, KV_HEADS, i, g.heads, 1, BUILDER_MAX_HEADS));
        emit_feed_forward(&g);
        builder_end_layer(b, (state_group){STATE_PAGED, 0});
    }
    emit_head(d);
}

static void build_plain(builder *b)
{
    build(b, false);
}

static void build_hybrid(builder *b)
{
    build(b, true);
}

#define GRANITE_DEFAULTS "\"max_position_embeddings\": 2048, \"attention_multiplier\": 1"
#define EXPERT_DEFAULTS "\"num_local_experts\": 8, \"num_experts_per_tok\": 2"

const family granite_family = {
    .name = "granite",
    .architecture = {"granite", "granite"},
    .config_defaults = "{" GRANITE_DEFAULTS "}",
    .build = build_plain,
};

const family granite_moe_family = {
    .name = "granite",
    .architecture = {"granitemoe", "granitemoe"},
    .other_model_types = {"granitemoeshared"},
    .config_defaults = "{" GRANITE_DEFAULTS ", " EXPERT_DEFAULTS "}",
    .build = build_plain,
};

const family granite_hybrid_family = {
    .name = "granite",
    .architecture = {"granitemoehybrid", "granitehybrid"},
    .config_defaults =
        "{" GRANITE_DEFAULTS ", " EXPERT_DEFAULTS ", \"shared_intermediate_size\": 1024,"
        " \"mamba_n_heads\": 128, \"mamba_n_groups\": 1, \"mamba_d_state\": 256, \"mamba_d_conv\": "
        "4}",
    .build = build_hybrid,
};
