/* Llama 1 to 3 and SmolLM; and Mistral, which adds a sliding window and is "llama" in GGUF. */
#include "model/decoder.h"
#include "model/family.h"

static void build_llama(builder *b)
{
    bool is_gguf = b->files->is_gguf;
    bool attention_bias = source_flag(b->files, NAMES("attention_bias", NULL), false);
    decoder_style style = {
        /* The converter to GGUF reorders the rows of Q and K so that each pair is adjacent. */
        .pairing = is_gguf ? ROPE_NEIGHBOURS : ROPE_HALVES,
        .qkv_bias = attention_bias,
        .output_bias = attention_bias,
        .mlp_bias = source_flag(b->files, NAMES("mlp_bias", NULL), false),
        /* transformers' Llama ignores a window in its config. */
        .window = is_gguf ? decoder_read_window(b) : 0,
    };
    decoder_build(b, &style);
}

static void build_mistral(builder *b)
{
    decoder_build(b, &(decoder_style){.pairing = ROPE_HALVES, .window = decoder_read_window(b)});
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
