/* The language model of Mistral Small 3, which is Mistral's; and Ministral 3, whose queries grow
 * with their position. */
#include <string.h>

#include "model/builder/decoder.h"
#include "model/builder/rope.h"
#include "model/families/family.h"

#define MINISTRAL_DEFAULTS                                                                 \
    "{\"max_position_embeddings\": 262144, \"num_key_value_heads\": 8, \"head_dim\": 128," \
    " \"rms_norm_eps\": 1e-5}"

static query_growth read_growth(source *files)
{
    names rate = NAMES("llama_4_scaling_beta", "attention.temperature_scale");
    names period =
        NAMES("original_max_position_embeddings", "rope.scaling.original_context_length");
    query_growth growth = {.rate = (float)source_number(files, rate, 0, 0, 100)};
    if (growth.rate != 0)
        growth.period = source_count(files, period, 0, 1, BUILDER_MAX_CONTEXT);
    return growth;
}

static void build_text(builder *b)
{
    decoder d;
    decoder_style style = {.gguf_pairs_rows = true, .window = decoder_read_window(b)};
    if (!decoder_open(&d, b, &style))
        return;
    rope_refuse_layer_types(b->files);
    attend_op attend = decoder_read_attention(&d);
    attend.growth = read_growth(b->files);
    decoder_emit_layers(&d, attend);
}

static void build_ministral3(builder *b)
{
    source *files = b->files;
    if (!source_setting(files, NAMES("rope_type", NULL)) &&
        !source_setting(files, NAMES("type", NULL)))
        source_add_defaults(files,
                            "{\"rope_type\": \"yarn\", \"rope_theta\": 1000000, \"factor\": 16,"
                            " \"original_max_position_embeddings\": 16384, \"mscale\": 1,"
                            " \"mscale_all_dim\": 1, \"llama_4_scaling_beta\": 0.1}");
    source_add_defaults(files, MINISTRAL_DEFAULTS);
    build_text(b);
}

/* llama.cpp's converter keeps only mscale_all_dim, under another name. The published mscale is 1.
 */
static void build_from_gguf(builder *b)
{
    source *files = b->files;
    json_object *below = source_setting(files, NAMES(NULL, "rope.scaling.yarn_log_multiplier"));
    if (below && source_add_defaults(files, "{\"rope.scaling.mscale\": 1}"))
        source_set(files, "rope.scaling.mscale_all_dim", json_object_get(below));
    build_text(b);
}

/* A folder wraps either kind of language model. */
static void build_mistral3(builder *b)
{
    source *files = b->files;
    const char *type =
        json_member_string(json_member(files->settings, "text_config"), "model_type");
    if (files->is_gguf)
        build_from_gguf(b);
    else if (type && strcmp(type, "ministral3") == 0)
        build_ministral3(b);
    else if (type && strcmp(type, "mistral") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "its language model is \"%.80s\", and baton runs mistral and ministral3 there",
                    type);
    else if (source_add_defaults(files, mistral_family.config_defaults))
        build_text(b);
}

const family mistral3_family = {
    .name = "mistral3",
    .architecture = {"mistral3", "mistral3"},
    .config_defaults = "{\"tie_word_embeddings\": true}",
    .build = build_mistral3,
};

const family ministral3_family = {
    .name = "mistral3",
    .architecture = {"ministral3", NULL},
    .build = build_ministral3,
};
