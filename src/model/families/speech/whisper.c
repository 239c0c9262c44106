/* Whisper, as one tower: two convolutions, the encoder's layers, and then the decoder's. In the
 * encoder's step a decoder layer only stores the keys and values that it will attend across to. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "media/audio/mel.h"
#include "model/builder/embedder.h"
#include "model/families/family.h"
#include "model/families/speech/whisper_settings.h"

#define EPSILON 1e-5f
#define LEAST_POSITIONS 16
#define MOST_POSITIONS (WHOLE_MAX_TOKENS / 2)

typedef struct {
    builder *builder;
    speech_description *speech;
    uint32_t width;
    activation activation;
    attend_op attend;

    /* Of the ops being emitted. */
    op_pass pass;
    const char *stack; /* "encoder" or "decoder" */
    char prefix[64];
} whisper;

static void emit(const whisper *m, op next)
{
    next.pass = m->pass;
    builder_emit(m->builder, next);
}

/* The ops that follow belong to this stack, and their tensors are its own. */
static void enter(whisper *m, op_pass pass)
{
    m->pass = pass;
    m->stack = pass == PASS_ENCODER ? "encoder" : "decoder";
    snprintf(m->prefix, sizeof m->prefix, "model.%s.", m->stack);
}

static uint32_t stack_count(const whisper *m, const char *setting, uint32_t most)
{
    char key[48];
    snprintf(key, sizeof key, "%s_%s", m->stack, setting);
    return source_count(m->builder->files, NAMES(key, NULL), 0, 1, most);
}

static row_norm read_norm(const whisper *m, const char *name)
{
    return (row_norm){NORM_LAYER, EPSILON, builder_vector(m->builder, NAMES(name, NULL), m->width),
                      builder_bias(m->builder, NAMES(name, NULL), m->width, true)};
}

/* What goes to the stream is added to it. Only keys have no bias. */
static projection read_projection(const whisper *m, const char *name, value_id input,
                                  value_id output)
{
    builder *b = m->builder;
    const uint32_t *widths = b->model->tower.value_widths;
    return (projection){
        .matrix = builder_matrix(b, NAMES(name, NULL), widths[output], widths[input]),
        .bias = builder_bias(b, NAMES(name, NULL), widths[output], !strstr(name, "k_proj")),
        .output = output,
        .accumulate = output == VALUE_STREAM};
}

static void emit_product(const whisper *m, value_id input, row_norm norm, projection part)
{
    emit(m, (op){.kind = OP_PROJECT, .project = {input, norm, 1, {part}}});
}

static void emit_residual(const whisper *m, const char *name, value_id input)
{
    emit_product(m, input, (row_norm){0}, read_projection(m, name, input, VALUE_STREAM));
}

/* ---- Inputs ---- */

static void emit_convolution(const whisper *m, const char *name, unfold_op unfold, value_id output)
{
    builder *b = m->builder;
    uint32_t columns = unfold.channels * UNFOLD_TAPS;
    unfold.output = builder_scratch(b, "taps", columns);
    projection part = {
        .matrix = builder_convolution(b, NAMES(name, NULL), m->width, unfold.channels, UNFOLD_TAPS),
        .bias = builder_bias(b, NAMES(name, NULL), m->width, true),
        .output = output,
        .activation = {.kind = ACTIVATION_GELU}};
    emit(m, (op){.kind = OP_UNFOLD, .unfold = unfold});
    emit_product(m, unfold.output, (row_norm){0}, part);
}

/* A row starts as two frames. The first convolution runs at each of them, and the second, whose
 * stride is two, at the earlier one. */
static void emit_convolutions(const whisper *m)
{
    uint32_t bands = m->speech->bands;
    value_id even = m->attend.query, odd = m->attend.key;
    unfold_tap before = {VALUE_STREAM, bands, -1}, first = {VALUE_STREAM, 0, 0};
    unfold_tap second = {VALUE_STREAM, bands, 0}, after = {VALUE_STREAM, 0, 1};
    emit_convolution(m, "conv1", (unfold_op){{before, first, second}, .channels = bands}, even);
    emit_convolution(m, "conv1", (unfold_op){{first, second, after}, .channels = bands}, odd);
    unfold_op strided = {{{odd, 0, -1}, {even, 0, 0}, {odd, 0, 0}}, .channels = m->width};
    emit_convolution(m, "conv2", strided, VALUE_STREAM);
}

static void emit_positions(const whisper *m, embed_index index, uint32_t count)
{
    const weight *table =
        builder_tensor(m->builder, NAMES("embed_positions.weight", NULL), count, m->width);
    emit(m, (op){.kind = OP_EMBED,
                 .embed = {table, .output = VALUE_STREAM, .index = index, .accumulate = true}});
}

/* ---- Layers ---- */

static void emit_self_attention(const whisper *m)
{
    attend_op attend = m->attend;
    project_op qkv = {VALUE_STREAM, read_norm(m, "self_attn_layer_norm"), .part_count = 3};
    qkv.parts[0] = read_projection(m, "self_attn.q_proj", VALUE_STREAM, attend.query);
    qkv.parts[1] = read_projection(m, "self_attn.k_proj", VALUE_STREAM, attend.key);
    qkv.parts[2] = read_projection(m, "self_attn.v_proj", VALUE_STREAM, attend.value);
    emit(m, (op){.kind = OP_PROJECT, .project = qkv});
    attend.mode = ATTEND_DECODER;
    attend_whole_op whole = {.query = attend.query,
                             .key = attend.key,
                             .value = attend.value,
                             .output = attend.output,
                             .heads = attend.heads,
                             .kv_heads = attend.heads,
                             .key_size = attend.key_size,
                             .value_size = attend.value_size,
                             .scale = attend.scale};
    emit(m, m->pass == PASS_DECODER ? (op){.kind = OP_ATTEND, .attend = attend}
                                    : (op){.kind = OP_ATTEND_WHOLE, .attend_whole = whole});
    emit_residual(m, "self_attn.out_proj", attend.output);
}

static void emit_cross_attention(const whisper *m, row_norm encoder_norm)
{
    attend_op attend = m->attend;
    project_op stored = {VALUE_STREAM, encoder_norm, .part_count = 2};
    stored.parts[0] = read_projection(m, "encoder_attn.k_proj", VALUE_STREAM, attend.key);
    stored.parts[1] = read_projection(m, "encoder_attn.v_proj", VALUE_STREAM, attend.value);
    attend.mode = ATTEND_STORE;
    builder_emit(m->builder, (op){.kind = OP_PROJECT, .pass = PASS_ENCODER, .project = stored});
    builder_emit(m->builder, (op){.kind = OP_ATTEND, .pass = PASS_ENCODER, .attend = attend});

    row_norm norm = read_norm(m, "encoder_attn_layer_norm");
    emit_product(m, VALUE_STREAM, norm,
                 read_projection(m, "encoder_attn.q_proj", VALUE_STREAM, attend.query));
    attend.mode = ATTEND_CROSS;
    emit(m, (op){.kind = OP_ATTEND, .attend = attend});
    emit_residual(m, "encoder_attn.out_proj", attend.output);
}

/* Returns the norm that ends the stack. */
static row_norm emit_stack(whisper *m, op_pass pass, row_norm encoder_norm)
{
    builder *b = m->builder;
    enter(m, pass);
    row_norm last_norm = read_norm(m, "layer_norm");
    uint32_t layers = stack_count(m, "layers", BUILDER_MAX_LAYERS / 2);
    uint32_t heads = stack_count(m, "attention_heads", BUILDER_MAX_HEADS);
    if (m->width % heads != 0 || m->width / heads > MAX_HEAD_SIZE)
        source_fail(b->files, BATON_ERROR_MODEL, "d_model does not split into %u heads of up to %d",
                    heads, MAX_HEAD_SIZE);
    m->attend.heads = m->attend.kv_heads = heads;
    m->attend.key_size = m->attend.value_size = m->width / heads;
    m->attend.scale = (float)(1 / sqrt(m->attend.key_size));
    value_id hidden = builder_scratch(b, "hidden", stack_count(m, "ffn_dim", BUILDER_MAX_WIDTH));
    for (uint32_t i = 0; i < layers && !b->files->failed; i++) {
        snprintf(m->prefix, sizeof m->prefix, "model.%s.layers.%u.", m->stack, i);
        emit_self_attention(m);
        if (pass == PASS_DECODER)
            emit_cross_attention(m, encoder_norm);
        projection up = read_projection(m, "fc1", VALUE_STREAM, hidden);
        up.activation = m->activation;
        emit_product(m, VALUE_STREAM, read_norm(m, "final_layer_norm"), up);
        emit_residual(m, "fc2", hidden);
        builder_end_layer(b, (state_group){.kind = STATE_PAGED});
    }
    return last_norm;
}

/* ---- The whole ---- */

static void read_sizes(whisper *m)
{
    builder *b = m->builder;
    source *files = b->files;
    speech_description *speech = m->speech;
    speech->bands = source_count(files, NAMES("num_mel_bins", NULL), 0, 1, MEL_MOST_BANDS);
    speech->window_rows = source_count(files, NAMES("max_source_positions", NULL), 0,
                                       LEAST_POSITIONS, MOST_POSITIONS);
    speech->longest_text = source_count(files, NAMES("max_target_positions", NULL), 0,
                                        LEAST_POSITIONS, MOST_POSITIONS);
    m->width = source_count(files, NAMES("d_model", NULL), 0, SPEECH_ROW_FRAMES * speech->bands,
                            BUILDER_MAX_WIDTH);
    m->activation = builder_activation(b, NAMES("activation_function", NULL), "gelu");
    builder_value(b, m->width);
    m->attend.query = builder_value(b, m->width);
    m->attend.key = builder_value(b, m->width);
    m->attend.value = builder_value(b, m->width);
    m->attend.output = builder_value(b, m->width);
}

static void emit_head(whisper *m, const weight *table, row_norm norm)
{
    builder *b = m->builder;
    names name = NAMES("proj_out", NULL);
    m->prefix[0] = '\0';
    m->pass = PASS_ANY;
    projection logits = {.matrix = builder_adds_nothing(b, name, table)
                                       ? table
                                       : builder_matrix(b, name, table->rows, m->width),
                         .output = builder_value(b, table->rows)};
    emit_product(m, VALUE_STREAM, norm, logits);
    b->model->tower.result = logits.output;
    b->model->tower.head = builder_take_ops(b);
}

static void emit_tower(whisper *m)
{
    builder *b = m->builder;
    enter(m, PASS_DECODER);
    const weight *table = builder_token_matrix(b, NAMES("embed_tokens", NULL), m->width);
    if (b->files->failed)
        return;
    builder_emit(b, (op){.kind = OP_EMBED, .embed = {.table = table, .output = VALUE_STREAM}});
    emit_positions(m, EMBED_DECODER_POSITION, m->speech->longest_text);
    enter(m, PASS_ENCODER);
    emit_convolutions(m);
    emit_positions(m, EMBED_POSITION, m->speech->window_rows);
    b->model->tower.input = builder_take_ops(b);
    b->model->tower.feed = FEED_ENCODER_FIRST;
    row_norm encoder_norm = emit_stack(m, PASS_ENCODER, (row_norm){0});
    emit_head(m, table, emit_stack(m, PASS_DECODER, encoder_norm));
    whisper_settings_read(b->files, table->rows, m->speech);
}

static void build_whisper(builder *b)
{
    source *files = b->files;
    embedder_keep_precision(b); /* Q8_0 changes a word or a timestamp now and then. */
    whisper m = {.builder = b,
                 .speech = source_need(files, arena_alloc(&files->memory, 1, sizeof *m.speech))};
    if (!m.speech)
        return;
    read_sizes(&m);
    b->folder_prefix = m.prefix;
    emit_tower(&m);
    b->folder_prefix = "";
    b->model->purpose = BATON_PURPOSE_TRANSCRIBE;
    b->model->speech = m.speech;
    b->model->trained_context = m.speech->window_rows + m.speech->longest_text;
}

const family whisper_family = {
    .name = "whisper",
    .architecture = {"whisper", NULL},
    .config_defaults =
        "{\"num_mel_bins\": 80, \"d_model\": 384, \"max_source_positions\": 1500,"
        " \"max_target_positions\": 448, \"encoder_layers\": 4, \"decoder_layers\": 4,"
        " \"encoder_attention_heads\": 6, \"decoder_attention_heads\": 6,"
        " \"encoder_ffn_dim\": 1536, \"decoder_ffn_dim\": 1536}",
    .build = build_whisper,
};
