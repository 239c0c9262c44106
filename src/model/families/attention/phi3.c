/* Phi-3, 3.5 and 4: Llama with its matrices fused, and RoPE that may be partial or long. */
#include "model/builder/decoder.h"
#include "model/families/family.h"

/* The first files of Phi-3's 4k models, mini and medium, leave their window out. Later ones give 0
 * for none. */
static void build_phi3(builder *b)
{
    uint32_t width = source_count(b->files, NAMES(NULL, "embedding_length"), 0, 0, UINT32_MAX);
    uint32_t context = source_count(b->files, NAMES(NULL, "context_length"), 0, 0, UINT32_MAX);
    if (context == 4096 && (width == 3072 || width == 5120))
        source_add_defaults(b->files, "{\"attention.sliding_window\": 2047}");
    decoder_style style = {.pairing = ROPE_HALVES,
                           .partial_rope = true,
                           .fused_mlp = true,
                           .window = decoder_read_window(b)};
    decoder_build(b, &style);
}

const family phi3_family = {
    .name = "phi3",
    .architecture = {"phi3", "phi3"},
    .config_defaults = "{\"max_position_embeddings\": 4096, \"rms_norm_eps\": 1e-5,"
                       " \"original_max_position_embeddings\": 4096}",
    .build = build_phi3,
};
