/* DeepSeek-V2 and V3, and GLM-4.7-Flash: latent attention, a few dense layers, and then experts. */
#include "model/builder/latent.h"
#include "model/builder/mixture.h"
#include "model/families/family.h"

#define FOLDER_LATENT_EPSILON 1e-6f /* transformers does not give these norms rms_norm_eps. */

/* GGUF has one architecture for all three, and its first files do not say how they route. Only
 * the models that use a sigmoid have a bias. */
static mixture_style layer_mixture(builder *b, bool is_v2)
{
    mixture_style style = sigmoid_mixture;
    style.renormalise = !is_v2 && !b->files->is_gguf;
    if (b->files->is_gguf ? !builder_has_tensor(b, style.choice_bias) : is_v2)
        style.affinity = AFFINITY_SOFTMAX;
    return style;
}

static void build(builder *b, bool is_v2)
{
    source *files = b->files;
    bool interleaves = source_flag(files, NAMES("rope_interleave", NULL), true);
    decoder_style style = {.pairing = interleaves || is_v2 ? ROPE_NEIGHBOURS : ROPE_HALVES};
    style.qkv_bias = style.output_bias = source_flag(files, NAMES("attention_bias", NULL), false);
    decoder d;
    if (!decoder_open(&d, b, &style))
        return;
    decoder_skip_mtp(&d);
    /* The layers that have a router say this again. */
    source_setting(files, NAMES(NULL, "leading_dense_block_count"));
    latent_attention latent = latent_read(&d);
    if (!files->is_gguf)
        latent.epsilon = FOLDER_LATENT_EPSILON;
    decoder_emit_input(&d, 0);
    for (uint32_t i = 0; i < d.layers && !files->failed; i++) {
        builder_begin_layer(b);
        latent_emit_inputs(&d, &latent,
                           decoder_norm(&d, NAMES("input_layernorm", "attn_norm"), d.width));
        latent_emit_output(&d, &latent);
        mixture_style mixture = layer_mixture(b, is_v2);
        if (builder_has_tensor(b, mixture.router))
            mixture_emit(&d, &mixture, decoder_norm(&d, DECODER_SECOND_NORM, d.width));
        else
            decoder_emit_dense(&d);
        builder_end_layer(b, (state_group){STATE_PAGED, 0});
    }
    decoder_emit_head(&d, 0);
}

static void build_v2(builder *b)
{
    source *files = b->files;
    const char *method = source_string(files, NAMES("topk_method", NULL), "greedy");
    if (strcmp(method, "greedy") == 0)
        source_set(files, "n_group", NULL);
    else if (strcmp(method, "group_limited_greedy") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "topk_method is %.40s, and baton runs greedy and group_limited_greedy", method);
    source_expect(files, NAMES("norm_topk_prob", NULL), false,
                  "renormalised shares in this family");
    build(b, true);
}

static void build_v3(builder *b)
{
    build(b, false);
}

#define LATENT_DEFAULTS "\"kv_lora_rank\": 512, \"qk_rope_head_dim\": 64"
#define DEEPSEEK_DEFAULTS \
    LATENT_DEFAULTS ", \"q_lora_rank\": 1536, \"qk_nope_head_dim\": 128, \"v_head_dim\": 128"

const family deepseek_v2_family = {
    .name = "deepseek2",
    .architecture = {"deepseek_v2", NULL},
    .config_defaults = "{" DEEPSEEK_DEFAULTS ", \"n_routed_experts\": 64, \"n_shared_experts\": 2}",
    .build = build_v2,
};

const family deepseek_v3_family = {
    .name = "deepseek2",
    .architecture = {"deepseek_v3", "deepseek2"},
    .config_defaults = "{" DEEPSEEK_DEFAULTS ", \"n_routed_experts\": 256, \"n_group\": 8,"
                       " \"topk_group\": 4, \"num_experts_per_tok\": 8,"
                       " \"moe_intermediate_size\": 2048, \"routed_scaling_factor\": 2.5}",
    .build = build_v3,
};

const family glm4_moe_lite_family = {
    .name = "deepseek2",
    .architecture = {"glm4_moe_lite", NULL},
    .config_defaults = "{" LATENT_DEFAULTS ", \"q_lora_rank\": 768, \"qk_nope_head_dim\": 192,"
                       " \"v_head_dim\": 256, \"rms_norm_eps\": 1e-5, \"n_routed_experts\": 64,"
                       " \"num_experts_per_tok\": 4, \"moe_intermediate_size\": 1536,"
                       " \"routed_scaling_factor\": 1.8}",
    .build = build_v3,
};
