/* Gemma 4. Its full layers have larger heads than its sliding ones. The small models give each
 * layer an embedding of its own, and their later layers share the keys and values of earlier ones.
 * One size runs experts beside the dense block. */
#include <math.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "model/builder/mixture.h"
#include "model/builder/rope.h"
#include "model/families/attention/gemma.h"
#include "model/families/family.h"

#define BY_LAYER NAMES("per_layer_config", NULL)
#define KV_HEADS NAMES("num_key_value_heads", "attention.head_count_kv")
#define LAYER_SCALE NAMES("layer_scalar", "layer_output_scale.weight")
#define VALUE_MATRIX NAMES("self_attn.v_proj", "attn_v")
#define NO_LAYER UINT32_MAX

typedef struct {
    decoder blocks;
    value_id branch;
    uint32_t first_sharer;
    bool joins_images; /* In its sliding layers, the rows of an image all see each other. */
    /* By whether a layer slides. */
    attend_op attention[2];
    uint32_t kv_layer[2];
    /* The layers' own embeddings, side by side. */
    uint32_t own_width;
    const weight *own_table;
    const weight *own_matrix;
    row_norm own_norm;
} gemma4;

/* ---- Attention ---- */

/* Any other difference between the layers would not show in their tensors' shapes. */
static void check_layer_settings(source *files)
{
    json_object *by_layer = source_setting(files, BY_LAYER);
    if (!json_object_is_type(by_layer, json_type_object))
        return;
    json_object_iter entry, member;
    json_object_object_foreachC(by_layer, entry)
    {
        if (!json_object_is_type(entry.val, json_type_object))
            continue;
        json_object_object_foreachC(entry.val, member)
        {
            if (strcmp(member.key, "head_dim") != 0 && strcmp(member.key, KV_HEADS.folder) != 0)
                source_fail(files, BATON_ERROR_UNSUPPORTED,
                            "per_layer_config sets %.80s, which baton does not vary by layer",
                            member.key);
        }
    }
}

/* transformers 5 has what differs in a full layer under that layer's number. */
static uint32_t read_full_size(source *files, uint32_t index, const char *key, names older_key,
                               uint32_t fallback, uint32_t most)
{
    json_object *by_layer = source_setting(files, BY_LAYER);
    if (!json_object_is_type(by_layer, json_type_object))
        return source_layer_count(files, older_key, index, fallback, 1, most);
    json_object *found = NULL;
    json_object_iter member;
    json_object_object_foreachC(by_layer, member) if (strtoul(member.key, NULL, 10) == index)
        found = json_member(member.val, key);
    if (!found)
        return source_count(files, NAMES(key, NULL), 0, 1, most);
    if (number_in_range(found, (number_range){1, most, true}))
        return (uint32_t)json_object_get_int(found);
    source_fail(files, BATON_ERROR_MODEL, "per_layer_config gives layer %u a %s of %.40s", index,
                key, json_object_to_json_string(found));
    return 1;
}

static attend_op read_attention(const decoder *d, uint32_t index, bool slides)
{
    builder *b = d->builder;
    source *files = b->files;
    uint32_t heads = source_count(files, NAMES("num_attention_heads", "attention.head_count"), 0, 1,
                                  BUILDER_MAX_HEADS);
    uint32_t kv_heads = source_layer_count(files, KV_HEADS, index, heads, 1, BUILDER_MAX_HEADS);
    bool keys_are_values = !slides && source_flag(files, NAMES("attention_k_eq_v", NULL),
                                                  files->is_gguf && !builder_has(b, VALUE_MATRIX) &&
                                                      !builder_has(b, NAMES(NULL, "attn_qkv")));
    uint32_t size;
    if (slides) {
        size =
            source_count(files, NAMES("head_dim", "attention.key_length_swa"), 0, 2, MAX_HEAD_SIZE);
    } else {
        size = read_full_size(files, index, "head_dim",
                              NAMES("global_head_dim", "attention.key_length"), 512, MAX_HEAD_SIZE);
        names older_key = NAMES(keys_are_values ? "num_global_key_value_heads" : NULL, NULL);
        kv_heads = read_full_size(files, index, "num_key_value_heads", older_key, kv_heads,
                                  BUILDER_MAX_HEADS);
    }
    attend_op attend = decoder_shape_attention(d, heads, kv_heads, size);
    attend.scale = 1;
    attend.value = keys_are_values ? attend.key : attend.value;
    attend.value_norm = (row_norm){.kind = NORM_RMS, .epsilon = d->epsilon};
    attend.rope =
        slides ? rope_build_sliding(b, size, ROPE_HALVES) : rope_build(b, size, ROPE_HALVES, false);
    return attend;
}

/* A layer that shares reads the last layer of its own type that has keys, so no stage may end in
 * between. Files may still hold the weights that it would have made its own with. */
static void share_kv(gemma4 *self, uint32_t index, uint32_t kv_layer, attend_op *attend)
{
    static const names unused[] = {{"self_attn.k_proj", "attn_k"},
                                   {"self_attn.v_proj", "attn_v"},
                                   {"self_attn.k_norm", "attn_k_norm"}};
    builder *b = self->blocks.builder;
    if (kv_layer == NO_LAYER) {
        source_fail(b->files, BATON_ERROR_MODEL,
                    "layer %u shares keys and values, but no earlier layer of its type has any",
                    index);
        return;
    }
    attend->shares_kv = true;
    attend->kv_layer = kv_layer;
    for (uint32_t i = kv_layer; i < index; i++)
        b->layers[i].may_end_stage = false;
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        builder_skip(b, unused[i]);
}

static void emit_attention(gemma4 *self, uint32_t index)
{
    bool slides = decoder_layer_slides(&self->blocks, index);
    if (!self->attention[slides].heads)
        self->attention[slides] = read_attention(&self->blocks, index, slides);
    attend_op attend = self->attention[slides];
    attend.mode = slides && self->joins_images ? ATTEND_GIVEN_TOGETHER : ATTEND_CAUSAL;
    if (index < self->first_sharer)
        self->kv_layer[slides] = index;
    else
        share_kv(self, index, self->kv_layer[slides], &attend);
    gemma_emit_attention(&self->blocks, attend, self->branch);
}

/* ---- Feed-forward ---- */

static void emit_combine(const decoder *d, combine_op combine)
{
    builder_emit(d->builder, (op){.kind = OP_COMBINE, .combine = combine});
}

/* branch = norm(branch) + norm(experts(stream)) */
static void emit_experts(const gemma4 *self)
{
    const decoder *d = &self->blocks;
    builder *b = d->builder;
    mixture_style style = usual_mixture;
    style.router.folder = "router.proj.weight";
    style.experts = "experts";
    row_norm before_router = {
        .kind = NORM_RMS,
        .epsilon = d->epsilon,
        .gain = builder_tensor(b, NAMES("router.scale", "ffn_gate_inp.scale"), 1, d->width)};
    mixture_ops ops = mixture_emit_router(d, &style, before_router, NAMES(NULL, NULL));
    emit_combine(d, (combine_op){.input = ops.route.scores,
                                 .scale = 1 / sqrtf((float)d->width),
                                 .output = ops.route.scores});
    /* In GGUF these also hold any scales of the quantisation, so the matrices must not take them.
     */
    ops.route.scales = builder_tensor(b, NAMES("router.per_expert_scale", "ffn_down_exps.scale"), 1,
                                      ops.experts.count);
    mixture_read_experts(d, &style, &ops.experts);
    ops.experts.norm =
        decoder_norm(d, NAMES("pre_feedforward_layernorm_2", "pre_ffw_norm_2"), d->width);
    ops.experts.output = builder_scratch(b, "beside", d->width);
    ops.experts.accumulate = false;
    mixture_emit_ops(d, ops);

    names after_dense = NAMES("post_feedforward_layernorm_1", "post_ffw_norm_1");
    names after_experts = NAMES("post_feedforward_layernorm_2", "post_ffw_norm_2");
    emit_combine(d, (combine_op){.input = self->branch,
                                 .norm = decoder_norm(d, after_dense, d->width),
                                 .output = self->branch});
    emit_combine(d, (combine_op){.input = ops.experts.output,
                                 .norm = decoder_norm(d, after_experts, d->width),
                                 .join = JOIN_ADD,
                                 .operand = self->branch,
                                 .output = self->branch});
}

static void emit_feed_forward(const gemma4 *self, uint32_t index)
{
    builder *b = self->blocks.builder;
    source *files = b->files;
    uint32_t width = source_layer_count(files, NAMES("intermediate_size", "feed_forward_length"),
                                        index, 0, 1, BUILDER_MAX_WIDTH);
    bool doubles = source_flag(files, NAMES("use_double_wide_mlp", NULL), false);
    gemma_emit_feed_forward(
        &self->blocks, doubles && index >= self->first_sharer ? 2 * width : width, self->branch);
    if (source_flag(files, NAMES("enable_moe_block", NULL),
                    builder_has(b, NAMES(NULL, "ffn_gate_inp"))))
        emit_experts(self);
}

/* ---- A layer's own embedding ---- */

static void read_own_embeddings(gemma4 *self)
{
    const decoder *d = &self->blocks;
    builder *b = d->builder;
    names width = NAMES("hidden_size_per_layer_input", "embedding_length_per_layer_input");
    names table = NAMES("embed_tokens_per_layer", "per_layer_token_embd");
    self->own_width = source_count(b->files, width, builder_has(b, table) ? 256 : 0, 0,
                                   BUILDER_MAX_WIDTH / d->layers);
    if (self->own_width == 0)
        return;
    uint32_t all = d->layers * self->own_width;
    self->own_table = builder_token_matrix(b, table, all);
    if (self->own_table && self->own_table->rows < d->table->rows)
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s has %u rows, but %s has %u",
                    self->own_table->name, self->own_table->rows, d->table->name, d->table->rows);
    self->own_matrix = builder_matrix(
        b, NAMES("per_layer_model_projection", "per_layer_model_proj"), all, d->width);
    self->own_norm =
        decoder_norm(d, NAMES("per_layer_projection_norm", "per_layer_proj_norm"), self->own_width);
}

/* Each layer starts again from the token, so that nothing but the stream crosses between stages.
 * The model scales the token's row by sqrt(width) and its product by the inverse: both are left
 * out, so only an image's row, which comes unscaled, needs the second. Its token is <pad>. */
static value_id emit_own_embedding(const gemma4 *self, uint32_t index)
{
    const decoder *d = &self->blocks;
    builder *b = d->builder;
    uint32_t width = self->own_width;
    value_id own = builder_scratch(b, "own", width);
    embed_op start = {.table = d->table,
                      .output = self->branch,
                      .given_part = 1,
                      .given_scale = 1 / sqrtf((float)d->width)};
    builder_emit(b, (op){.kind = OP_EMBED, .embed = start});
    projection part = {.matrix = builder_rows(b, self->own_matrix, index * width, width, 1),
                       .output = own};
    builder_emit(b, (op){.kind = OP_PROJECT,
                         .project = {.input = self->branch, .part_count = 1, .parts = {part}}});
    emit_combine(d, (combine_op){.input = own, .norm = self->own_norm, .output = own});
    embed_op looked_up = {.table = builder_columns(b, self->own_table, index * width, width, 1),
                          .output = own,
                          .scale = sqrtf((float)width),
                          .accumulate = true};
    builder_emit(b, (op){.kind = OP_EMBED, .embed = looked_up});
    return own;
}

/* Leaves its result in the branch. */
static void emit_own_block(const gemma4 *self, uint32_t index)
{
    const decoder *d = &self->blocks;
    builder *b = d->builder;
    value_id own = emit_own_embedding(self, index);
    value_id opening = builder_scratch(b, "opening", self->own_width);
    decoder_emit_projection(d, NAMES("per_layer_input_gate", "inp_gate"), VALUE_STREAM, opening,
                            false);
    emit_combine(d, (combine_op){.input = opening,
                                 .activation = d->activation,
                                 .join = JOIN_MULTIPLY,
                                 .operand = own,
                                 .scale = (float)M_SQRT1_2,
                                 .output = own});
    decoder_emit_projection(d, NAMES("per_layer_projection", "proj"), own, self->branch, false);
}

/* ---- The tower ---- */

static float read_layer_scale(builder *b)
{
    const weight *stored =
        builder_has_tensor(b, LAYER_SCALE) ? builder_tensor(b, LAYER_SCALE, 1, 1) : NULL;
    float scale = 1;
    if (stored)
        weight_decode(stored, 0, &scale);
    if (stored && !isnormal(scale))
        source_fail(b->files, BATON_ERROR_MODEL, "tensor %s holds %g", stored->name, scale);
    return scale;
}

static void emit_layer(gemma4 *self, uint32_t index)
{
    const decoder *d = &self->blocks;
    float scale = read_layer_scale(d->builder);
    emit_attention(self, index);
    emit_feed_forward(self, index);
    gemma_emit_residual(d, GEMMA_AFTER_FEED_FORWARD, self->branch, self->own_width ? 0 : scale);
    if (self->own_width) {
        emit_own_block(self, index);
        gemma_emit_residual(d, NAMES("post_per_layer_input_norm", "post_norm"), self->branch,
                            scale);
    }
}

static void build_gemma4(builder *b)
{
    gemma4 self = {.kv_layer = {NO_LAYER, NO_LAYER}};
    decoder *d = &self.blocks;
    if (!gemma_open(d, b,
                    (decoder_style){.head_norms = true, .full_every = 6, .last_is_full = true}))
        return;
    check_layer_settings(b->files);
    self.branch = builder_value(b, d->width);
    names sharers = NAMES("num_kv_shared_layers", "attention.shared_kv_layers");
    self.first_sharer = d->layers - source_count(b->files, sharers, 0, 0, d->layers);
    read_own_embeddings(&self);
    /* GGUF does not say, and it is so in the models whose layers have no embeddings of their own.
     */
    const char *reach = json_object_get_string(
        source_setting(b->files, NAMES("use_bidirectional_attention", NULL)));
    self.joins_images = b->files->is_gguf ? !self.own_width : reach && strcmp(reach, "vision") == 0;
    for (uint32_t i = 0; i < d->layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        emit_layer(&self, i);
        builder_end_layer(b, decoder_layer_state(d, i));
    }
    gemma_emit_head(d);
}

#define GEMMA4_DEFAULTS                                                        \
    GEMMA_DEFAULTS                                                             \
    ", \"num_hidden_layers\": 30, \"rope_parameters\": {\"full_attention\": {" \
    "\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25, \"rope_theta\": 1e6}}"

const family gemma4_family = {
    .name = "gemma4",
    .architecture = {"gemma4", "gemma4"},
    .other_model_types = {"gemma4_text"},
    .config_defaults =
        "{" GEMMA4_DEFAULTS ", \"sliding_window\": 512, \"max_position_embeddings\": 131072}",
    .build = build_gemma4,
};

const family gemma4_unified_family = {
    .name = "gemma4",
    .architecture = {"gemma4_unified", NULL},
    .other_model_types = {"gemma4_unified_text"},
    .config_defaults =
        "{" GEMMA4_DEFAULTS ", \"sliding_window\": 1024, \"max_position_embeddings\": 262144,"
        " \"use_bidirectional_attention\": \"vision\"}",
    .build = build_gemma4,
};
