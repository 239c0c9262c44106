/* BERT, and RoBERTa with its relatives, which count positions from after the padding token. They
 * embed, or with a classification head rerank. All are "bert" in GGUF. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "model/builder/embedder.h"
#include "model/families/family.h"

#define MAX_HEADS 1024

typedef struct {
    builder *builder;
    uint32_t width;
    float epsilon;
    activation activation;
    attend_whole_op attend;
    value_id hidden;
} bert;

static uint32_t read_settings(bert *m)
{
    builder *b = m->builder;
    source *files = b->files;
    const char *positions =
        source_string(files, NAMES("position_embedding_type", NULL), "absolute");
    if (strcmp(positions, "absolute") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "position_embedding_type is %.40s, and baton runs absolute", positions);
    source_expect(files, NAMES("is_decoder", "attention.causal"), false, "BERT as a decoder");
    m->width =
        source_count(files, NAMES("hidden_size", "embedding_length"), 0, 1, BUILDER_MAX_WIDTH);
    m->epsilon = (float)source_number(
        files, NAMES("layer_norm_eps", "attention.layer_norm_epsilon"), 1e-12, 1e-30, 1);
    m->activation = builder_activation(m->builder, NAMES("hidden_act", NULL), "gelu");
    uint32_t heads =
        source_count(files, NAMES("num_attention_heads", "attention.head_count"), 0, 1, MAX_HEADS);
    if (m->width % heads != 0 || m->width / heads > MAX_HEAD_SIZE)
        source_fail(files, BATON_ERROR_MODEL, "a width of %u does not make %u heads of at most %d",
                    m->width, heads, MAX_HEAD_SIZE);
    builder_value(b, m->width);
    m->attend = (attend_whole_op){.heads = heads,
                                  .kv_heads = heads,
                                  .key_size = m->width / heads,
                                  .value_size = m->width / heads,
                                  .scale = (float)sqrt((double)heads / m->width)};
    m->attend.query = builder_value(b, m->width);
    m->attend.key = builder_value(b, m->width);
    m->attend.value = builder_value(b, m->width);
    m->attend.output = builder_value(b, m->width);
    m->hidden =
        builder_value(b, source_count(files, NAMES("intermediate_size", "feed_forward_length"), 0,
                                      1, BUILDER_MAX_WIDTH));
    return source_count(files, NAMES("num_hidden_layers", "block_count"), 0, 1, BUILDER_MAX_LAYERS);
}

/* The first checkpoints call a norm's two vectors gamma and beta. */
static void emit_norm(const bert *m, names name)
{
    builder *b = m->builder;
    row_norm norm = {.kind = NORM_LAYER, .epsilon = m->epsilon};
    if (b->files->is_gguf || builder_has(b, name)) {
        norm.gain = builder_vector(b, name, m->width);
        norm.bias = builder_bias(b, name, m->width, true);
    } else {
        char old_name[64];
        snprintf(old_name, sizeof old_name, "%s.gamma", name.folder);
        norm.gain = builder_tensor(b, NAMES(old_name, NULL), 1, m->width);
        snprintf(old_name, sizeof old_name, "%s.beta", name.folder);
        norm.bias = builder_tensor(b, NAMES(old_name, NULL), 1, m->width);
    }
    builder_emit(b, (op){.kind = OP_COMBINE,
                         .combine = {.input = VALUE_STREAM, .norm = norm, .output = VALUE_STREAM}});
}

/* What goes to the stream is added to it. */
static projection read_projection(const bert *m, names name, value_id input, value_id output)
{
    const uint32_t *widths = m->builder->model->tower.value_widths;
    projection part = {.output = output, .accumulate = output == VALUE_STREAM};
    part.matrix = builder_matrix(m->builder, name, widths[output], widths[input]);
    part.bias = builder_bias(m->builder, name, widths[output], true);
    return part;
}

static void emit_dense(const bert *m, names name, value_id input, value_id output,
                       activation function)
{
    project_op dense = {
        .input = input, .part_count = 1, .parts = {read_projection(m, name, input, output)}};
    dense.parts[0].activation = function;
    builder_emit(m->builder, (op){.kind = OP_PROJECT, .project = dense});
}

/* GGUF has lost the rows of the position table that come before the first. */
static void emit_input(const bert *m, uint32_t first_position)
{
    builder *b = m->builder;
    const weight *words =
        builder_token_matrix(b, NAMES("embeddings.word_embeddings", "token_embd"), m->width);
    const weight *types =
        builder_token_matrix(b, NAMES("embeddings.token_type_embeddings", "token_types"), m->width);
    const weight *positions =
        builder_token_matrix(b, NAMES("embeddings.position_embeddings", "position_embd"), m->width);
    if (b->files->failed)
        return;
    if (positions->rows <= first_position)
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s has no row after pad_token_id",
                    positions->name);
    b->model->trained_context = positions->rows - first_position;
    const embed_op lookups[] = {
        {.table = words},
        {.table = types,
         .index = types->rows > 1 ? EMBED_PART : EMBED_CONSTANT,
         .accumulate = true},
        {.table = positions,
         .index = EMBED_POSITION,
         .first_row = first_position,
         .accumulate = true},
    };
    for (size_t i = 0; i < COUNT_OF(lookups); i++)
        builder_emit(b, (op){.kind = OP_EMBED, .embed = lookups[i]});
    emit_norm(m, NAMES("embeddings.LayerNorm", "token_embd_norm"));
    b->model->tower.input = builder_take_ops(b);
}

static void emit_layer(const bert *m)
{
    const attend_whole_op *attend = &m->attend;
    project_op qkv = {.input = VALUE_STREAM, .part_count = 3};
    qkv.parts[0] =
        read_projection(m, NAMES("attention.self.query", "attn_q"), VALUE_STREAM, attend->query);
    qkv.parts[1] =
        read_projection(m, NAMES("attention.self.key", "attn_k"), VALUE_STREAM, attend->key);
    qkv.parts[2] =
        read_projection(m, NAMES("attention.self.value", "attn_v"), VALUE_STREAM, attend->value);
    builder_emit(m->builder, (op){.kind = OP_PROJECT, .project = qkv});
    builder_emit(m->builder, (op){.kind = OP_ATTEND_WHOLE, .attend_whole = *attend});
    emit_dense(m, NAMES("attention.output.dense", "attn_output"), attend->output, VALUE_STREAM,
               (activation){0});
    emit_norm(m, NAMES("attention.output.LayerNorm", "attn_output_norm"));
    emit_dense(m, NAMES("intermediate.dense", "ffn_up"), VALUE_STREAM, m->hidden, m->activation);
    emit_dense(m, NAMES("output.dense", "ffn_down"), m->hidden, VALUE_STREAM, (activation){0});
    emit_norm(m, NAMES("output.LayerNorm", "layer_output_norm"));
}

/* BERT's first dense layer is its pooler, and RoBERTa's is part of its classifier. */
static void emit_classifier(const bert *m)
{
    builder *b = m->builder;
    const char *body = b->folder_prefix;
    names first = NAMES("classifier.dense", "cls");
    names second = NAMES("classifier.out_proj", "cls.output");
    b->folder_prefix = "";
    if (!b->files->is_gguf && !builder_has(b, first)) {
        first.folder = "pooler.dense";
        second.folder = "classifier";
        b->folder_prefix = body;
    }
    if (b->files->is_gguf && !builder_has(b, first))
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "its classifier needs BERT's pooler, which the converter to GGUF leaves out; "
                    "use the model's safetensors");
    value_id pooled = builder_value(b, m->width);
    emit_dense(m, first, VALUE_STREAM, pooled, (activation){.kind = ACTIVATION_TANH});
    b->folder_prefix = "";
    const weight *labels = builder_token_matrix(b, second, m->width);
    if (labels && labels->rows != 1)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "classifies into %u labels, and baton runs rerankers, which have one",
                    labels->rows);
    if (!tokenizer_has_pairs(b->files->tokenizer))
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "its tokenizer does not say how to join a query and a document");
    b->model->tower.result = builder_value(b, 1);
    emit_dense(m, second, pooled, b->model->tower.result, (activation){0});
    b->model->tower.head = builder_take_ops(b);
    b->model->purpose = BATON_PURPOSE_RERANK;
    b->model->normalises = b->files->embedding.squashes;
}

/* A model that says nothing is pooled by its mean, as sentence-transformers does it. */
static summary_kind choose_summary(builder *b)
{
    if (b->files->embedding.summary != SUMMARY_NONE)
        return b->files->embedding.summary;
    bool classifies = builder_has(b, NAMES("classifier", "cls.output")) ||
                      builder_has(b, NAMES("classifier.out_proj", NULL));
    return classifies ? SUMMARY_RANK : SUMMARY_MEAN;
}

static void build(builder *b, const char *body, uint32_t first_position)
{
    static const char *const unused[] = {"*.position_ids", "*.token_type_ids", "*pooler.*",
                                         "cls.*",          "lm_head.*",        "classifier.*"};
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        builder_ignore(b, unused[i]);
    embedder_keep_precision(b);
    bert m = {.builder = b};
    uint32_t layers = read_settings(&m);
    summary_kind summary = choose_summary(b);
    b->layer_prefix.folder = "encoder.layer";
    if (!builder_has(b, NAMES("embeddings.word_embeddings", "token_embd")))
        b->folder_prefix = body;
    emit_input(&m, first_position);
    for (uint32_t i = 0; i < layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        emit_layer(&m);
        if (i + 1 == layers)
            embedder_emit_pooling(b, summary);
        builder_end_layer(b, (state_group){.kind = STATE_PAGED});
    }
    if (summary == SUMMARY_RANK)
        emit_classifier(&m);
    else
        embedder_emit_head(b, (row_norm){0});
}

static void build_bert(builder *b)
{
    build(b, "bert.", 0);
}

static void build_roberta(builder *b)
{
    build(b, "roberta.",
          source_count(b->files, NAMES("pad_token_id", NULL), 1, 0, BUILDER_MAX_WIDTH) + 1);
}

#define BERT_DEFAULTS                                                                \
    "{\"hidden_size\": 768, \"num_hidden_layers\": 12, \"num_attention_heads\": 12," \
    " \"intermediate_size\": 3072}"

const family bert_family = {
    .name = "bert",
    .architecture = {"bert", "bert"},
    .config_defaults = BERT_DEFAULTS,
    .build = build_bert,
};

const family roberta_family = {
    .name = "bert",
    .architecture = {"roberta", NULL},
    .config_defaults = BERT_DEFAULTS,
    .build = build_roberta,
    .other_model_types = {"xlm-roberta", "camembert"},
};
