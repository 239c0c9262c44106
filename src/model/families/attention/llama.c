/* Llama 1 to 3 and SmolLM; and Mistral, which adds a sliding window and is "llama" in GGUF, as
 * is Mixtral, which adds experts. */
#include "base/numeric.h"
#include "base/os/search.h"
#include "model/builder/mixture.h"
#include "model/families/family.h"

static void emit_experts(decoder *d)
{
    static const mixture_style published = {
        .router = {"block_sparse_moe.gate.weight", "ffn_gate_inp.weight"},
        .experts = "block_sparse_moe.experts",
        .parts = {"w1", "w3", "w2"},
        .hidden_width = {"intermediate_size", "feed_forward_length"},
        .renormalise = true,
    };
    mixture_style style = published;
    if (builder_has_tensor(d->builder, NAMES(usual_mixture.router.folder, NULL))) {
        style = usual_mixture;
        style.hidden_width = published.hidden_width;
    }
    mixture_emit(d, &style, decoder_norm(d, DECODER_SECOND_NORM, d->width));
}

static double number_in_gguf(const source *files, const char *key)
{
    return json_object_get_double(json_member(files->settings, key));
}

static bool is_named_mistral(const source *files)
{
    static const char *const keys[] = {"general.name", "general.basename",
                                       "general.base_model.0.name"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *name = json_member_string(files->settings, keys[i]);
        if (name && string_find_any_case(name, "mistral"))
            return true;
    }
    return false;
}

/* Converters leave the window out. Only Mistral 7B v0.1, the first H2O-Danube and their fine-tunes
 * have one: later models dropped it as they raised or scaled RoPE, or shortened the context. */
static bool has_lost_window(const source *files)
{
    double base = number_in_gguf(files, "rope.freq_base");
    double width = number_in_gguf(files, "embedding_length");
    double hidden = number_in_gguf(files, "feed_forward_length");
    bool is_mistral = (width == 4096 && hidden == 14336) || is_named_mistral(files);
    bool is_danube =
        width == 2560 && hidden == 6912 && number_in_gguf(files, "context_length") == 16384;
    return (is_mistral || is_danube) && (base == 10000 || base == 0) &&
           number_in_gguf(files, "rope.scaling.factor") <= 1 &&
           number_in_gguf(files, "expert_count") == 0;
}

static void build_llama(builder *b)
{
    bool is_gguf = b->files->is_gguf;
    if (is_gguf && has_lost_window(b->files))
        source_add_defaults(b->files, "{\"attention.sliding_window\": 4096}");
    bool attention_bias = source_flag(b->files, NAMES("attention_bias", NULL), false);
    decoder_style style = {
        .gguf_pairs_rows = true,
        .qkv_bias = attention_bias,
        .output_bias = attention_bias,
        .mlp_bias = source_flag(b->files, NAMES("mlp_bias", NULL), false),
        /* transformers' Llama ignores a window in its config. */
        .window = is_gguf ? decoder_read_window(b) : 0,
    };
    if (source_count(b->files, NAMES(NULL, "expert_count"), 0, 0, MAX_EXPERTS))
        style.emit_mixture = emit_experts;
    decoder_build(b, &style);
}

static void build_mistral(builder *b)
{
    decoder_build(b, &(decoder_style){.gguf_pairs_rows = true, .window = decoder_read_window(b)});
}

static void build_mixtral(builder *b)
{
    decoder_build(b, &(decoder_style){.gguf_pairs_rows = true,
                                      .window = decoder_read_window(b),
                                      .emit_mixture = emit_experts});
}

const family llama_family = {
    .name = "llama",
    .architecture = {"llama", "llama"},
    .config_defaults = "{\"max_position_embeddings\": 2048}",
    .build = build_llama,
};

const family mistral_family = {
    .name = "llama",
    .architecture = {"mistral", NULL},
    .config_defaults = "{\"max_position_embeddings\": 131072, \"num_key_value_heads\": 8,"
                       " \"sliding_window\": 4096}",
    .build = build_mistral,
};

const family mixtral_family = {
    .name = "llama",
    .architecture = {"mixtral", NULL},
    .config_defaults =
        "{\"max_position_embeddings\": 131072, \"num_key_value_heads\": 8,"
        " \"rms_norm_eps\": 1e-5, \"rope_theta\": 1000000, \"num_experts_per_tok\": 2}",
    .build = build_mixtral,
};

/* Its language model. The rest is in vision/smolvlm.c. */
const family smolvlm_family = {
    .name = "llama",
    .architecture = {"idefics3", NULL},
    .other_model_types = {"smolvlm"},
    .config_defaults = "{\"max_position_embeddings\": 2048}",
    .build = build_llama,
};
