/* Muse Glimmer's language model: Gemma's four norms a layer, gated attention, and RoPE only in the
 * layers that slide. */
#include "model/builder/rope.h"
#include "model/families/attention/gemma.h"
#include "model/families/family.h"

#define LAYER_BASES NAMES("layer_rope_theta", NULL)
#define USUAL_PERIOD 4

/* A config counts its pattern back from the last layer, and GGUF from the first. */
static bool is_usually_full(const decoder *d, uint32_t index)
{
    return (d->layers - 1 - index) % USUAL_PERIOD == 0;
}

/* Of a layer's base in a config, only whether it is 0 matters. */
static bool layer_turns(const decoder *d, uint32_t index)
{
    source *files = d->builder->files;
    json_object *bases = source_setting(files, LAYER_BASES);
    if (files->is_gguf)
        return decoder_layer_slides(d, index);
    if (!bases)
        return !is_usually_full(d, index);
    json_object *base = json_object_is_type(bases, json_type_array)
                            ? json_object_array_get_idx(bases, index)
                            : NULL;
    if (!number_in_range(base, (number_range){.most = 1e15}))
        source_fail(files, BATON_ERROR_MODEL, "%s has no number for layer %u", LAYER_BASES.folder,
                    index);
    return json_object_get_double(base) != 0;
}

/* GGUF has the queries' factor as the gain of their norm. */
static attend_op read_attention(const decoder *d)
{
    source *files = d->builder->files;
    attend_op attend = decoder_read_attention(d);
    attend.query_norm = attend.key_norm = (row_norm){.kind = NORM_RMS, .epsilon = d->epsilon};
    attend.scale *= (float)source_number(files, NAMES("qk_scale_factor", NULL), 1, 1e-6, 1e6);
    return attend;
}

static void emit_input(decoder *d)
{
    builder *b = d->builder;
    builder_emit(b, (op){.kind = OP_EMBED, .embed = {.table = d->table}});
    builder_emit(b, (op){.kind = OP_COMBINE,
                         .combine = {.norm = {.kind = NORM_RMS, .epsilon = d->epsilon}}});
    b->model->tower.input = builder_take_ops(b);
}

static void emit_head(decoder *d)
{
    source *files = d->builder->files;
    d->style.gains_from_zero = false;
    combine_op scale = {.norm = decoder_norm(d, d->final_norm, d->width),
                        .scale = (float)source_number(
                            files, NAMES("output_multiplier", "logit_scale"), 0, 1e-6, 1e6)};
    builder_emit(d->builder, (op){.kind = OP_COMBINE, .combine = scale});
    d->stream_is_normed = true;
    gemma_emit_head(d);
}

static void build_muse_glimmer(builder *b)
{
    source *files = b->files;
    decoder_style style = {.gguf_pairs_rows = true,
                           .qkv_bias = source_flag(files, NAMES("attention_bias", NULL), false),
                           .head_norms = files->is_gguf,
                           .gains_from_zero = true,
                           .gated_attention = true,
                           .window = decoder_read_window(b),
                           .full_every = files->is_gguf ? USUAL_PERIOD : 0};
    style.output_bias = style.qkv_bias;
    decoder d;
    if (!decoder_open(&d, b, &style))
        return;
    d.activation = builder_activation(b, NAMES("hidden_activation", NULL), "silu");
    decoder after = d; /* For the norms that follow a block. */
    after.epsilon = (float)source_number(files, NAMES("post_norm_eps", NULL), 1e-8, 1e-30, 1);
    uint32_t hidden_width = source_count(files, NAMES("intermediate_size", "feed_forward_length"),
                                         0, 1, BUILDER_MAX_WIDTH);
    rope_refuse_layer_types(files);
    attend_op turned = read_attention(&d);
    attend_op plain = turned;
    plain.rope = NULL;
    value_id branch = builder_value(b, d.width);
    emit_input(&d);
    for (uint32_t i = 0; i < d.layers && !files->failed; i++) {
        d.style.first_sliding_layer = !files->is_gguf && is_usually_full(&d, i) ? UINT32_MAX : 0;
        builder_begin_layer(b);
        decoder_emit_attention(&d, layer_turns(&d, i) ? turned : plain, branch);
        gemma_emit_residual(&after, NAMES("post_attention_layernorm", "post_attention_norm"),
                            branch, 0);
        gemma_emit_feed_forward(&d, hidden_width, branch);
        gemma_emit_residual(&after, GEMMA_AFTER_FEED_FORWARD, branch, 0);
        builder_end_layer(b, decoder_layer_state(&d, i));
    }
    emit_head(&d);
}

const family muse_glimmer_family = {
    .name = "muse-glimmer",
    .architecture = {"muse_glimmer", "muse-glimmer"},
    .config_defaults =
        "{\"hidden_size\": 6656, \"intermediate_size\": 19968, \"num_hidden_layers\": 52,"
        " \"num_attention_heads\": 32, \"num_key_value_heads\": 2, \"head_dim\": 128,"
        " \"max_position_embeddings\": 131072, \"rms_norm_eps\": 1e-5, \"sliding_window\": 2048,"
        " \"final_logit_softcapping\": 20, \"qk_scale_factor\": 3.87,"
        " \"output_multiplier\": 0.19611613513818404}",
    .build = build_muse_glimmer,
};
