/* ModernBERT: norms before the blocks, RoPE, a gated feed-forward block, and between the full
 * layers ones that see a window on either side. It embeds, or with a classification head reranks.
 */
#include "model/builder/rope.h"
#include "model/families/encoder/blocks.h"
#include "model/families/family.h"

#define WORDS NAMES("embeddings.tok_embeddings", "token_embd")
#define PERIOD NAMES("global_attn_every_n_layers", "attention.sliding_window_pattern")

/* The first of each period is the full one. */
static bool layer_slides(source *files, uint32_t index)
{
    json_object *types = source_setting(files, NAMES("layer_types", NULL));
    if (!types)
        return index % source_count(files, PERIOD, 3, 1, UINT32_MAX) != 0;
    const char *type = index < json_item_count(types)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    bool slides = type && strcmp(type, "sliding_attention") == 0;
    if (!slides && (!type || strcmp(type, "full_attention") != 0))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "layer_types gives layer %u neither full nor sliding attention", index);
    return slides;
}

static void adopt_setting(source *files, const char *key, const char *own_key)
{
    if (!files->is_gguf && !source_setting(files, NAMES(key, NULL)))
        source_set(files, key, json_object_get(source_setting(files, NAMES(own_key, NULL))));
}

/* Gives the full layers their RoPE, and returns the attention of the others. */
static attend_whole_op read_attention(bert *m)
{
    builder *b = m->builder;
    source *files = b->files;
    b->model->trained_context = source_count(
        files, NAMES("max_position_embeddings", "context_length"), 0, 1, BUILDER_MAX_CONTEXT);
    adopt_setting(files, "rope_theta", "global_rope_theta");
    adopt_setting(files, "rope_local_base_freq", "local_rope_theta");
    if (source_setting(files, NAMES("rope_scaling", NULL)))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "has a rope_scaling, and baton runs the sliding layers unscaled");
    m->attend.rope = bert_rope(m);
    attend_whole_op sliding = m->attend;
    sliding.rope = rope_build_sliding(b, sliding.key_size, ROPE_HALVES);
    sliding.window = source_count(files, NAMES("local_attention", "attention.sliding_window"), 0, 2,
                                  UINT32_MAX) /
                     2;
    return sliding;
}

static void emit_attention(const bert *m, attend_whole_op attend)
{
    builder *b = m->builder;
    bool has_bias = source_flag(b->files, NAMES("attention_bias", NULL), false);
    bool is_first = b->model->tower.layer_count == 0;
    row_norm norm = is_first ? (row_norm){0} : bert_norm(m, NAMES("attn_norm", "attn_norm"));
    bert_emit_fused_qkv(m, NAMES("attn.Wqkv", "attn_qkv"), norm, has_bias);
    builder_emit(b, (op){.kind = OP_ATTEND_WHOLE, .attend_whole = attend});
    bert_emit_projection(
        m, attend.output,
        bert_projection(m, NAMES("attn.Wo", "attn_output"), attend.output, VALUE_STREAM, has_bias));
}

static void emit_feed_forward(const bert *m)
{
    builder *b = m->builder;
    bool has_bias = source_flag(b->files, NAMES("mlp_bias", NULL), false);
    uint32_t rows = b->model->tower.value_widths[m->hidden];
    names first = NAMES("mlp.Wi", "ffn_up");
    const weight *both = builder_matrix(b, first, 2 * rows, m->width);
    const weight *biases = builder_bias(b, first, 2 * rows, has_bias);
    gated_op gated = {.input = VALUE_STREAM,
                      .norm = bert_norm(m, NAMES("mlp_norm", "ffn_norm")),
                      .gate = builder_rows(b, both, 0, rows, 1),
                      .up = builder_rows(b, both, rows, rows, 1),
                      .gate_bias = builder_columns(b, biases, 0, rows, 1),
                      .up_bias = builder_columns(b, biases, rows, rows, 1),
                      .output = m->hidden,
                      .activation = m->activation};
    builder_emit(b, (op){.kind = OP_GATED, .gated = gated});
    bert_emit_projection(
        m, m->hidden,
        bert_projection(m, NAMES("mlp.Wo", "ffn_down"), m->hidden, VALUE_STREAM, has_bias));
}

/* The first files of rerankers do not say, and theirs is the mean. */
static summary_kind read_classifier_pooling(source *files)
{
    if (files->is_gguf)
        return source_count(files, NAMES(NULL, "classifier.pooling_type"), SUMMARY_MEAN,
                            SUMMARY_MEAN, SUMMARY_FIRST);
    const char *name = source_string(files, NAMES("classifier_pooling", NULL), "cls");
    if (strcmp(name, "mean") != 0 && strcmp(name, "cls") != 0)
        source_fail(files, BATON_ERROR_MODEL, "classifier_pooling is %.40s, not cls or mean", name);
    return strcmp(name, "mean") == 0 ? SUMMARY_MEAN : SUMMARY_FIRST;
}

static void emit_classifier(const bert *m)
{
    builder *b = m->builder;
    b->folder_prefix = "";
    value_id pooled = builder_value(b, m->width);
    projection dense =
        bert_projection(m, NAMES("head.dense", "cls"), VALUE_STREAM, pooled,
                        source_flag(b->files, NAMES("classifier_bias", NULL), false));
    dense.activation =
        builder_activation(b, NAMES("classifier_activation", "classifier.activation"), "gelu");
    bert_emit_projection(m, VALUE_STREAM, dense);
    bert_emit_score(m, NAMES("classifier", "cls.output"), pooled,
                    bert_norm(m, NAMES("head.norm", "cls.norm")));
}

static void build(builder *b)
{
    static const bert_keys keys = {"hidden_size",       "num_attention_heads",
                                   "intermediate_size", "num_hidden_layers",
                                   "norm_eps",          "hidden_activation"};
    bert m = bert_open(b, &keys, "model.", WORDS);
    m.has_norm_biases = source_flag(b->files, NAMES("norm_bias", NULL), false);
    bool reranks = m.summary == SUMMARY_RANK;
    if (reranks)
        m.summary = read_classifier_pooling(b->files);
    attend_whole_op sliding = read_attention(&m);
    embed_op words = {.table = builder_token_matrix(b, WORDS, m.width)};
    builder_emit(b, (op){.kind = OP_EMBED, .embed = words});
    bert_emit_norm(&m, NAMES("embeddings.norm", "token_embd_norm"));
    b->model->tower.input = builder_take_ops(b);
    combine_op last = {.norm = bert_norm(&m, NAMES("final_norm", "output_norm"))};
    b->layer_prefix.folder = "layers";
    for (uint32_t i = 0; i < m.layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        emit_attention(&m, layer_slides(b->files, i) ? sliding : m.attend);
        emit_feed_forward(&m);
        if (i + 1 == m.layers)
            builder_emit(b, (op){.kind = OP_COMBINE, .combine = last});
        bert_end_layer(&m);
    }
    if (reranks)
        emit_classifier(&m);
    else
        embedder_emit_head(b, (row_norm){0});
}

const family modern_bert_family = {
    .name = "modern-bert",
    .architecture = {"modernbert", "modern-bert"},
    .config_defaults = "{\"hidden_size\": 768, \"num_hidden_layers\": 22,"
                       " \"num_attention_heads\": 12, \"intermediate_size\": 1152,"
                       " \"norm_eps\": 1e-5, \"max_position_embeddings\": 8192,"
                       " \"local_attention\": 128, \"global_rope_theta\": 160000}",
    .build = build,
};
