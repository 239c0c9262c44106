/* gpt-oss: experts with biases and a clamped gate, a sink for each attention head, and a short
 * window on every other layer. */
#include <stdio.h>

#include "model/builder/mixture.h"
#include "model/families/family.h"

#define GATE_BIASES NAMES("mlp.experts.gate_proj.bias", "ffn_gate_exps.bias")

static const mixture_style mixture = {
    .router = {"mlp.router.weight", "ffn_gate_inp.weight"},
    .experts = "mlp.experts",
    .hidden_width = {"intermediate_size", "expert_feed_forward_length"},
    .renormalise = true,
};

/* As published it is in MXFP4; a fine-tuned one is in floats, with a row for each input. */
static const weight *read_folder_stack(builder *b, const char *name, uint32_t count, uint32_t rows,
                                       uint32_t columns)
{
    char blocks[64];
    snprintf(blocks, sizeof blocks, "%s_blocks", name);
    bool in_floats = !builder_has_tensor(b, NAMES(blocks, NULL));
    return builder_stack(b, NAMES(name, NULL), in_floats ? STACK_TRANSPOSED : STACK_PLAIN, count,
                         rows, columns);
}

/* The gate's rows alternate with the up rows. */
static void read_folder_experts(const decoder *d, experts_op *experts)
{
    builder *b = d->builder;
    uint32_t count = experts->count;
    uint32_t hidden = mixture_hidden_width(d, &mixture);
    const weight *both =
        read_folder_stack(b, "mlp.experts.gate_up_proj", count, 2 * hidden, d->width);
    const weight *biases =
        builder_tensor(b, NAMES("mlp.experts.gate_up_proj_bias", NULL), count, 2 * hidden);
    experts->gate.matrices = builder_stack_rows(b, both, count, 0, hidden, 2);
    experts->gate.biases = builder_columns(b, biases, 0, hidden, 2);
    experts->up.matrices = builder_stack_rows(b, both, count, 1, hidden, 2);
    experts->up.biases = builder_columns(b, biases, 1, hidden, 2);
    experts->down.matrices = read_folder_stack(b, "mlp.experts.down_proj", count, d->width, hidden);
}

/* GGUF and MLX keep the gate and the up rows apart. */
static void read_split_experts(const decoder *d, experts_op *experts)
{
    builder *b = d->builder;
    uint32_t hidden = mixture_hidden_width(d, &mixture);
    mixture_read_experts(d, &mixture, experts);
    experts->gate.biases = builder_tensor(b, GATE_BIASES, experts->count, hidden);
    experts->up.biases = builder_tensor(b, NAMES("mlp.experts.up_proj.bias", "ffn_up_exps.bias"),
                                        experts->count, hidden);
}

static void emit_experts(decoder *d)
{
    builder *b = d->builder;
    row_norm norm =
        decoder_norm(d, NAMES("post_attention_layernorm", "post_attention_norm"), d->width);
    mixture_ops ops =
        mixture_emit_router(d, &mixture, norm, NAMES("mlp.router.bias", "ffn_gate_inp.bias"));
    bool is_split = b->files->is_gguf || builder_has_tensor(b, GATE_BIASES);
    (is_split ? read_split_experts : read_folder_experts)(d, &ops.experts);
    const char *down_biases =
        is_split ? "mlp.experts.down_proj.bias" : "mlp.experts.down_proj_bias";
    ops.experts.down.biases =
        builder_tensor(b, NAMES(down_biases, "ffn_down_exps.bias"), ops.experts.count, d->width);
    double limit = source_number(b->files, NAMES("swiglu_limit", NULL), 7, 1e-3, 1e9);
    ops.experts.activation = (activation){ACTIVATION_CLAMPED_SWISH, (float)limit};
    mixture_emit_ops(d, ops);
}

/* What transformers' class takes when a config says nothing of scaling. */
#define PUBLISHED_ROPE                                               \
    "{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false," \
    " \"original_max_position_embeddings\": 4096}"

static void build_gpt_oss(builder *b)
{
    source_expect(b->files, NAMES("swiglu_alpha", NULL), CLAMPED_SWISH_SLOPE, "another slope");
    if (!b->files->is_gguf && !source_setting(b->files, NAMES("rope_parameters", NULL)) &&
        !source_setting(b->files, NAMES("rope_scaling", NULL)))
        source_add_defaults(b->files, PUBLISHED_ROPE);
    bool attention_bias = source_flag(b->files, NAMES("attention_bias", NULL), true);
    decoder_style style = {.qkv_bias = attention_bias,
                           .output_bias = attention_bias,
                           .sinks = true,
                           .window = decoder_read_window(b),
                           .full_every = 2,
                           .emit_mixture = emit_experts};
    decoder_build(b, &style);
}

const family gpt_oss_family = {
    .name = "gpt-oss",
    .architecture = {"gpt_oss", "gpt-oss"},
    .config_defaults = "{\"max_position_embeddings\": 131072, \"num_key_value_heads\": 8,"
                       " \"head_dim\": 64, \"sliding_window\": 128, \"rms_norm_eps\": 1e-5,"
                       " \"num_experts_per_tok\": 4, \"rope_theta\": 150000}",
    /* The files that were converted first do not say so. */
    .gguf_defaults = "{\"rope.scaling.type\": \"yarn\", \"rope.scaling.yarn_truncate\": false}",
    .build = build_gpt_oss,
};
