/* BERT, and the encoders that differ from it in little but names. RoBERTa and MPNet count positions
 * from after the padding token; MPNet adds a bias by distance, and neither it nor DistilBERT has
 * token types. They embed, or with a classification head rerank. All are "bert" in GGUF. */
#include "model/families/encoder/blocks.h"
#include "model/families/encoder/relative_bias.h"
#include "model/families/family.h"

#define WORDS NAMES("embeddings.word_embeddings", "token_embd")
#define TYPES NAMES("embeddings.token_type_embeddings", "token_types")

/* A folder's names. */
typedef struct {
    const char *layers;
    const char *qkv[3];
    const char *output;
    const char *first_norm;
    const char *up;
    const char *down;
    const char *second_norm;
} layer_names;

typedef struct {
    const char *body;
    const bert_keys *keys;
    const layer_names *parts;
    uint32_t first_position;
    bool has_types;
    bool has_relative_bias;
    activation_kind classifier_activation;
} bert_style;

static const layer_names usual_parts = {
    .layers = "encoder.layer",
    .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .output = "attention.output.dense",
    .first_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .second_norm = "output.LayerNorm",
};

static void emit_lookup(const bert *m, embed_op lookup)
{
    builder_emit(m->builder, (op){.kind = OP_EMBED, .embed = lookup});
}

/* GGUF has lost the rows of the position table that come before the first. */
static void emit_input(const bert *m, const bert_style *style)
{
    builder *b = m->builder;
    const char *kind = source_string(b->files, NAMES("position_embedding_type", NULL), "absolute");
    if (strcmp(kind, "absolute") != 0)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "position_embedding_type is %.40s, and baton runs absolute", kind);
    const weight *words = builder_token_matrix(b, WORDS, m->width);
    const weight *types = style->has_types ? builder_token_matrix(b, TYPES, m->width) : NULL;
    const weight *positions =
        builder_token_matrix(b, NAMES("embeddings.position_embeddings", "position_embd"), m->width);
    if (b->files->failed)
        return;
    if (positions->rows <= style->first_position)
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s has no row after pad_token_id",
                    positions->name);
    b->model->trained_context = positions->rows - style->first_position;
    emit_lookup(m, (embed_op){.table = words});
    if (types)
        emit_lookup(m, (embed_op){.table = types,
                                  .index = types->rows > 1 ? EMBED_PART : EMBED_CONSTANT,
                                  .accumulate = true});
    emit_lookup(m, (embed_op){.table = positions,
                              .index = EMBED_POSITION,
                              .first_row = style->first_position,
                              .accumulate = true});
    bert_emit_norm(m, NAMES("embeddings.LayerNorm", "token_embd_norm"));
    b->model->tower.input = builder_take_ops(b);
}

static void emit_dense(const bert *m, names name, value_id input, value_id output,
                       activation_kind function)
{
    projection part = bert_projection(m, name, input, output, true);
    part.activation.kind = function;
    bert_emit_projection(m, input, part);
}

static void emit_layer(const bert *m, const layer_names *parts)
{
    static const char *const in_gguf[] = {"attn_q", "attn_k", "attn_v"};
    const attend_whole_op *attend = &m->attend;
    const value_id outputs[] = {attend->query, attend->key, attend->value};
    project_op qkv = {.input = VALUE_STREAM, .part_count = 3};
    for (size_t i = 0; i < qkv.part_count; i++)
        qkv.parts[i] =
            bert_projection(m, NAMES(parts->qkv[i], in_gguf[i]), VALUE_STREAM, outputs[i], true);
    builder_emit(m->builder, (op){.kind = OP_PROJECT, .project = qkv});
    builder_emit(m->builder, (op){.kind = OP_ATTEND_WHOLE, .attend_whole = *attend});
    emit_dense(m, NAMES(parts->output, "attn_output"), attend->output, VALUE_STREAM,
               ACTIVATION_NONE);
    bert_emit_norm(m, NAMES(parts->first_norm, "attn_output_norm"));
    emit_dense(m, NAMES(parts->up, "ffn_up"), VALUE_STREAM, m->hidden, m->activation.kind);
    emit_dense(m, NAMES(parts->down, "ffn_down"), m->hidden, VALUE_STREAM, ACTIVATION_NONE);
    bert_emit_norm(m, NAMES(parts->second_norm, "layer_output_norm"));
}

/* BERT's first dense layer is its pooler, and the others' is part of the classifier. */
static void emit_classifier(const bert *m, activation_kind function)
{
    builder *b = m->builder;
    const char *body = b->folder_prefix;
    names first = NAMES("classifier.dense", "cls");
    names second = NAMES("classifier.out_proj", "cls.output");
    b->folder_prefix = "";
    if (!b->files->is_gguf && !builder_has(b, first)) {
        bool is_outside = builder_has(b, NAMES("pre_classifier", NULL));
        first.folder = is_outside ? "pre_classifier" : "pooler.dense";
        second.folder = "classifier";
        b->folder_prefix = is_outside ? "" : body;
    }
    if (b->files->is_gguf && !builder_has(b, first))
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "its classifier needs BERT's pooler, which the converter to GGUF leaves out; "
                    "use the model's safetensors");
    value_id pooled = builder_value(b, m->width);
    emit_dense(m, first, VALUE_STREAM, pooled, function);
    bert_emit_score(m, second, pooled, (row_norm){0});
}

static void build(builder *b, const bert_style *style)
{
    bert m = bert_open(b, style->keys, style->body, WORDS);
    b->layer_prefix.folder = style->parts->layers;
    /* transformers' MPNet takes these two numbers from no config. */
    if (style->has_relative_bias)
        m.attend.bias = relative_bias_read(
            b, NAMES("encoder.relative_attention_bias.weight", NULL),
            (bias_shape){.heads = m.attend.heads, .buckets = 32, .reach = 128, .is_two_way = true});
    emit_input(&m, style);
    for (uint32_t i = 0; i < m.layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        emit_layer(&m, style->parts);
        bert_end_layer(&m);
    }
    if (m.summary == SUMMARY_RANK)
        emit_classifier(&m, style->classifier_activation);
    else
        embedder_emit_head(b, (row_norm){0});
}

static void build_distilbert(builder *b)
{
    static const bert_keys keys = {"dim", "n_heads", "hidden_dim", "n_layers", NULL, "activation"};
    static const layer_names parts = {
        .layers = "transformer.layer",
        .qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
        .output = "attention.out_lin",
        .first_norm = "sa_layer_norm",
        .up = "ffn.lin1",
        .down = "ffn.lin2",
        .second_norm = "output_layer_norm",
    };
    build(b, &(bert_style){"distilbert.", &keys, &parts, .classifier_activation = ACTIVATION_RELU});
}

/* In GGUF, DistilBERT is known by its lack of token types. */
static void build_bert(builder *b)
{
    if (b->files->is_gguf && !builder_has(b, TYPES))
        build_distilbert(b);
    else
        build(b, &(bert_style){"bert.", &bert_usual_keys, &usual_parts, .has_types = true,
                               .classifier_activation = ACTIVATION_TANH});
}

static void build_roberta(builder *b)
{
    uint32_t padding = source_count(b->files, NAMES("pad_token_id", NULL), 1, 0, BUILDER_MAX_WIDTH);
    build(b,
          &(bert_style){"roberta.", &bert_usual_keys, &usual_parts, .first_position = padding + 1,
                        .has_types = true, .classifier_activation = ACTIVATION_TANH});
}

static void build_mpnet(builder *b)
{
    static const layer_names parts = {
        .layers = "encoder.layer",
        .qkv = {"attention.attn.q", "attention.attn.k", "attention.attn.v"},
        .output = "attention.attn.o",
        .first_norm = "attention.LayerNorm",
        .up = "intermediate.dense",
        .down = "output.dense",
        .second_norm = "output.LayerNorm",
    };
    build(b, &(bert_style){"mpnet.", &bert_usual_keys, &parts, .first_position = 2,
                           .has_relative_bias = true, .classifier_activation = ACTIVATION_TANH});
}

const family bert_family = {
    .name = "bert",
    .architecture = {"bert", "bert"},
    .config_defaults = "{" BERT_DEFAULTS "}",
    .build = build_bert,
};

const family roberta_family = {
    .name = "bert",
    .architecture = {"roberta", NULL},
    .config_defaults = "{" BERT_DEFAULTS "}",
    .build = build_roberta,
    .other_model_types = {"xlm-roberta", "camembert"},
};

const family distilbert_family = {
    .name = "bert",
    .architecture = {"distilbert", NULL},
    .config_defaults = "{\"dim\": 768, \"n_layers\": 6, \"n_heads\": 12, \"hidden_dim\": 3072}",
    .build = build_distilbert,
};

const family mpnet_family = {
    .name = "mpnet",
    .architecture = {"mpnet", NULL},
    .config_defaults = "{" BERT_DEFAULTS "}",
    .build = build_mpnet,
};
