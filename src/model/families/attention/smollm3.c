/* SmolLM3: Llama, but some layers have no RoPE. */
#include "model/builder/decoder.h"
#include "model/builder/rope.h"
#include "model/families/family.h"

/* Despite the name, a 1 in the list means RoPE. */
static bool layer_turns(source *files, uint32_t index)
{
    uint32_t period = source_count(files, NAMES("no_rope_layer_interval", NULL), 4, 1, UINT32_MAX);
    return source_layer_count(files, NAMES("no_rope_layers", "attention.rope_pattern"), index,
                              (index + 1) % period != 0, 0, 1);
}

static void build_smollm3(builder *b)
{
    source *files = b->files;
    decoder_style style = {.gguf_pairs_rows = true,
                           .qkv_bias = source_flag(files, NAMES("attention_bias", NULL), false),
                           .mlp_bias = source_flag(files, NAMES("mlp_bias", NULL), false)};
    style.output_bias = style.qkv_bias;
    if (source_flag(files, NAMES("use_sliding_window", NULL), false))
        style.window = decoder_read_window(b);
    decoder d;
    if (!decoder_open(&d, b, &style))
        return;
    rope_refuse_layer_types(files);
    attend_op turned = decoder_read_attention(&d);
    attend_op plain = turned;
    plain.rope = NULL;
    decoder_emit_input(&d, 0);
    for (uint32_t i = 0; i < d.layers && !files->failed; i++) {
        bool turns = layer_turns(files, i);
        /* Unless the layers' types are listed, it is those without RoPE that slide. */
        d.style.first_sliding_layer = turns ? UINT32_MAX : 0;
        builder_begin_layer(b);
        decoder_emit_attention(&d, turns ? turned : plain, VALUE_STREAM);
        decoder_emit_dense(&d);
        builder_end_layer(b, decoder_layer_state(&d, i));
    }
    decoder_emit_head(&d, 0);
}

const family smollm3_family = {
    .name = "smollm3",
    .architecture = {"smollm3", "smollm3"},
    .config_defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 4,"
                       " \"rope_theta\": 2000000, \"tie_word_embeddings\": true}",
    .build = build_smollm3,
};
