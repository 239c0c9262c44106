/* T5 and Flan-T5, as one tower: the encoder's layers, and then the decoder's. In the encoder's
 * step a decoder layer only stores the keys and values that it will attend across to. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "model/builder/embedder.h"
#include "model/families/encoder/relative_bias.h"
#include "model/families/family.h"

#define MAX_BUCKETS 1024
#define MAX_DISTANCE 8192
/* Its positions are relative, so it has no last one. This leaves room for a long input and a reply.
 */
#define CONTEXT_FACTOR 4

/* It was trained on bare text. Only a conversation needs to say who spoke. */
#define PLAIN_TEMPLATE                                                                \
    "{%- set dialogue = messages | selectattr('role', 'eq', 'assistant') | list -%}"  \
    "{%- for message in messages -%}"                                                 \
    "{{ ' ' if not loop.first }}"                                                     \
    "{{ message.role | capitalize ~ ': ' if dialogue and message.role != 'system' }}" \
    "{{ message.content or '' }}"                                                     \
    "{%- endfor -%}"                                                                  \
    "{{ ' Assistant:' if dialogue and add_generation_prompt }}{{ eos_token }}"

typedef struct {
    builder *builder;
    uint32_t width;
    float epsilon;
    bool gated;
    activation activation;
    attend_op attend; /* All that its three kinds of attention have in common. */
    value_id hidden;

    /* Of the ops being emitted. */
    op_pass pass;
    bool in_decoder;
    uint32_t block;
    char name[96];
} t5;

static void read_feed_forward(t5 *m)
{
    source *files = m->builder->files;
    bool has_gate = builder_has(m->builder, NAMES(NULL, "enc.blk.0.ffn_gate"));
    const char *kind =
        source_string(files, NAMES("feed_forward_proj", NULL), has_gate ? "gated-gelu" : "relu");
    m->gated = strncmp(kind, "gated-", strlen("gated-")) == 0;
    const char *function =
        strcmp(kind, "gated-gelu") == 0 ? "gelu_new" : kind + m->gated * strlen("gated-");
    m->activation = builder_activation(m->builder, NAMES("dense_act_fn", NULL), function);
    m->hidden = builder_value(m->builder, source_count(files, NAMES("d_ff", "feed_forward_length"),
                                                       0, 1, BUILDER_MAX_WIDTH));
}

static void read_settings(t5 *m)
{
    builder *b = m->builder;
    source *files = b->files;
    if (files->embedding.summary != SUMMARY_NONE)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "is T5 as an embedder, which baton does not run");
    m->width = source_count(files, NAMES("d_model", "embedding_length"), 0, 1, BUILDER_MAX_WIDTH);
    m->epsilon = (float)source_number(
        files, NAMES("layer_norm_epsilon", "attention.layer_norm_rms_epsilon"), 1e-6, 1e-30, 1);
    uint32_t heads =
        source_count(files, NAMES("num_heads", "attention.head_count"), 0, 1, BUILDER_MAX_HEADS);
    uint32_t size = source_count(files, NAMES("d_kv", "attention.key_length"), 0, 1, MAX_HEAD_SIZE);
    uint32_t trained =
        source_count(files, NAMES("n_positions", "context_length"), 512, 1, BUILDER_MAX_WIDTH);
    b->model->trained_context = MIN(trained * CONTEXT_FACTOR, WHOLE_MAX_TOKENS);
    b->model->decoder_start = (baton_token)source_count(
        files, NAMES("decoder_start_token_id", "decoder_start_token_id"), 0, 0, INT32_MAX);
    builder_value(b, m->width);
    m->attend = (attend_op){
        .heads = heads, .kv_heads = heads, .key_size = size, .value_size = size, .scale = 1};
    m->attend.query = builder_value(b, heads * size);
    m->attend.key = builder_value(b, heads * size);
    m->attend.value = builder_value(b, heads * size);
    m->attend.output = builder_value(b, heads * size);
    read_feed_forward(m);
}

/* A tensor of the current block. The result lasts until the next call. */
static names in_block(t5 *m, uint32_t part, const char *folder, const char *gguf)
{
    if (m->builder->files->is_gguf)
        snprintf(m->name, sizeof m->name, "%s.blk.%u.%s", m->in_decoder ? "dec" : "enc", m->block,
                 gguf);
    else
        snprintf(m->name, sizeof m->name, "%s.block.%u.layer.%u.%s",
                 m->in_decoder ? "decoder" : "encoder", m->block, part, folder);
    return NAMES(m->name, m->name);
}

/* The first block has the bias of all. */
static position_bias read_bias(t5 *m)
{
    source *files = m->builder->files;
    uint32_t buckets = source_count(
        files, NAMES("relative_attention_num_buckets", "attention.relative_buckets_count"), 32, 4,
        MAX_BUCKETS);
    uint32_t reach = source_count(files, NAMES("relative_attention_max_distance", NULL), 128,
                                  buckets / 2 + 1, MAX_DISTANCE);
    names name =
        in_block(m, 0, "SelfAttention.relative_attention_bias.weight", "attn_rel_b.weight");
    return relative_bias_read(m->builder, name,
                              (bias_shape){m->attend.heads, buckets, reach, !m->in_decoder});
}

/* ---- Blocks ---- */

static void emit(const t5 *m, op next)
{
    next.pass = m->pass;
    builder_emit(m->builder, next);
}

static row_norm read_norm(const t5 *m, names name)
{
    return (row_norm){NORM_RMS, m->epsilon, builder_vector(m->builder, name, m->width), NULL};
}

/* What goes to the stream is added to it. */
static projection read_projection(const t5 *m, names name, value_id input, value_id output)
{
    const uint32_t *widths = m->builder->model->tower.value_widths;
    return (projection){.matrix = builder_matrix(m->builder, name, widths[output], widths[input]),
                        .output = output,
                        .accumulate = output == VALUE_STREAM};
}

static void emit_residual(const t5 *m, names name, value_id input)
{
    projection part = read_projection(m, name, input, VALUE_STREAM);
    emit(m,
         (op){.kind = OP_PROJECT, .project = {.input = input, .part_count = 1, .parts = {part}}});
}

static void emit_self_attention(t5 *m, position_bias bias)
{
    attend_op attend = m->attend;
    project_op qkv = {.input = VALUE_STREAM, .part_count = 3};
    qkv.norm = read_norm(m, in_block(m, 0, "layer_norm", "attn_norm"));
    qkv.parts[0] =
        read_projection(m, in_block(m, 0, "SelfAttention.q", "attn_q"), VALUE_STREAM, attend.query);
    qkv.parts[1] =
        read_projection(m, in_block(m, 0, "SelfAttention.k", "attn_k"), VALUE_STREAM, attend.key);
    qkv.parts[2] =
        read_projection(m, in_block(m, 0, "SelfAttention.v", "attn_v"), VALUE_STREAM, attend.value);
    emit(m, (op){.kind = OP_PROJECT, .project = qkv});
    attend.mode = ATTEND_DECODER;
    attend.bias = bias;
    attend_whole_op whole = {attend.query, attend.key,      attend.value,    attend.output,
                             attend.heads, attend.kv_heads, attend.key_size, attend.value_size,
                             attend.scale, .bias = bias};
    emit(m, m->in_decoder ? (op){.kind = OP_ATTEND, .attend = attend}
                          : (op){.kind = OP_ATTEND_WHOLE, .attend_whole = whole});
    emit_residual(m, in_block(m, 0, "SelfAttention.o", "attn_o"), attend.output);
}

static void emit_cross_attention(t5 *m, row_norm encoder_norm)
{
    attend_op attend = m->attend;
    project_op stored = {.input = VALUE_STREAM, .norm = encoder_norm, .part_count = 2};
    stored.parts[0] = read_projection(m, in_block(m, 1, "EncDecAttention.k", "cross_attn_k"),
                                      VALUE_STREAM, attend.key);
    stored.parts[1] = read_projection(m, in_block(m, 1, "EncDecAttention.v", "cross_attn_v"),
                                      VALUE_STREAM, attend.value);
    attend.mode = ATTEND_STORE;
    builder_emit(m->builder, (op){.kind = OP_PROJECT, .pass = PASS_ENCODER, .project = stored});
    builder_emit(m->builder, (op){.kind = OP_ATTEND, .pass = PASS_ENCODER, .attend = attend});

    project_op query = {.input = VALUE_STREAM, .part_count = 1};
    query.norm = read_norm(m, in_block(m, 1, "layer_norm", "cross_attn_norm"));
    query.parts[0] = read_projection(m, in_block(m, 1, "EncDecAttention.q", "cross_attn_q"),
                                     VALUE_STREAM, attend.query);
    attend.mode = ATTEND_CROSS;
    emit(m, (op){.kind = OP_PROJECT, .project = query});
    emit(m, (op){.kind = OP_ATTEND, .attend = attend});
    emit_residual(m, in_block(m, 1, "EncDecAttention.o", "cross_attn_o"), attend.output);
}

static void emit_feed_forward(t5 *m)
{
    uint32_t part = m->in_decoder ? 2 : 1;
    row_norm norm = read_norm(m, in_block(m, part, "layer_norm", "ffn_norm"));
    names name =
        in_block(m, part, m->gated ? "DenseReluDense.wi_1" : "DenseReluDense.wi", "ffn_up");
    projection up = read_projection(m, name, VALUE_STREAM, m->hidden);
    if (m->gated) {
        name = in_block(m, part, "DenseReluDense.wi_0", "ffn_gate");
        gated_op gated = {.input = VALUE_STREAM,
                          .norm = norm,
                          .gate = read_projection(m, name, VALUE_STREAM, m->hidden).matrix,
                          .up = up.matrix,
                          .output = m->hidden,
                          .activation = m->activation};
        emit(m, (op){.kind = OP_GATED, .gated = gated});
    } else {
        up.activation = m->activation;
        emit(m, (op){.kind = OP_PROJECT, .project = {VALUE_STREAM, norm, 1, {up}}});
    }
    emit_residual(m, in_block(m, part, "DenseReluDense.wo", "ffn_down"), m->hidden);
}

static void emit_stack(t5 *m, op_pass pass, uint32_t blocks)
{
    row_norm encoder_norm = read_norm(m, NAMES("encoder.final_layer_norm", "enc.output_norm"));
    m->pass = pass;
    m->in_decoder = pass == PASS_DECODER;
    m->block = 0;
    position_bias bias = read_bias(m);
    for (; m->block < blocks && !m->builder->files->failed; m->block++) {
        emit_self_attention(m, bias);
        if (m->in_decoder)
            emit_cross_attention(m, encoder_norm);
        emit_feed_forward(m);
        builder_end_layer(m->builder, (state_group){.kind = STATE_PAGED});
    }
}

/* The first T5 ties its head to the table, and scales it down. */
static void emit_head(t5 *m, const weight *table)
{
    builder *b = m->builder;
    names name = NAMES("lm_head", "output");
    bool tied = builder_adds_nothing(b, name, table);
    bool scaled =
        source_flag(b->files, NAMES("tie_word_embeddings", NULL), tied || !b->files->is_gguf);
    scaled = source_flag(b->files, NAMES("scale_decoder_outputs", NULL), scaled);
    const weight *matrix = tied ? table : builder_token_matrix(b, name, m->width);
    if (matrix && matrix->rows != table->rows)
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s has %u rows, but %s has %u",
                    matrix->name, matrix->rows, table->name, table->rows);
    combine_op last = {.input = VALUE_STREAM,
                       .norm = read_norm(m, NAMES("decoder.final_layer_norm", "dec.output_norm")),
                       .scale = scaled ? (float)(1 / sqrt(m->width)) : 0,
                       .output = VALUE_STREAM};
    projection logits = {.matrix = matrix, .output = builder_value(b, table->rows)};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = last});
    builder_emit(b, (op){.kind = OP_PROJECT,
                         .project = {.input = VALUE_STREAM, .part_count = 1, .parts = {logits}}});
    b->model->tower.result = logits.output;
    b->model->tower.head = builder_take_ops(b);
}

static void build_t5(builder *b)
{
    source *files = b->files;
    embedder_keep_precision(b); /* Q8_0 changes Flan-T5's greedy text. */
    t5 m = {.builder = b};
    read_settings(&m);
    const weight *table = builder_token_matrix(b, NAMES("shared", "token_embd"), m.width);
    uint32_t layers =
        source_count(files, NAMES("num_layers", "block_count"), 0, 1, BUILDER_MAX_LAYERS / 2);
    uint32_t decoder_layers =
        source_count(files, NAMES("num_decoder_layers", "decoder_block_count"), layers, 1,
                     BUILDER_MAX_LAYERS / 2);
    if (files->failed)
        return;
    if ((uint32_t)b->model->decoder_start >= table->rows)
        source_fail(files, BATON_ERROR_MODEL, "decoder_start_token_id is outside the vocabulary");
    builder_adds_nothing(b, NAMES("encoder.embed_tokens", NULL), table);
    builder_adds_nothing(b, NAMES("decoder.embed_tokens", NULL), table);
    /* Old checkpoints have a bias for cross-attention, which was never used. */
    builder_ignore(b, source_name(files, NAMES("*.EncDecAttention.relative_attention_bias.*",
                                               "*.cross_attn_rel_b.*")));
    builder_emit(b, (op){.kind = OP_EMBED, .embed = {.table = table, .output = VALUE_STREAM}});
    b->model->tower.input = builder_take_ops(b);
    b->model->tower.feed = FEED_ENCODER_FIRST;
    emit_stack(&m, PASS_ENCODER, layers);
    emit_stack(&m, PASS_DECODER, decoder_layers);
    emit_head(&m, table);
    if (!files->chat_template)
        files->chat_template = PLAIN_TEMPLATE;
}

const family t5_family = {
    .name = "t5",
    .architecture = {"t5", "t5"},
    .config_defaults = "{\"d_model\": 512, \"d_kv\": 64, \"d_ff\": 2048, \"num_layers\": 6,"
                       " \"num_heads\": 8}",
    .build = build_t5,
};
