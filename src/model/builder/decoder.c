#include "model/builder/decoder.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "model/builder/adapters.h"
#include "model/builder/embedder.h"
#include "model/builder/reranker.h"
#include "model/builder/rope.h"

#define LAYER_TYPES NAMES("layer_types", "attention.sliding_window_pattern")
#define FUSED_QKV NAMES("self_attn.qkv_proj", "attn_qkv")

/* ---- Settings ---- */

uint32_t decoder_read_window(builder *b)
{
    return source_count(b->files, NAMES("sliding_window", "attention.sliding_window"), 0, 0,
                        UINT32_MAX);
}

void decoder_check_class(source *files)
{
    static const char *const generators[] = {"*ForCausalLM", "*ForConditionalGeneration",
                                             "*LMHeadModel"};
    json_object *classes = source_setting(files, NAMES("architectures", NULL));
    const char *class = json_object_is_type(classes, json_type_array)
                            ? json_object_get_string(json_object_array_get_idx(classes, 0))
                            : NULL;
    for (size_t i = 0; class && i < COUNT_OF(generators); i++) {
        if (fnmatch(generators[i], class, 0) == 0)
            return;
    }
    if (class)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "is a %.80s, which does not generate text",
                    class);
}

void decoder_read_settings(decoder *d)
{
    builder *b = d->builder;
    source *files = b->files;
    if (files->embedding.summary == SUMMARY_NONE)
        decoder_check_class(files);
    names causal = NAMES("is_causal", "attention.causal");
    if (d->style.is_two_way) {
        source_setting(files, causal);
        b->model->tower.feed = FEED_WHOLE;
    } else {
        source_expect(files, causal, true, "bidirectional attention");
    }
    d->activation = builder_activation(b, NAMES("hidden_act", NULL), "silu");
    b->model->trained_context = source_count(
        files, NAMES("max_position_embeddings", "context_length"), 0, 2, BUILDER_MAX_CONTEXT);
    d->layers =
        source_count(files, NAMES("num_hidden_layers", "block_count"), 0, 1, BUILDER_MAX_LAYERS);
    d->width =
        source_count(files, NAMES("hidden_size", "embedding_length"), 0, 1, BUILDER_MAX_WIDTH);
    d->epsilon = (float)source_number(
        files, NAMES("rms_norm_eps", "attention.layer_norm_rms_epsilon"), 1e-6, 1e-30, 1);
}

static names table_name(const decoder *d)
{
    return NAMES(d->style.table ? d->style.table : "embed_tokens", "token_embd");
}

/* The last row stands for a folder that has none of them, so that the error has the usual name. */
static void find_language_model(decoder *d)
{
    static const struct {
        const char *body;
        const char *head;
        bool has_company;
    } places[] = {
        {"model.language_model.", "", true},
        {"model.text_model.", "", true},
        {"language_model.model.", "language_model.", true},
        {"backbone.", "", false},
        {"", "", false},
        {"model.", "", false},
    };
    builder *b = d->builder;
    b->layer_prefix = NAMES("layers", "blk");
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        b->folder_prefix = places[i].body;
        d->head_prefix = places[i].head;
        if (b->files->is_gguf || !builder_has(b, table_name(d)))
            continue;
        if (places[i].has_company)
            builder_ignore_outside(b, places[i].body);
        return;
    }
}

bool decoder_open(decoder *d, builder *b, const decoder_style *style)
{
    *d = (decoder){.builder = b, .style = *style, .final_norm = {"norm", "output_norm"}};
    if (style->gguf_pairs_rows)
        d->style.pairing = b->files->is_gguf ? ROPE_NEIGHBOURS : ROPE_HALVES;
    decoder_read_settings(d);
    find_language_model(d);
    builder_value(b, d->width);
    d->table = builder_token_matrix(b, table_name(d), d->width);
    return d->table;
}

/* GGUF counts them among its layers. A config does not, and may not mention the one it has. */
void decoder_skip_mtp(decoder *d)
{
    builder *b = d->builder;
    bool counted = b->files->is_gguf;
    uint32_t count =
        source_count(b->files, NAMES("num_nextn_predict_layers", "nextn_predict_layers"), 0, 0,
                     counted ? d->layers - 1 : BUILDER_MAX_LAYERS);
    d->layers -= counted ? count : 0;
    for (uint32_t i = 0; i < (counted ? count : MAX(count, 1)); i++) {
        char pattern[64];
        snprintf(pattern, sizeof pattern, "*%s.%u.*", source_name(b->files, b->layer_prefix),
                 d->layers + i);
        builder_ignore(b, pattern);
    }
}

/* A config lists the layers' types by name. GGUF lists whether each slides, or gives the period. */
bool decoder_layer_slides(const decoder *d, uint32_t index)
{
    source *files = d->builder->files;
    json_object *types = source_setting(files, LAYER_TYPES);
    if (d->style.last_is_full && index + 1 == d->layers)
        return false;
    if (!types || (files->is_gguf && json_object_is_type(types, json_type_int))) {
        uint32_t period = source_count(files, LAYER_TYPES, d->style.full_every, 0, UINT32_MAX);
        return (types || index >= d->style.first_sliding_layer) &&
               !(period && (index + 1) % period == 0);
    }
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    if (type && strcmp(type, source_name(files, NAMES("sliding_attention", "true"))) == 0)
        return true;
    if (!type || strcmp(type, source_name(files, NAMES("full_attention", "false"))) != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "%s gives layer %u neither full nor sliding attention",
                    source_name(files, LAYER_TYPES), index);
    return false;
}

state_group decoder_layer_state(const decoder *d, uint32_t index)
{
    uint32_t window = d->style.is_two_way ? 0 : d->style.window;
    if (decoder_layer_slides(d, index) && window && window < d->builder->model->trained_context)
        return (state_group){STATE_WINDOW, window};
    return (state_group){STATE_PAGED, 0};
}

/* ---- Norms and projections ---- */

static uint32_t width_of(const decoder *d, value_id value)
{
    return d->builder->model->tower.value_widths[value];
}

row_norm decoder_norm(const decoder *d, names name, uint32_t size)
{
    const weight *gain = d->style.gains_from_zero ? builder_gain_from_zero(d->builder, name, size)
                                                  : builder_vector(d->builder, name, size);
    return (row_norm){.kind = NORM_RMS, .epsilon = d->epsilon, .gain = gain};
}

projection decoder_projection(const decoder *d, names name, value_id input, value_id output,
                              bool has_bias)
{
    projection part = {.output = output, .accumulate = output == VALUE_STREAM};
    part.matrix = builder_matrix(d->builder, name, width_of(d, output), width_of(d, input));
    part.bias = builder_bias(d->builder, name, width_of(d, output), has_bias);
    return part;
}

void decoder_emit_projection(const decoder *d, names name, value_id input, value_id output,
                             bool has_bias)
{
    project_op project = {.input = input,
                          .part_count = 1,
                          .parts = {decoder_projection(d, name, input, output, has_bias)}};
    builder_emit(d->builder, (op){.kind = OP_PROJECT, .project = project});
}

/* ---- Attention ---- */

attend_op decoder_shape_attention(const decoder *d, uint32_t heads, uint32_t kv_heads,
                                  uint32_t head_size)
{
    builder *b = d->builder;
    if (heads % kv_heads != 0)
        source_fail(b->files, BATON_ERROR_MODEL, "%u KV heads do not divide %u heads", kv_heads,
                    heads);
    if (head_size % 2 != 0)
        source_fail(b->files, BATON_ERROR_MODEL, "RoPE cannot pair up a head of size %u",
                    head_size);
    attend_op attend = {.heads = heads,
                        .kv_heads = kv_heads,
                        .key_size = head_size,
                        .value_size = head_size,
                        .scale = (float)(1 / sqrt(head_size))};
    attend.query = builder_scratch(b, "query", heads * head_size);
    attend.key = builder_scratch(b, "key", kv_heads * head_size);
    attend.value = builder_scratch(b, "value", kv_heads * head_size);
    attend.output = builder_scratch(b, "attended", heads * head_size);
    return attend;
}

/* A hybrid's GGUF file may list them by layer, with 0 for one that does not attend. */
static uint32_t read_kv_heads(source *files, uint32_t heads)
{
    names key = NAMES("num_key_value_heads", "attention.head_count_kv");
    json_object *list = source_setting(files, key);
    if (!files->is_gguf || !json_object_is_type(list, json_type_array))
        return source_count(files, key, heads, 1, BUILDER_MAX_HEADS);
    uint32_t most = 1;
    for (uint32_t i = 0; i < json_object_array_length(list); i++) {
        uint32_t count = source_layer_count(files, key, i, 0, 0, BUILDER_MAX_HEADS);
        most = MAX(most, count);
    }
    return most;
}

attend_op decoder_read_attention(const decoder *d)
{
    source *files = d->builder->files;
    uint32_t heads = source_count(files, NAMES("num_attention_heads", "attention.head_count"), 0, 1,
                                  BUILDER_MAX_HEADS);
    uint32_t kv_heads = read_kv_heads(files, heads);
    uint32_t size = source_count(files, NAMES("head_dim", "attention.key_length"), d->width / heads,
                                 2, MAX_HEAD_SIZE);
    attend_op attend = decoder_shape_attention(d, heads, kv_heads, size);
    attend.rope = rope_build(d->builder, size, d->style.pairing, d->style.partial_rope);
    return attend;
}

static void read_qkv(const decoder *d, project_op *qkv)
{
    static const names separate[] = {{"self_attn.q_proj", "attn_q"},
                                     {"self_attn.k_proj", "attn_k"},
                                     {"self_attn.v_proj", "attn_v"}};
    builder *b = d->builder;
    bool is_fused = builder_has(b, FUSED_QKV);
    uint32_t rows = 0;
    for (uint32_t i = 0; i < qkv->part_count; i++) {
        value_id output = qkv->parts[i].output;
        rows += width_of(d, output);
        if (!is_fused)
            qkv->parts[i] = decoder_projection(d, separate[i], d->input, output, d->style.qkv_bias);
    }
    if (is_fused) {
        const weight *matrix = builder_matrix(b, FUSED_QKV, rows, d->width);
        builder_share_out(b, matrix, builder_bias(b, FUSED_QKV, rows, d->style.qkv_bias), qkv);
        for (uint32_t i = 0; i < qkv->part_count; i++)
            builder_adapt(b, separate[i], qkv->parts[i].matrix);
    }
}

static project_op qkv_product(const decoder *d, const attend_op *attend, row_norm norm)
{
    project_op qkv = {
        .input = d->input,
        .norm = norm,
        .part_count = attend->shares_kv              ? 1
                      : attend->value == attend->key ? 2
                                                     : 3,
        .parts = {{.output = attend->query}, {.output = attend->key}, {.output = attend->value}}};
    read_qkv(d, &qkv);
    for (uint32_t i = 0; d->style.gguf_pairs_rows && i < 2; i++)
        builder_reorder_terms(d->builder, qkv.parts[i].matrix,
                              (gguf_reorder){.outer = 2, .inner = attend->key_size / 2, .run = 1});
    return qkv;
}

void decoder_emit_qkv(const decoder *d, const attend_op *attend, row_norm norm)
{
    builder_emit(d->builder, (op){.kind = OP_PROJECT, .project = qkv_product(d, attend, norm)});
}

static op two_way_attention(const decoder *d, const attend_op *attend)
{
    bool slides = decoder_layer_slides(d, d->builder->model->tower.layer_count);
    attend_whole_op whole = {.query = attend->query,
                             .key = attend->key,
                             .value = attend->value,
                             .output = attend->output,
                             .heads = attend->heads,
                             .kv_heads = attend->kv_heads,
                             .key_size = attend->key_size,
                             .value_size = attend->value_size,
                             .scale = attend->scale,
                             .rope = attend->rope,
                             .window = slides ? d->style.window / 2 : 0,
                             .query_norm = attend->query_norm,
                             .key_norm = attend->key_norm,
                             .value_norm = attend->value_norm};
    return (op){.kind = OP_ATTEND_WHOLE, .attend_whole = whole};
}

static void emit_attention_gate(builder *b, value_id gates, value_id attended)
{
    combine_op gate = {.input = gates,
                       .activation = {.kind = ACTIVATION_SIGMOID},
                       .join = JOIN_MULTIPLY,
                       .operand = attended,
                       .output = attended};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = gate});
}

void decoder_emit_attention(const decoder *d, attend_op attend, value_id output)
{
    builder *b = d->builder;
    bool keys_are_values = attend.value == attend.key && !attend.shares_kv;
    project_op inputs =
        qkv_product(d, &attend, decoder_norm(d, NAMES("input_layernorm", "attn_norm"), d->width));
    value_id gates = 0;
    if (d->style.gated_attention) {
        gates = builder_scratch(b, "attention gates", width_of(d, attend.output));
        inputs.parts[inputs.part_count++] = decoder_projection(
            d, NAMES("self_attn.gate_proj", "attn_gate"), d->input, gates, false);
    }
    builder_emit(b, (op){.kind = OP_PROJECT, .project = inputs});
    if (keys_are_values) {
        attend.value = builder_scratch(b, "value", width_of(d, attend.key));
        builder_emit(
            b, (op){.kind = OP_COMBINE, .combine = {.input = attend.key, .output = attend.value}});
    }

    uint32_t size = attend.key_size;
    if (d->style.head_norms)
        attend.query_norm = decoder_norm(d, NAMES("self_attn.q_norm", "attn_q_norm"), size);
    if (d->style.head_norms && !attend.shares_kv)
        attend.key_norm = decoder_norm(d, NAMES("self_attn.k_norm", "attn_k_norm"), size);
    if (d->style.sinks)
        attend.sinks =
            builder_tensor(b, NAMES("self_attn.sinks", "attn_sinks.weight"), 1, attend.heads);
    builder_emit(b, d->style.is_two_way ? two_way_attention(d, &attend)
                                        : (op){.kind = OP_ATTEND, .attend = attend});
    if (d->style.gated_attention)
        emit_attention_gate(b, gates, attend.output);
    decoder_emit_projection(d, NAMES("self_attn.o_proj", "attn_output"), attend.output, output,
                            d->style.output_bias);
}

/* ---- Feed-forward ---- */

value_id decoder_emit_gated(const decoder *d, const feed_forward_names *parts, row_norm norm,
                            uint32_t hidden_width)
{
    builder *b = d->builder;
    gated_op gated = {.input = d->input,
                      .norm = norm,
                      .output = builder_scratch(b, "hidden", hidden_width),
                      .activation = d->activation};
    if (d->style.fused_mlp) {
        const weight *both =
            builder_matrix(b, NAMES("mlp.gate_up_proj", "ffn_up"), 2 * hidden_width, d->width);
        gated.gate = builder_rows(b, both, 0, hidden_width, 1);
        gated.up = builder_rows(b, both, hidden_width, hidden_width, 1);
    } else {
        gated.gate = builder_matrix(b, parts->gate, hidden_width, d->width);
        gated.gate_bias = builder_bias(b, parts->gate, hidden_width, d->style.mlp_bias);
        gated.up = builder_matrix(b, parts->up, hidden_width, d->width);
        gated.up_bias = builder_bias(b, parts->up, hidden_width, d->style.mlp_bias);
    }
    builder_emit(b, (op){.kind = OP_GATED, .gated = gated});
    return gated.output;
}

void decoder_emit_feed_forward(const decoder *d, row_norm norm, uint32_t hidden_width,
                               value_id output)
{
    static const feed_forward_names parts = {
        {"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}, {"mlp.down_proj", "ffn_down"}};
    value_id hidden = decoder_emit_gated(d, &parts, norm, hidden_width);
    decoder_emit_projection(d, parts.down, hidden, output, d->style.mlp_bias);
}

void decoder_emit_dense(decoder *d)
{
    uint32_t hidden_width =
        source_count(d->builder->files, NAMES("intermediate_size", "feed_forward_length"), 0, 1,
                     BUILDER_MAX_WIDTH);
    row_norm norm = decoder_norm(d, DECODER_SECOND_NORM, d->width);
    decoder_emit_feed_forward(d, norm, hidden_width, d->output);
}

/* ---- The two ends ---- */

void decoder_emit_input(decoder *d, float scale)
{
    builder_emit(d->builder,
                 (op){.kind = OP_EMBED,
                      .embed = {.table = d->table, .output = VALUE_STREAM, .scale = scale}});
    d->builder->model->tower.input = builder_take_ops(d->builder);
}

/* A GGUF file ties its head by leaving it out. A tied checkpoint may still save one: a copy is
 * skipped, and one that differs is used, as transformers 5 does. */
const weight *decoder_head_matrix(const decoder *d)
{
    builder *b = d->builder;
    const weight *table = d->table;
    names name = NAMES(d->style.head ? d->style.head : "lm_head", "output");
    const char *body_prefix = b->folder_prefix;
    b->folder_prefix = d->head_prefix;
    bool tied = source_flag(b->files, NAMES("tie_word_embeddings", NULL), b->files->is_gguf) &&
                builder_adds_nothing(b, name, table);
    const weight *matrix = tied ? table : builder_token_matrix(b, name, table->columns);
    b->folder_prefix = body_prefix;
    if (matrix && matrix->rows != table->rows)
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s has %u rows, but %s has %u",
                    matrix->name, matrix->rows, table->name, table->rows);
    return matrix;
}

void decoder_emit_head(decoder *d, float logit_cap)
{
    builder *b = d->builder;
    tower *built = &b->model->tower;
    if (b->files->embedding.summary == SUMMARY_RANK) {
        reranker_end_decoder(d, decoder_norm(d, d->final_norm, d->width));
        return;
    }
    if (b->files->embedding.summary != SUMMARY_NONE) {
        embedder_end_decoder(b, decoder_norm(d, d->final_norm, d->width));
        return;
    }
    built->result = builder_value(b, d->table->rows);
    projection logits = {.matrix = decoder_head_matrix(d),
                         .output = built->result,
                         .activation = soft_cap(logit_cap)};
    project_op head = {.input = d->input,
                       .norm = decoder_norm(d, d->final_norm, d->width),
                       .part_count = 1,
                       .parts = {logits}};
    if (d->stream_is_normed)
        head.norm = (row_norm){0};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = head});
    built->head = builder_take_ops(b);
}

void decoder_emit_layers(decoder *d, attend_op attend)
{
    builder *b = d->builder;
    decoder_emit_input(d, 0);
    for (uint32_t i = 0; i < d->layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        decoder_emit_attention(d, attend, VALUE_STREAM);
        (d->style.emit_mixture ? d->style.emit_mixture : decoder_emit_dense)(d);
        builder_end_layer(b, decoder_layer_state(d, i));
    }
    decoder_emit_head(d, 0);
}

void decoder_build(builder *b, const decoder_style *style)
{
    decoder d;
    if (!decoder_open(&d, b, style))
        return;
    if (!style->emit_mixture)
        source_expect(b->files, NAMES("num_local_experts", "expert_count"), 0,
                      "experts in this family");
    rope_refuse_layer_types(b->files);
    decoder_emit_layers(&d, decoder_read_attention(&d));
}
