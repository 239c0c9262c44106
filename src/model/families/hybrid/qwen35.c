/* Qwen3.5, dense or with experts. Most layers are gated delta nets, and the rest gated attention.
 * Its multi-token prediction head is one more attention layer after them. Qwen3-Next came
 * before it, reads no images, and orders the delta net's inputs otherwise. */
#include "model/families/hybrid/qwen35.h"

#include <stdio.h>

#include "model/builder/adapters.h"
#include "model/builder/mixture.h"
#include "model/builder/rope.h"
#include "model/families/family.h"

#define LAYER_TYPES NAMES("layer_types", "attention.recurrent_layers")
#define FINAL_NORM NAMES("norm", "output_norm")
#define MTP_JOIN NAMES("fc", "nextn.eh_proj")

/* ---- Settings ---- */

static void read_attention(qwen_hybrid *h)
{
    builder *b = h->blocks.builder;
    h->attend = decoder_read_attention(&h->blocks);
    if (h->kind != QWEN3_NEXT)
        h->attend.rope = rope_add_sections(b, h->attend.rope);
    h->attend.gated = true;
    h->attend.query =
        builder_scratch(b, "query", h->attend.heads * (uint32_t)attend_query_stride(&h->attend));
}

static void read_delta(qwen_hybrid *h)
{
    builder *b = h->blocks.builder;
    source *files = b->files;
    delta_op *delta = &h->delta;
    if (h->blocks.activation.kind != ACTIVATION_SILU)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "hidden_act is not silu, the only one that baton runs in a delta net");
    delta->key_heads = source_count(files, NAMES("linear_num_key_heads", "ssm.group_count"), 0, 1,
                                    BUILDER_MAX_HEADS);
    delta->value_heads = source_count(files, NAMES("linear_num_value_heads", "ssm.time_step_rank"),
                                      0, 1, BUILDER_MAX_HEADS);
    delta->key_size =
        source_count(files, NAMES("linear_key_head_dim", "ssm.state_size"), 0, 1, MAX_HEAD_SIZE);
    uint32_t heads_given = files->is_gguf ? delta->value_heads : 1; /* GGUF gives their total. */
    delta->value_size = source_count(files, NAMES("linear_value_head_dim", "ssm.inner_size"), 0,
                                     heads_given, heads_given * MAX_HEAD_SIZE) /
                        heads_given;
    delta->taps = source_count(files, NAMES("linear_conv_kernel_dim", "ssm.conv_kernel"), 0, 2,
                               DELTA_MAX_TAPS);
    if (delta->value_heads % delta->key_heads != 0)
        source_fail(files, BATON_ERROR_MODEL, "%u linear key heads do not divide %u value heads",
                    delta->key_heads, delta->value_heads);
    delta->heads_take_turns = files->is_gguf && h->kind != QWEN3_NEXT;
    delta->rates_are_logs = !files->is_gguf;
    uint32_t values = delta->value_heads * delta->value_size;
    delta->mixed = builder_scratch(b, "mixed", 2 * delta->key_heads * delta->key_size + values);
    delta->gate = builder_scratch(b, "gate", values);
    delta->strengths = builder_scratch(b, "strengths", delta->value_heads);
    delta->decays = builder_scratch(b, "decays", delta->value_heads);
    delta->output = builder_scratch(b, "attended", values);
}

/* A config lists the layers' types by name, and a GGUF file whether each is recurrent. */
bool qwen35_layer_is_recurrent(source *files, uint32_t index)
{
    json_object *types = source_setting(files, LAYER_TYPES);
    names kv_heads = NAMES(NULL, "attention.head_count_kv"); /* Ollama lists them by layer. */
    if (!types && json_object_is_type(source_setting(files, kv_heads), json_type_array))
        return source_layer_count(files, kv_heads, index, 0, 0, BUILDER_MAX_HEADS) == 0;
    if (!types) {
        names key = NAMES("full_attention_interval", "full_attention_interval");
        return (index + 1) % source_count(files, key, 4, 1, UINT32_MAX) != 0;
    }
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    if (type && strcmp(type, source_name(files, NAMES("linear_attention", "true"))) == 0)
        return true;
    if (!type || strcmp(type, source_name(files, NAMES("full_attention", "false"))) != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "%s gives layer %u neither full nor linear attention",
                    source_name(files, LAYER_TYPES), index);
    return false;
}

/* ---- Layers ---- */

/* What the converter does to value heads of that size, so that they take turns. It leaves those of
 * Qwen3-Next as they are. */
static gguf_reorder heads_dealt_out(const qwen_hybrid *h, uint32_t size)
{
    uint32_t groups = h->kind == QWEN3_NEXT ? 1 : h->delta.key_heads;
    return (gguf_reorder){.outer = groups, .inner = h->delta.value_heads / groups, .run = size};
}

/* Both matrices end in `head_rows` for each value head. */
static void emit_pair(const qwen_hybrid *h, row_norm norm, const names parts[2], const char *fused,
                      value_id first, value_id second, uint32_t head_rows)
{
    builder *b = h->blocks.builder;
    const uint32_t *widths = b->model->tower.value_widths;
    project_op pair = {.input = h->blocks.input,
                       .norm = norm,
                       .part_count = 2,
                       .parts = {{.output = first}, {.output = second}}};
    if (builder_has(b, NAMES(NULL, fused))) {
        uint32_t rows = widths[first] + widths[second];
        builder_share_out(b, builder_matrix(b, NAMES(NULL, fused), rows, h->blocks.width), NULL,
                          &pair);
        builder_adapt(b, parts[0], pair.parts[0].matrix);
        builder_adapt(b, parts[1], pair.parts[1].matrix);
    } else {
        pair.parts[0] = decoder_projection(&h->blocks, parts[0], h->blocks.input, first, false);
        pair.parts[1] = decoder_projection(&h->blocks, parts[1], h->blocks.input, second, false);
    }
    for (const projection *part = pair.parts; part < pair.parts + 2; part++) {
        gguf_reorder move = heads_dealt_out(h, head_rows);
        move.first = widths[part->output] - h->delta.value_heads * head_rows;
        builder_reorder_terms(b, part->matrix, move);
    }
    builder_emit(b, (op){.kind = OP_PROJECT, .project = pair});
}

/* Two values from one matrix, whose rows go by key head. Both become the same value. */
static void emit_by_key_head(const qwen_hybrid *h, row_norm norm, names name, value_id *first,
                             value_id *second)
{
    builder *b = h->blocks.builder;
    const uint32_t *widths = b->model->tower.value_widths;
    *first = *second = builder_scratch(b, name.gguf, widths[*first] + widths[*second]);
    project_op both = {.input = h->blocks.input, .norm = norm, .part_count = 1};
    both.parts[0] = decoder_projection(&h->blocks, name, h->blocks.input, *first, false);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = both});
}

static const weight *read_floats(builder *b, names name, uint32_t rows, uint32_t columns)
{
    const weight *found = builder_tensor(b, name, rows, columns);
    if (found && type_traits_of(found->type)->block_values > 1)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED, "tensor %s is %s, and must not be quantised",
                    found->name, type_name(found->type));
    return found;
}

void qwen35_emit_delta(const qwen_hybrid *h, row_norm norm)
{
    static const names inputs[] = {{"linear_attn.in_proj_qkv", "attn_qkv"},
                                   {"linear_attn.in_proj_z", "attn_gate"}};
    static const names gates[] = {{"linear_attn.in_proj_b", "ssm_beta"},
                                  {"linear_attn.in_proj_a", "ssm_alpha"}};
    const decoder *d = &h->blocks;
    builder *b = d->builder;
    delta_op delta = h->delta;
    /* Later GGUF files of Qwen3-Next have the first of these split in two. */
    names all_inputs = NAMES("linear_attn.in_proj_qkvz", "ssm_in");
    delta.mixed_by_key_head = h->kind == QWEN3_NEXT && builder_has(b, all_inputs);
    delta.decays_by_key_head = h->kind == QWEN3_NEXT;
    if (delta.mixed_by_key_head)
        emit_by_key_head(h, norm, all_inputs, &delta.mixed, &delta.gate);
    else
        emit_pair(h, norm, inputs, "attn_qkv_gate", delta.mixed, delta.gate, delta.value_size);
    if (delta.decays_by_key_head)
        emit_by_key_head(h, norm, NAMES("linear_attn.in_proj_ba", "ssm_ba"), &delta.strengths,
                         &delta.decays);
    else
        emit_pair(h, norm, gates, "ssm_beta_alpha", delta.strengths, delta.decays, 1);
    delta.filters = builder_filters(b, NAMES("linear_attn.conv1d.weight", "ssm_conv1d.weight"),
                                    b->model->tower.value_widths[h->delta.mixed], delta.taps);
    delta.decay_biases =
        read_floats(b, NAMES("linear_attn.dt_bias", "ssm_dt.bias"), 1, delta.value_heads);
    delta.rates = read_floats(b, NAMES("linear_attn.A_log", "ssm_a"), 1, delta.value_heads);
    /* The family's one norm whose gain is stored as it is. */
    delta.norm = (row_norm){
        NORM_RMS, d->epsilon,
        .gain = builder_vector(b, NAMES("linear_attn.norm", "ssm_norm"), delta.value_size)};
    builder_emit(b, (op){.kind = OP_DELTA, .delta = delta});
    decoder_emit_projection(d, NAMES("linear_attn.out_proj", "ssm_out"), delta.output, d->output,
                            false);
    gguf_reorder move = heads_dealt_out(h, delta.value_size);
    move.of_columns = true;
    builder_reorder_terms(b, builder_last_op(b)->project.parts[0].matrix, move);
}

static void emit_feed_forward(const qwen_hybrid *h)
{
    const decoder *d = &h->blocks;
    row_norm norm =
        decoder_norm(d, NAMES("post_attention_layernorm", "post_attention_norm"), d->width);
    names width = NAMES("intermediate_size", "feed_forward_length");
    mixture_style style = usual_mixture;
    style.reads_routing = h->kind == QWEN3_NEXT;
    if (h->kind == QWEN3_NEXT ? builder_has_tensor(d->builder, style.router)
                              : h->kind == QWEN35_MOE)
        mixture_emit(d, &style, norm);
    else
        decoder_emit_feed_forward(
            d, norm, source_count(d->builder->files, width, 0, 1, BUILDER_MAX_WIDTH), VALUE_STREAM);
}

/* ---- Multi-token prediction ----
 * The head's row at a position joins that position's token with the final hidden state of the one
 * before, and predicts the next token. So its keys and values depend on no later token, and are
 * cached like any other layer's. An ordinary step only stores them. */

#define CARRIED_STATE 1 /* The layer's first is its keys and values. */

/* A folder keeps the head outside its numbered layers. */
static void mtp_enter(builder *b, const char *folder_prefix)
{
    b->in_layer = b->files->is_gguf;
    b->folder_prefix = folder_prefix;
}

static void emit_norm(builder *b, row_norm norm)
{
    combine_op in_place = {.input = VALUE_STREAM, .norm = norm, .output = VALUE_STREAM};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = in_place});
}

typedef struct {
    value_id part; /* Holds the token's embedding, and then the hidden state. */
    project_op token;
    project_op hidden;
} mtp_join;

static mtp_join read_join(const decoder *d)
{
    builder *b = d->builder;
    uint32_t width = d->width;
    const weight *both = builder_matrix(b, MTP_JOIN, width, 2 * width);
    mtp_join join = {.part = builder_scratch(b, "joined part", width)};
    join.token = join.hidden = (project_op){.input = join.part, .part_count = 1};
    join.token.norm = decoder_norm(d, NAMES("pre_fc_norm_embedding", "nextn.enorm"), width);
    join.token.parts[0].matrix = builder_columns(b, both, 0, width, 1);
    join.hidden.norm = decoder_norm(d, NAMES("pre_fc_norm_hidden", "nextn.hnorm"), width);
    join.hidden.parts[0].matrix = builder_columns(b, both, width, width, 1);
    join.hidden.parts[0].accumulate = true;
    return join;
}

static void emit_join(const decoder *d, mtp_join join, value_id output)
{
    builder *b = d->builder;
    join.token.parts[0].output = join.hidden.parts[0].output = output;
    builder_emit(b, (op){.kind = OP_EMBED, .embed = {.table = d->table, .output = join.part}});
    builder_emit(b, (op){.kind = OP_PROJECT, .project = join.token});
    builder_emit(b, (op){.kind = OP_CARRY,
                         .state = CARRIED_STATE,
                         .carry = {VALUE_STREAM, .output = join.part}});
    builder_emit(b, (op){.kind = OP_PROJECT, .project = join.hidden});
}

/* What the head's attention would store, from a value beside the stream. */
static void emit_storing(builder *b, op qkv, op attend, value_id input)
{
    qkv.project.input = input;
    qkv.project.parts[0] = qkv.project.parts[--qkv.project.part_count];
    qkv.project.parts[qkv.project.part_count] = (projection){0};
    attend.attend.mode = ATTEND_STORE;
    builder_emit(b, qkv);
    builder_emit(b, attend);
}

/* Both kinds of step leave the stream normed, each by its own gains, so the tower's head has no
 * norm. */
static void emit_mtp(const qwen_hybrid *h, row_norm final_norm)
{
    const decoder *d = &h->blocks;
    builder *b = d->builder;
    mtp_join join = read_join(d);
    names own_norm = NAMES("norm", "nextn.shared_head_norm");
    row_norm guess_norm =
        builder_has(b, own_norm) ? decoder_norm(d, own_norm, d->width) : final_norm;

    mtp_enter(b, "mtp.layers.0.");
    emit_join(d, join, VALUE_STREAM);
    const op *attention = b->ops + b->op_count;
    decoder_emit_attention(d, h->attend, VALUE_STREAM);
    op qkv = attention[0];
    op attend = attention[1];
    emit_feed_forward(h);
    emit_norm(b, guess_norm);
    builder_emit(b, (op){.kind = OP_CARRY,
                         .state = CARRIED_STATE,
                         .carry = {VALUE_STREAM, join.part, .keeps = true}});
    op_list guess_ops = builder_take_ops(b);

    value_id joined = builder_scratch(b, "joined", d->width);
    emit_norm(b, final_norm);
    emit_join(d, join, joined);
    emit_storing(b, qkv, attend, joined);
    builder_end_layer(b, (state_group){STATE_PAGED, 0});
    b->layers[b->model->tower.layer_count - 1].guess_ops = guess_ops;
}

/* Whether the tower got one. */
static bool mtp_add(const qwen_hybrid *h)
{
    builder *b = h->blocks.builder;
    const char *body_prefix = b->folder_prefix;
    row_norm final_norm = decoder_norm(&h->blocks, FINAL_NORM, h->blocks.width);
    mtp_enter(b, "mtp.");
    bool wanted = b->mtp && builder_has(b, MTP_JOIN) && !b->files->failed &&
                  tower_recurrent_group(&b->model->tower) < b->model->tower.group_count;
    if (wanted)
        emit_mtp(h, final_norm);
    b->in_layer = false;
    b->folder_prefix = body_prefix;
    return wanted;
}

/* ---- The tower ---- */

bool qwen35_open(qwen_hybrid *h, builder *b)
{
    source *files = b->files;
    decoder_style style = {
        .pairing = ROPE_HALVES, .partial_rope = true, .head_norms = true, .gains_from_zero = true};
    style.qkv_bias = style.output_bias = source_flag(files, NAMES("attention_bias", NULL), false);
    decoder *d = &h->blocks;
    if (!decoder_open(d, b, &style))
        return false;
    /* The MTP head's own copies of the embeddings, and any heads after the first, go unused. */
    if (files->is_gguf)
        decoder_skip_mtp(d);
    builder_ignore(b, "mtp.*");
    read_attention(h);
    read_delta(h);
    return true;
}

static void build(builder *b, qwen_generation kind)
{
    source *files = b->files;
    qwen_hybrid h = {.kind = kind};
    decoder *d = &h.blocks;
    if (!qwen35_open(&h, b))
        return;
    decoder_emit_input(d, 0);
    for (uint32_t i = 0; i < d->layers && !files->failed; i++) {
        bool recurrent = qwen35_layer_is_recurrent(files, i);
        builder_begin_layer(b);
        if (recurrent)
            qwen35_emit_delta(&h, decoder_norm(d, NAMES("input_layernorm", "attn_norm"), d->width));
        else
            decoder_emit_attention(d, h.attend, VALUE_STREAM);
        emit_feed_forward(&h);
        builder_end_layer(b, (state_group){STATE_PAGED, 0});
    }
    d->stream_is_normed = d->layers < BUILDER_MAX_LAYERS && mtp_add(&h);
    decoder_emit_head(d, 0);
}

static void build_dense(builder *b)
{
    build(b, QWEN35);
}

static void build_experts(builder *b)
{
    build(b, QWEN35_MOE);
}

static void build_next(builder *b)
{
    build(b, QWEN3_NEXT);
}

const family qwen35_family = {
    .name = "qwen35",
    .architecture = {"qwen3_5", "qwen35"},
    .other_model_types = {"qwen3_5_text"},
    .config_defaults = "{" QWEN35_DEFAULTS ", \"num_key_value_heads\": 4}",
    .build = build_dense,
};

const family qwen35_moe_family = {
    .name = "qwen35moe",
    .architecture = {"qwen3_5_moe", "qwen35moe"},
    .other_model_types = {"qwen3_5_moe_text"},
    .config_defaults = "{" QWEN35_DEFAULTS ", \"num_key_value_heads\": 2, \"num_experts\": 256,"
                       " \"num_experts_per_tok\": 8, \"moe_intermediate_size\": 512,"
                       " \"shared_expert_intermediate_size\": 512}",
    .build = build_experts,
};

const family qwen3_next_family = {
    .name = "qwen3next",
    .architecture = {"qwen3_next", "qwen3next"},
    .config_defaults = "{" QWEN35_DEFAULTS ", \"num_key_value_heads\": 2, \"num_experts\": 512,"
                       " \"num_experts_per_tok\": 10, \"moe_intermediate_size\": 512,"
                       " \"shared_expert_intermediate_size\": 512}",
    .build = build_next,
};
