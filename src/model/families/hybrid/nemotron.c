/* Nemotron-H and Nemotron 3. Each layer is a single block: Mamba-2, attention with no positions, an
 * ungated feed-forward block, or a mixture of those, whose experts may work in a narrower space. */
#include "model/builder/adapters.h"
#include "model/builder/mixture.h"
#include "model/families/family.h"
#include "model/families/hybrid/mamba.h"

#define KV_HEADS NAMES("num_key_value_heads", "attention.head_count_kv")
#define HIDDEN_WIDTH NAMES("intermediate_size", "feed_forward_length")
#define PATTERN NAMES("hybrid_override_pattern", NULL)

/* As in the pattern. */
enum {
    BLOCK_MAMBA = 'M',
    BLOCK_ATTENTION = '*',
    BLOCK_DENSE = '-',
    BLOCK_EXPERTS = 'E',
};

/* ---- Settings ---- */

/* A config has a pattern with a letter for each layer, or else this list. */
static json_object *listed_blocks(source *files)
{
    json_object *list = source_setting(files, NAMES("layer_types", NULL));
    if (!list)
        list = source_setting(files, NAMES("layers_block_type", NULL));
    return json_object_is_type(list, json_type_array) ? list : NULL;
}

static int block_of(const decoder *d, uint32_t index)
{
    static const struct {
        const char *name;
        int block;
    } known[] = {{"mamba", BLOCK_MAMBA},         {"linear_attention", BLOCK_MAMBA},
                 {"attention", BLOCK_ATTENTION}, {"full_attention", BLOCK_ATTENTION},
                 {"mlp", BLOCK_DENSE},           {"moe", BLOCK_EXPERTS}};
    source *files = d->builder->files;
    if (files->is_gguf) {
        if (source_layer_count(files, HIDDEN_WIDTH, index, 0, 0, BUILDER_MAX_WIDTH) > 0)
            return builder_has(d->builder, NAMES(NULL, "ffn_gate_inp")) ? BLOCK_EXPERTS
                                                                        : BLOCK_DENSE;
        return source_layer_count(files, KV_HEADS, index, 0, 0, BUILDER_MAX_HEADS) ? BLOCK_ATTENTION
                                                                                   : BLOCK_MAMBA;
    }
    json_object *list = listed_blocks(files);
    if (!list)
        return source_string(files, PATTERN, "")[index];
    const char *name = json_object_get_string(json_object_array_get_idx(list, index));
    for (size_t i = 0; name && i < COUNT_OF(known); i++) {
        if (strcmp(name, known[i].name) == 0)
            return known[i].block;
    }
    return 0;
}

/* transformers counts the blocks, whatever num_hidden_layers says. */
static void count_layers(source *files)
{
    json_object *list = listed_blocks(files);
    size_t count =
        list ? json_object_array_length(list) : strlen(source_string(files, PATTERN, ""));
    if (count == 0)
        source_fail(files, BATON_ERROR_MODEL,
                    "neither layers_block_type nor hybrid_override_pattern gives its layers");
    source_set(files, "num_hidden_layers", json_object_new_int64((int64_t)count));
}

/* ---- Blocks ---- */

static void emit_mamba(const decoder *d, row_norm norm)
{
    static const mamba_keys keys = {"mamba_num_heads", "mamba_head_dim",  "n_groups",
                                    "ssm_state_size",  "conv_kernel",     "use_conv_bias",
                                    "use_bias",        "mamba_hidden_act"};
    mamba_block block = mamba_read(d, &keys);
    mamba_emit(d, &block, "mixer", norm);
}

static void emit_attention(const decoder *d, uint32_t index, row_norm norm)
{
    source *files = d->builder->files;
    uint32_t heads = source_layer_count(files, NAMES("num_attention_heads", "attention.head_count"),
                                        index, 0, 1, BUILDER_MAX_HEADS);
    uint32_t kv_heads = source_layer_count(files, KV_HEADS, index, heads, 1, BUILDER_MAX_HEADS);
    uint32_t size =
        source_count(files, NAMES("head_dim", "attention.key_length"), 0, 2, MAX_HEAD_SIZE);
    attend_op attend = decoder_shape_attention(d, heads, kv_heads, size);
    project_op qkv = {.input = VALUE_STREAM, .norm = norm, .part_count = 3};
    static const names parts[] = {
        {"mixer.q_proj", "attn_q"}, {"mixer.k_proj", "attn_k"}, {"mixer.v_proj", "attn_v"}};
    if (files->is_gguf) {
        decoder_emit_qkv(d, &attend, norm);
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            builder_adapt(d->builder, parts[i],
                          builder_last_op(d->builder)->project.parts[i].matrix);
    } else {
        const value_id outputs[] = {attend.query, attend.key, attend.value};
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            qkv.parts[i] = decoder_projection(d, parts[i], VALUE_STREAM, outputs[i], false);
        builder_emit(d->builder, (op){.kind = OP_PROJECT, .project = qkv});
    }
    /* The converter reorders the rows of Q and K as for Llama, though nothing turns them. */
    for (size_t i = 0; i < 2; i++)
        builder_reorder_terms(d->builder, builder_last_op(d->builder)->project.parts[i].matrix,
                              (gguf_reorder){.outer = 2, .inner = size / 2, .run = 1});
    builder_emit(d->builder, (op){.kind = OP_ATTEND, .attend = attend});
    decoder_emit_projection(d, NAMES("mixer.o_proj", "attn_output"), attend.output, VALUE_STREAM,
                            false);
}

/* The first half of an ungated block. */
static project_op way_up(const decoder *d, names name, row_norm norm, uint32_t width)
{
    value_id hidden = builder_scratch(d->builder, "hidden", width);
    project_op up = {.input = VALUE_STREAM, .norm = norm, .part_count = 1};
    up.parts[0] = decoder_projection(d, name, VALUE_STREAM, hidden, d->style.mlp_bias);
    up.parts[0].activation = d->activation;
    return up;
}

static void emit_dense(const decoder *d, uint32_t index, row_norm norm)
{
    builder *b = d->builder;
    uint32_t width = source_layer_count(b->files, HIDDEN_WIDTH, index, 0, 1, BUILDER_MAX_WIDTH);
    project_op up = way_up(d, NAMES("mixer.up_proj", "ffn_up"), norm, width);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = up});
    decoder_emit_projection(d, NAMES("mixer.down_proj", "ffn_down"), up.parts[0].output,
                            VALUE_STREAM, d->style.mlp_bias);
}

static void emit_experts(const decoder *d, row_norm norm)
{
    builder *b = d->builder;
    bool has_bias = d->style.mlp_bias;
    mixture_style style = sigmoid_mixture;
    style.router.folder = "mixer.gate.weight";
    style.choice_bias.folder = "mixer.gate.e_score_correction_bias";
    style.experts = "mixer.experts";
    mixture_ops ops = mixture_emit_router(d, &style, norm, NAMES(NULL, NULL));

    names key = NAMES("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length");
    project_op up = way_up(d, NAMES("mixer.shared_experts.up_proj", "ffn_up_shexp"), norm,
                           source_count(b->files, key, 0, 1, BUILDER_MAX_WIDTH));
    uint32_t latent_width = source_count(b->files, NAMES("moe_latent_size", "moe_latent_size"), 0,
                                         0, BUILDER_MAX_WIDTH);
    if (latent_width) {
        value_id latent = builder_scratch(b, "experts' input", latent_width);
        up.parts[up.part_count++] = decoder_projection(
            d, NAMES("mixer.fc1_latent_proj", "ffn_latent_down"), VALUE_STREAM, latent, has_bias);
        ops.experts.input = ops.experts.output = latent;
        ops.experts.norm = (row_norm){0};
        ops.experts.accumulate = false;
    }
    builder_emit(b, (op){.kind = OP_PROJECT, .project = up});
    mixture_read_ungated(d, &style, &ops.experts);
    mixture_emit_ops(d, ops);
    if (latent_width)
        decoder_emit_projection(d, NAMES("mixer.fc2_latent_proj", "ffn_latent_up"),
                                ops.experts.output, VALUE_STREAM, has_bias);
    decoder_emit_projection(d, NAMES("mixer.shared_experts.down_proj", "ffn_down_shexp"),
                            up.parts[0].output, VALUE_STREAM, has_bias);
}

static void emit_layer(const decoder *d, uint32_t index)
{
    row_norm norm = decoder_norm(d, NAMES("norm", "attn_norm"), d->width);
    switch (block_of(d, index)) {
    case BLOCK_MAMBA:
        emit_mamba(d, norm);
        break;
    case BLOCK_ATTENTION:
        emit_attention(d, index, norm);
        break;
    case BLOCK_DENSE:
        emit_dense(d, index, norm);
        break;
    case BLOCK_EXPERTS:
        emit_experts(d, norm);
        break;
    default:
        source_fail(d->builder->files, BATON_ERROR_UNSUPPORTED,
                    "layer %u is none of mamba, attention, mlp and moe", index);
    }
}

/* ---- The tower ---- */

static void build(builder *b)
{
    source *files = b->files;
    if (!files->is_gguf)
        count_layers(files);
    decoder_style style = {.mlp_bias = source_flag(files, NAMES("mlp_bias", NULL), false),
                           .table = "embeddings"};
    decoder d;
    if (!decoder_open(&d, b, &style))
        return;
    decoder_skip_mtp(&d);
    builder_ignore(b, "mtp.*");
    d.final_norm.folder = "norm_f";
    d.activation = builder_activation(b, NAMES("mlp_hidden_act", NULL), "relu2");
    names epsilon = NAMES("layer_norm_epsilon", "attention.layer_norm_epsilon");
    d.epsilon = (float)source_number(files, epsilon, d.epsilon, 1e-30, 1);
    source_setting(files, NAMES(NULL, "rope.dimension_count")); /* Nothing turns. */
    decoder_emit_input(&d, 0);
    for (uint32_t i = 0; i < d.layers && !files->failed; i++) {
        builder_begin_layer(b);
        emit_layer(&d, i);
        builder_end_layer(b, (state_group){STATE_PAGED, 0});
    }
    decoder_emit_head(&d, 0);
}

const family nemotron_h_family = {
    .name = "nemotron_h",
    .architecture = {"nemotron_h", "nemotron_h"},
    .config_defaults =
        "{\"max_position_embeddings\": 4096, \"num_key_value_heads\": 8, \"head_dim\": 128,"
        " \"layer_norm_epsilon\": 1e-5, \"mamba_num_heads\": 128, \"mamba_head_dim\": 64,"
        " \"n_groups\": 8, \"ssm_state_size\": 128, \"conv_kernel\": 4, \"num_experts_per_tok\": "
        "2}",
    .build = build,
};

const family nemotron_h_moe_family = {
    .name = "nemotron_h",
    .architecture = {NULL, "nemotron_h_moe"},
    .build = build,
};
