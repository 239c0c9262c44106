/* nomic-embed: BERT with RoPE in place of a table of positions, and a gated feed-forward block. Its
 * published configs have GPT-2's names for the settings, and transformers' own have BERT's. */
#include "base/numeric.h"
#include "model/families/encoder/blocks.h"
#include "model/families/family.h"

#define WORDS NAMES("embeddings.word_embeddings", "token_embd")

static void refuse_variants(source *files)
{
    static const char *const flags[] = {
        "prenorm",      "parallel_block",         "use_rms_norm",
        "causal",       "qkv_proj_bias",          "mlp_fc1_bias",
        "mlp_fc2_bias", "rotary_emb_interleaved", "rotary_emb_scale_base"};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        source_expect(files, NAMES(flags[i], NULL), false, "that in nomic-bert");
    source_expect(files, NAMES("moe_every_n_layers", NULL), 0, "experts in this family");
    source_expect(files, NAMES("rotary_emb_fraction", NULL), 1, "partial RoPE in this family");
    const char *function = source_string(files, NAMES("activation_function", NULL), "swiglu");
    if (strcmp(function, "swiglu") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "activation_function is %.40s, and baton runs swiglu", function);
}

/* Dynamic scaling starts only beyond the positions that the model was trained on, and the context
 * ends there. */
static const rope *read_rope(const bert *m)
{
    builder *b = m->builder;
    source *files = b->files;
    uint32_t positions = source_count(files, NAMES("max_position_embeddings", "context_length"),
                                      2048, 1, BUILDER_MAX_CONTEXT);
    b->model->trained_context = source_count(files, NAMES("max_trained_positions", NULL), positions,
                                             1, BUILDER_MAX_CONTEXT);
    if (strcmp(source_string(files, NAMES("rope_type", NULL), ""), "dynamic") == 0)
        source_set(files, "rope_type", json_object_new_string("default"));
    if (!files->is_gguf && !source_setting(files, NAMES("rope_theta", NULL)))
        source_set(files, "rope_theta",
                   json_object_get(source_setting(files, NAMES("rotary_emb_base", NULL))));
    return bert_rope(m);
}

static void emit_input(const bert *m)
{
    builder *b = m->builder;
    embed_op words = {.table = builder_token_matrix(b, WORDS, m->width)};
    embed_op types = {.table = builder_token_matrix(
                          b, NAMES("embeddings.token_type_embeddings", "token_types"), m->width),
                      .index = EMBED_CONSTANT,
                      .accumulate = true};
    builder_emit(b, (op){.kind = OP_EMBED, .embed = words});
    builder_emit(b, (op){.kind = OP_EMBED, .embed = types});
    bert_emit_norm(m, NAMES("emb_ln", "token_embd_norm"));
    b->model->tower.input = builder_take_ops(b);
}

static void emit_residual(const bert *m, names name, value_id input, names norm)
{
    bert_emit_projection(m, input, bert_projection(m, name, input, VALUE_STREAM, false));
    bert_emit_norm(m, norm);
}

static void emit_layer(const bert *m)
{
    builder *b = m->builder;
    bert_emit_fused_qkv(m, NAMES("attn.Wqkv", "attn_qkv"), (row_norm){0}, false);
    builder_emit(b, (op){.kind = OP_ATTEND_WHOLE, .attend_whole = m->attend});
    emit_residual(m, NAMES("attn.out_proj", "attn_output"), m->attend.output,
                  NAMES("norm1", "attn_output_norm"));
    uint32_t rows = b->model->tower.value_widths[m->hidden];
    gated_op gated = {.input = VALUE_STREAM, .output = m->hidden, .activation = m->activation};
    gated.gate = builder_matrix(b, NAMES("mlp.fc12", "ffn_gate"), rows, m->width);
    gated.up = builder_matrix(b, NAMES("mlp.fc11", "ffn_up"), rows, m->width);
    builder_emit(b, (op){.kind = OP_GATED, .gated = gated});
    emit_residual(m, NAMES("mlp.fc2", "ffn_down"), m->hidden, NAMES("norm2", "layer_output_norm"));
}

static void build(builder *b)
{
    static const bert_keys published = {
        "n_embd", "n_head", "n_inner", "n_layer", "layer_norm_epsilon", "hidden_act"};
    refuse_variants(b->files);
    bool is_published = source_setting(b->files, NAMES(published.width, NULL));
    bert m = bert_open(b, is_published ? &published : &bert_usual_keys, "bert.", WORDS);
    if (m.summary == SUMMARY_RANK)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED, "baton does not rerank with nomic-bert");
    m.attend.rope = read_rope(&m);
    b->layer_prefix.folder = "encoder.layers";
    emit_input(&m);
    for (uint32_t i = 0; i < m.layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        emit_layer(&m);
        bert_end_layer(&m);
    }
    embedder_emit_head(b, (row_norm){0});
}

const family nomic_bert_family = {
    .name = "nomic-bert",
    .architecture = {"nomic_bert", "nomic-bert"},
    .config_defaults = "{" BERT_DEFAULTS ", \"hidden_act\": \"silu\", \"rotary_emb_base\": 1000}",
    .gguf_defaults = "{\"hidden_activation\": \"silu\", \"rope.freq_base\": 1000}",
    .build = build,
};
