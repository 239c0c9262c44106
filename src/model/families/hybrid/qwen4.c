/* Qwen3.8-Flash-Next, and Qwen4. These are Qwen3.5's blocks on several residual streams, whose
 * gated mixing takes the place of the norms. Attention is to the positions that an indexer picks.
 */
#include <stdio.h>

#include "model/builder/adapters.h"
#include "model/builder/indexer.h"
#include "model/builder/mixture.h"
#include "model/builder/streams.h"
#include "model/families/family.h"
#include "model/families/hybrid/qwen35.h"
#include "model/families/hybrid/qwen4_ngrams.h"

#define PUBLISHED_RATIO 4
#define MAX_STEM_BYTES 64

/* A layer's states, after that of its attention or its delta net. */
enum {
    STATE_NGRAMS = 1,
    STATE_UNFINISHED_GROUP,
    STATE_ENTRIES,
};

/* ---- Mixing the streams ---- */

typedef struct {
    names module;
    char folder[MAX_STEM_BYTES];
    char gguf[MAX_STEM_BYTES];
} mixer_names;

/* It lasts until the next call. */
static names part_of(mixer_names *mixer, names part)
{
    snprintf(mixer->folder, sizeof mixer->folder, "%s%s", mixer->module.folder, part.folder);
    snprintf(mixer->gguf, sizeof mixer->gguf, "%s%s", mixer->module.gguf, part.gguf);
    return NAMES(mixer->folder, mixer->gguf);
}

/* Emits the block's input, and returns the op that adds its result, which the last mixer lacks.
 * Every use of the normed streams divides them by their number, so that is done once. */
static op emit_mixer(const decoder *d, names module, bool adds)
{
    builder *b = d->builder;
    mixer_names mixer = {.module = module};
    uint32_t width = (uint32_t)tower_stream_width(&b->model->tower);
    uint32_t rank = source_count(b->files, NAMES("hc_lowrank", "hyper_connection.low_rank"), 0, 1,
                                 BUILDER_MAX_WIDTH);
    value_id normed = builder_scratch(b, "normed streams", width);
    combine_op norm =
        streams_norm(d, part_of(&mixer, NAMES(".hc_norm", "_norm")), VALUE_STREAM, normed);
    norm.scale = 1 / (float)norm.norm_parts;
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = norm});

    static const names parts[] = {{".input_mix_weight_down", "_down"},
                                  {".block_inject_weight", "_inject"}};
    value_id outputs[] = {builder_scratch(b, "low rank", rank),
                          builder_scratch(b, "stream shares", norm.norm_parts)};
    names fused = NAMES(".down_inject", "_down_inject");
    bool is_fused = b->files->is_gguf && adds && builder_has(b, part_of(&mixer, fused));
    project_op down = {.input = normed, .part_count = adds ? 2 : 1};
    for (uint32_t i = 0; i < down.part_count; i++) {
        down.parts[i].output = outputs[i];
        if (!is_fused)
            down.parts[i] =
                decoder_projection(d, part_of(&mixer, parts[i]), normed, outputs[i], false);
        down.parts[i].activation.kind = i == 0 ? ACTIVATION_SILU : ACTIVATION_SIGMOID;
    }
    if (is_fused)
        builder_share_out(b,
                          builder_matrix(b, part_of(&mixer, fused), rank + norm.norm_parts, width),
                          NULL, &down);
    for (uint32_t i = 0; is_fused && i < down.part_count; i++)
        builder_adapt(b, part_of(&mixer, parts[i]), down.parts[i].matrix);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = down});

    value_id gates = builder_scratch(b, "stream gates", width);
    project_op up = {.input = outputs[0], .part_count = 1};
    up.parts[0] = decoder_projection(d, part_of(&mixer, NAMES(".input_mix_weight_up", "_up")),
                                     up.input, gates, false);
    up.parts[0].activation.kind = ACTIVATION_SIGMOID;
    builder_emit(b, (op){.kind = OP_PROJECT, .project = up});
    collapse_op collapse = {
        .input = normed, .output = d->input, .kind = COLLAPSE_GATED, .gates = gates};
    builder_emit(b, (op){.kind = OP_COLLAPSE, .collapse = collapse});
    expand_op expand = {
        .input = d->output, .output = VALUE_STREAM, .kind = EXPAND_GATED, .gates = outputs[1]};
    return (op){.kind = OP_EXPAND, .expand = expand};
}

/* ---- Blocks ---- */

/* llama.cpp's converter writes zeros when transformers has renamed the layers' types for it. */
static uint32_t read_ratio(builder *b)
{
    names key = NAMES("indexer_compress_ratio", "attention.compress_ratios");
    uint32_t ratio = source_layer_count(b->files, key, b->model->tower.layer_count, 0,
                                        !b->files->is_gguf, MAX_GROUP_RATIO);
    return ratio ? ratio : PUBLISHED_RATIO;
}

/* An entry is the plain mean of its group's keys. */
static selection emit_indexer(const decoder *d, const rope *rotation)
{
    builder *b = d->builder;
    source_expect(b->files, NAMES("indexer_kv_heads", NULL), 1, "several heads of indexer keys");
    uint32_t ratio = read_ratio(b);
    indexer_names keys = {
        .heads = "indexer_n_heads", .size = "indexer_head_dim", .budget = "indexer_budget"};
    select_op select = indexer_read(b, keys, ratio, rotation);
    compress_op mean = {.input = builder_scratch(b, "index key", select.size),
                        .output = select.key,
                        .ratio = ratio};
    project_op project = {.input = d->input,
                          .part_count = 2,
                          .parts = {{.output = select.query}, {.output = mean.input}}};
    if (b->files->is_gguf) {
        project.parts[0] =
            decoder_projection(d, NAMES(NULL, "indexer.q_proj"), d->input, select.query, false);
        project.parts[1] =
            decoder_projection(d, NAMES(NULL, "indexer.k_proj"), d->input, mean.input, false);
    } else {
        names both = NAMES("self_attn.indexer.index_qk_proj", NULL);
        builder_share_out(b, builder_matrix(b, both, (select.heads + 1) * select.size, d->width),
                          NULL, &project);
    }
    select.query_norm =
        decoder_norm(d, NAMES("self_attn.indexer.q_layernorm", "indexer.q_norm"), select.size);
    select.key_norm =
        decoder_norm(d, NAMES("self_attn.indexer.k_layernorm", "indexer.k_norm"), select.size);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});
    builder_emit(b, (op){.kind = OP_COMPRESS, .state = STATE_UNFINISHED_GROUP, .compress = mean});
    builder_emit(b, (op){.kind = OP_SELECT, .state = STATE_ENTRIES, .select = select});
    return select.output;
}

static void emit_attention(const decoder *d, attend_op attend)
{
    attend.selection = emit_indexer(d, attend.rope);
    attend.query_norm = decoder_norm(d, NAMES("self_attn.q_norm", "attn_q_norm"), attend.key_size);
    attend.key_norm = decoder_norm(d, NAMES("self_attn.k_norm", "attn_k_norm"), attend.key_size);
    decoder_emit_qkv(d, &attend, (row_norm){.kind = NORM_NONE});
    builder_emit(d->builder, (op){.kind = OP_ATTEND, .attend = attend});
    decoder_emit_projection(d, NAMES("self_attn.o_proj", "attn_output"), attend.output, d->output,
                            d->style.output_bias);
}

static void emit_feed_forward(const decoder *d, bool has_experts)
{
    source *files = d->builder->files;
    row_norm none = {.kind = NORM_NONE};
    if (!has_experts) {
        uint32_t width =
            source_count(files, NAMES("intermediate_size", NULL), 0, 1, BUILDER_MAX_WIDTH);
        decoder_emit_feed_forward(d, none, width, d->output);
        return;
    }
    mixture_style style = usual_mixture;
    style.renormalise = source_flag(files, NAMES("norm_topk_prob", "expert_weights_norm"), true);
    mixture_emit(d, &style, none);
}

/* ---- The tower ---- */

/* GGUF does not say, and its models have the sigmoid. */
static bool read_gate_is_sigmoid(source *files)
{
    const char *gate =
        source_string(files, NAMES("output_gate_type", NULL), files->is_gguf ? "sigmoid" : "silu");
    if (strcmp(gate, "sigmoid") != 0 && strcmp(gate, "silu") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "output_gate_type is %.40s, and baton runs sigmoid and silu", gate);
    return strcmp(gate, "sigmoid") == 0;
}

/* Published configs say "full_attention" for what transformers writes back as this. */
static bool layer_is_recurrent(source *files, uint32_t index)
{
    json_object *types = source_setting(files, NAMES("layer_types", NULL));
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    return !(type && strcmp(type, "indexed_attention") == 0) &&
           qwen35_layer_is_recurrent(files, index);
}

static void build(builder *b, bool has_experts)
{
    qwen_hybrid h = {.kind = has_experts ? QWEN35_MOE : QWEN35};
    decoder *d = &h.blocks;
    if (!qwen35_open(&h, b))
        return;
    h.delta.gate_is_sigmoid = read_gate_is_sigmoid(b->files);
    streams_open(d, NAMES("hc_count", "hyper_connection.count"));
    for (uint32_t i = 0; i < d->layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        qwen4_emit_ngrams(d, STATE_NGRAMS);
        op add = emit_mixer(d, NAMES("attn_hyper_connection", "hc_attn"), true);
        if (layer_is_recurrent(b->files, i))
            qwen35_emit_delta(&h, (row_norm){.kind = NORM_NONE});
        else
            emit_attention(d, h.attend);
        builder_emit(b, add);
        add = emit_mixer(d, NAMES("mlp_hyper_connection", "hc_ffn"), true);
        emit_feed_forward(d, has_experts);
        builder_emit(b, add);
        builder_end_layer(b, (state_group){STATE_PAGED, 0});
    }
    emit_mixer(d, NAMES("hyper_connection_mixer", "output_hc"), false);
    d->final_norm = NAMES(NULL, NULL);
    d->stream_is_normed = true;
    decoder_emit_head(d, 0);
}

static void build_dense(builder *b)
{
    build(b, false);
}

static void build_experts(builder *b)
{
    build(b, true);
}

#define QWEN4_DEFAULTS \
    QWEN35_DEFAULTS ", \"num_key_value_heads\": 2, \"hc_count\": 4, \"hc_lowrank\": 320"
#define EXPERT_DEFAULTS                                                                    \
    ", \"num_experts\": 512, \"num_experts_per_tok\": 10, \"moe_intermediate_size\": 512," \
    " \"shared_expert_intermediate_size\": 512"
#define INDEXER_DEFAULTS \
    ", \"indexer_head_dim\": 256, \"indexer_budget\": 2048, \"indexer_compress_ratio\": 4"

const family qwen4_exp_family = {
    .name = "qwen4exp",
    .architecture = {"qwen4_exp", "qwen4exp"},
    .other_model_types = {"qwen4_exp_text"},
    .config_defaults = "{" QWEN4_DEFAULTS EXPERT_DEFAULTS "}",
    .build = build_experts,
};

const family qwen4_moe_family = {
    .name = "qwen4moe",
    .architecture = {"qwen4_moe", NULL},
    .other_model_types = {"qwen4_moe_text"},
    .config_defaults =
        "{" QWEN4_DEFAULTS EXPERT_DEFAULTS INDEXER_DEFAULTS ", \"indexer_n_heads\": 4}",
    .build = build_experts,
};

const family qwen4_family = {
    .name = "qwen4",
    .architecture = {"qwen4", NULL},
    .other_model_types = {"qwen4_text"},
    .config_defaults = "{" QWEN4_DEFAULTS INDEXER_DEFAULTS
                       ", \"indexer_n_heads\": 16, \"intermediate_size\": 12288}",
    .build = build_dense,
};
