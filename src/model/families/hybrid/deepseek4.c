/* DeepSeek-V4. Every layer attends to a short window with one head that is both key and value.
 * Most also attend to compressed entries of the whole sequence: to all of those of large groups, or
 * to those of small groups that an indexer picks. Its first layers route each token by a table. */
#include <math.h>
#include <stdio.h>

#include "model/builder/indexer.h"
#include "model/builder/mixture.h"
#include "model/builder/rope.h"
#include "model/builder/streams.h"
#include "model/families/family.h"

#define RATIOS NAMES("compress_ratios", "attention.compress_ratios")
#define BASE NAMES("rope_theta", "rope.freq_base")
#define MAX_STEM_BYTES 64

enum {
    STATE_WINDOW_KEYS,
    STATE_UNFINISHED_GROUP,
    STATE_ENTRIES,
    STATE_UNFINISHED_INDEX,
    STATE_INDEX,
};

typedef enum {
    LAYER_SLIDING,
    LAYER_SPARSE,
    LAYER_HEAVY,
    LAYER_KINDS
} layer_kind;

/* A config gives a layer's kind by the first, or else by the second as GGUF does. */
static const struct {
    const char *name;
    uint32_t ratio;
    const char *ratio_key;
} kinds[LAYER_KINDS] = {
    {"sliding_attention", 0, NULL},
    {"compressed_sparse_attention", 4, "compress_rate_csa"},
    {"heavily_compressed_attention", 128, "compress_rate_hca"},
};

typedef struct {
    decoder blocks;
    attend_op attend; /* Of a sliding layer. */
    const rope *compressed_rope;
    value_id low_query;
} deepseek4;

/* ---- Settings ---- */

static layer_kind read_kind(source *files, uint32_t index)
{
    json_object *types = source_setting(files, NAMES("layer_types", NULL));
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    layer_kind usual = index >= 2 && index % 2 ? LAYER_SPARSE : LAYER_HEAVY;
    uint32_t ratio =
        types ? 0 : source_layer_count(files, RATIOS, index, kinds[usual].ratio, 0, UINT32_MAX);
    for (layer_kind kind = 0; kind < LAYER_KINDS; kind++) {
        if (types ? type && strcmp(type, kinds[kind].name) == 0 : ratio == kinds[kind].ratio)
            return kind;
    }
    source_fail(files, BATON_ERROR_UNSUPPORTED,
                "%s gives layer %u a kind of attention that baton does not run",
                types ? "layer_types" : source_name(files, RATIOS), index);
    return LAYER_SLIDING;
}

static uint32_t read_ratio(source *files, layer_kind kind)
{
    names key = NAMES(kinds[kind].ratio_key, NULL);
    json_object *listed =
        json_member(source_setting(files, NAMES("compress_rates", NULL)), kinds[kind].name);
    if (listed && !source_setting(files, key))
        source_set(files, key.folder, json_object_get(listed));
    return source_count(files, key, kinds[kind].ratio, 1, MAX_GROUP_RATIO);
}

static void settings_lift(source *files, json_object *object)
{
    if (!json_object_is_type(object, json_type_object))
        return;
    json_object_get(object); /* One of its own members may replace it. */
    json_object_iter member;
    json_object_object_foreachC(object, member)
        source_set(files, member.key, json_object_get(member.val));
    json_object_put(object);
}

static const rope *rope_at_end(source *files, const rope *plain, uint32_t head_size,
                               bool keeps_magnitude)
{
    rope *moved =
        files->failed ? NULL : source_need(files, arena_alloc(&files->memory, 1, sizeof *moved));
    if (!moved)
        return NULL;
    if (plain->when_long || 2 * plain->pairs > head_size)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "its RoPE is long, or wider than a head of %u",
                    head_size);
    *moved = *plain;
    moved->skipped = head_size - 2 * plain->pairs;
    moved->magnitude = keeps_magnitude ? plain->magnitude : 1;
    return moved;
}

/* Sliding layers have a plain RoPE. The others have another base, and the scaling, whose magnitude
 * counts only if a config has it, or has the two as transformers writes them back. */
static void read_ropes(deepseek4 *self)
{
    builder *b = self->blocks.builder;
    source *files = b->files;
    uint32_t size = self->attend.key_size;
    json_object *plain = source_setting(files, NAMES("main", NULL));
    bool is_nested = plain && source_setting(files, NAMES("compress", NULL));
    names other_base = NAMES("compress_rope_theta", "attention.compress_rope_freq_base");
    double bases[] = {source_number(files, BASE, 10000, 2, 1e15),
                      source_number(files, other_base, 160000, 2, 1e15)};
    source_set(files, source_name(files, BASE), json_object_new_double(bases[1]));
    if (!files->is_gguf && !source_setting(files, NAMES("partial_rotary_factor", NULL))) {
        double turned = source_count(files, NAMES("qk_rope_head_dim", NULL), size / 8, 2, size);
        source_set(files, "partial_rotary_factor", json_object_new_double(turned / size));
    }
    if (is_nested)
        settings_lift(files, source_setting(files, NAMES("compress", NULL)));
    const rope *scaled = rope_build(b, size, ROPE_NEIGHBOURS, true);
    self->compressed_rope = rope_at_end(
        files, scaled, size, is_nested || source_setting(files, NAMES("attention_factor", NULL)));

    const char *type = json_member_string(plain, "rope_type");
    if (type && strcmp(type, "default") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "its main RoPE is \"%.40s\", and baton runs that unscaled", type);
    json_object *base = is_nested ? json_member(plain, "rope_theta") : NULL;
    source_set(files, source_name(files, NAMES("rope_local_base_freq", "rope.freq_base_swa")),
               base ? json_object_get(base) : json_object_new_double(bases[0]));
    if (!files->failed)
        self->attend.rope = rope_at_end(
            files, rope_build_sliding(b, 2 * scaled->pairs, ROPE_NEIGHBOURS), size, false);
}

static void read_attention(deepseek4 *self)
{
    const decoder *d = &self->blocks;
    builder *b = d->builder;
    source *files = b->files;
    uint32_t heads = source_count(files, NAMES("num_attention_heads", "attention.head_count"), 0, 1,
                                  BUILDER_MAX_HEADS);
    uint32_t size = source_count(files, NAMES("head_dim", "attention.key_length"), 0, LATENT_BLOCK,
                                 MAX_HEAD_SIZE);
    if (size % LATENT_BLOCK != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "its heads are %u wide, and baton runs multiples of %d", size, LATENT_BLOCK);
    self->attend = decoder_shape_attention(d, heads, 1, size);
    self->attend.is_latent = true;
    self->attend.turns_back = true;
    self->attend.query_norm = (row_norm){.kind = NORM_RMS, .epsilon = d->epsilon};
    self->low_query =
        builder_scratch(b, "low query",
                        source_count(files, NAMES("q_lora_rank", "attention.q_lora_rank"), 0, 1,
                                     BUILDER_MAX_WIDTH));
    read_ropes(self);
}

/* ---- Attention ---- */

static void emit_projections(const decoder *d, value_id input, row_norm norm, uint32_t count,
                             const names *matrices, const value_id *outputs)
{
    project_op project = {.input = input, .norm = norm, .part_count = count};
    for (uint32_t i = 0; i < count; i++)
        project.parts[i] = decoder_projection(d, matrices[i], input, outputs[i], false);
    builder_emit(d->builder, (op){.kind = OP_PROJECT, .project = project});
}

/* Fills `compress.output`, and returns the norm of its entries. */
static row_norm emit_compressor(const decoder *d, names module, row_norm norm, uint32_t state,
                                compress_op compress)
{
    static const names parts[] = {
        {".wkv", "_kv"}, {".wgate", "_gate"}, {".ape", "_ape.weight"}, {".norm", "_norm"}};
    builder *b = d->builder;
    char stems[COUNT_OF(parts)][MAX_STEM_BYTES];
    names own[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        snprintf(stems[i], sizeof stems[i], "%s%s", source_name(b->files, module),
                 source_name(b->files, parts[i]));
        own[i] = NAMES(stems[i], stems[i]);
    }
    uint32_t size = b->model->tower.value_widths[compress.output];
    uint32_t width = (uint32_t)compress_means(&compress) * size;
    compress.input = builder_scratch(b, "compressed", width);
    compress.gates = builder_scratch(b, "compressor gates", width);
    compress.biases = builder_tensor(b, own[2], compress.ratio, width);
    emit_projections(d, d->input, norm, 2, own, (value_id[]){compress.input, compress.gates});
    builder_emit(b, (op){.kind = OP_COMPRESS, .state = state, .compress = compress});
    return decoder_norm(d, own[3], size);
}

static void emit_entries(const decoder *d, attend_op *attend, layer_kind kind, row_norm norm)
{
    builder *b = d->builder;
    attend->entry_ratio = read_ratio(b->files, kind);
    attend->entry_state = STATE_ENTRIES;
    attend_op store = *attend;
    store.mode = ATTEND_STORE;
    store.key = builder_scratch(b, "entry", attend->key_size);
    compress_op compress = {
        .output = store.key, .ratio = store.entry_ratio, .overlaps = kind == LAYER_SPARSE};
    store.key_norm = emit_compressor(d, NAMES("attn.compressor", "attn_compressor"), norm,
                                     STATE_UNFINISHED_GROUP, compress);
    builder_emit(b, (op){.kind = OP_ATTEND, .state = STATE_ENTRIES, .attend = store});
}

/* Its queries and weights come from the attention's own products. */
static void emit_indexer(const deepseek4 *self, select_op select, row_norm norm)
{
    const decoder *d = &self->blocks;
    compress_op compress = {.output = select.key, .ratio = select.output.ratio, .overlaps = true};
    select.key_norm = emit_compressor(d, NAMES("attn.indexer.compressor", "indexer_compressor"),
                                      norm, STATE_UNFINISHED_INDEX, compress);
    select.rope = rope_at_end(d->builder->files, self->compressed_rope, select.size, true);
    select.weighted = true;
    builder_emit(d->builder, (op){.kind = OP_SELECT, .state = STATE_INDEX, .select = select});
}

/* Neighbouring heads go down together to a low rank, and then all of those go up. */
static void emit_output(const decoder *d, const attend_op *attend)
{
    builder *b = d->builder;
    uint32_t width = attend->heads * attend->value_size;
    project_heads_op down = {.input = attend->output};
    down.heads = source_count(b->files, NAMES("o_groups", "attention.output_group_count"), 0, 1,
                              attend->heads);
    uint32_t rank = source_count(b->files, NAMES("o_lora_rank", "attention.output_lora_rank"), 0, 1,
                                 BUILDER_MAX_WIDTH / down.heads);
    if (width % down.heads != 0)
        source_fail(b->files, BATON_ERROR_MODEL, "%u output groups do not divide its heads",
                    down.heads);
    down.matrices = builder_stack(b, NAMES("attn.wo_a.weight", "attn_output_a.weight"), STACK_PLAIN,
                                  down.heads, rank, width / down.heads);
    down.output = builder_scratch(b, "low output", down.heads * rank);
    builder_emit(b, (op){.kind = OP_PROJECT_HEADS, .project_heads = down});
    decoder_emit_projection(d, NAMES("attn.wo_b", "attn_output_b"), down.output, d->output, false);
}

static void emit_attention(const deepseek4 *self, layer_kind kind)
{
    static const names from_input[] = {{"attn.wq_a", "attn_q_a"},
                                       {"attn.wkv", "attn_kv"},
                                       {"attn.indexer.weights_proj", "indexer.proj"}};
    static const names from_low[] = {{"attn.wq_b", "attn_q_b"},
                                     {"attn.indexer.wq_b", "indexer.attn_q_b"}};
    static const indexer_names keys = {"index_n_heads", "index_head_dim", "index_topk",
                                       .counts_groups = true};
    const decoder *d = &self->blocks;
    builder *b = d->builder;
    attend_op attend = self->attend;
    row_norm norm = decoder_norm(d, NAMES("attn_norm", "attn_norm"), d->width);
    if (kind != LAYER_SLIDING) {
        attend.rope = self->compressed_rope;
        emit_entries(d, &attend, kind, norm);
    }
    bool selects = kind == LAYER_SPARSE;
    select_op select = selects ? indexer_read(b, keys, attend.entry_ratio, NULL) : (select_op){0};
    emit_projections(d, d->input, norm, 2 + selects, from_input,
                     (value_id[]){self->low_query, attend.key, select.weights});
    row_norm low_norm = decoder_norm(d, NAMES("attn.q_norm", "attn_q_a_norm"),
                                     b->model->tower.value_widths[self->low_query]);
    emit_projections(d, self->low_query, low_norm, 1 + selects, from_low,
                     (value_id[]){attend.query, select.query});
    if (selects)
        emit_indexer(self, select, norm);
    attend.selection = select.output;
    const char *key_norm = builder_has(b, NAMES("attn.norm", NULL)) ? "attn.norm" : "attn.kv_norm";
    attend.key_norm = decoder_norm(d, NAMES(key_norm, "attn_kv_a_norm"), attend.key_size);
    attend.sinks = builder_tensor(b, NAMES("attn.attn_sink", "attn_sinks.weight"), 1, attend.heads);
    builder_emit(b, (op){.kind = OP_ATTEND, .state = STATE_WINDOW_KEYS, .attend = attend});
    emit_output(d, &attend);
}

/* ---- Experts ---- */

static bool routes_by_token(source *files, uint32_t index)
{
    json_object *types = source_setting(files, NAMES("mlp_layer_types", NULL));
    if (!types)
        return index <
               source_count(files, NAMES("num_hash_layers", "hash_layer_count"), 3, 0, UINT32_MAX);
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    if (!type || (strcmp(type, "hash_moe") != 0 && strcmp(type, "moe") != 0))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "mlp_layer_types gives layer %u neither moe nor hash_moe", index);
    return type && strcmp(type, "hash_moe") == 0;
}

static void emit_experts(decoder *d, uint32_t index)
{
    builder *b = d->builder;
    mixture_style style = sigmoid_mixture;
    style.router.folder = "ffn.gate.weight";
    style.experts = "ffn.experts";
    style.shared = "ffn.shared_experts";
    memcpy(style.parts, (const char *[]){"w1", "w3", "w2"}, sizeof style.parts);
    style.affinity = AFFINITY_ROOT_SOFTPLUS;
    style.choice_bias.folder = "ffn.gate.bias";
    if (routes_by_token(b->files, index))
        style.token_routes = NAMES("ffn.gate.tid2eid", "ffn_gate_tid2eid.weight");
    d->activation = builder_clamped_silu(b);
    mixture_emit(d, &style, decoder_norm(d, NAMES("ffn_norm", "ffn_norm"), d->width));
}

/* ---- The tower ---- */

static void build(builder *b)
{
    source *files = b->files;
    deepseek4 self = {0};
    decoder *d = &self.blocks;
    /* transformers saves these and a few others under other names than they are published with. */
    decoder_style style = {.table = builder_has(b, NAMES("embed", NULL)) ? "embed" : NULL,
                           .head = builder_has(b, NAMES("head", NULL)) ? "head" : NULL};
    if (!decoder_open(d, b, &style))
        return;
    decoder_skip_mtp(d);
    builder_ignore(b, "*mtp.*");
    builder_ignore(b, "*.ffn.gate.bias_vl");
    builder_ignore(b, "*.exp_probs_b_vl.bias");
    source_expect(files, NAMES("mlp_bias", NULL), false, "biases in its shared expert");
    uint32_t window =
        source_count(files, NAMES("sliding_window", "attention.sliding_window"), 0, 1, UINT32_MAX);
    read_attention(&self);
    state_group kv = window < b->model->trained_context ? (state_group){STATE_WINDOW, window}
                                                        : (state_group){STATE_PAGED, 0};
    streams_open(d, NAMES("hc_mult", "hyper_connection.count"));
    for (uint32_t i = 0; i < d->layers && !files->failed; i++) {
        builder_begin_layer(b);
        op add = streams_emit_scored(d, "attn");
        emit_attention(&self, read_kind(files, i));
        builder_emit(b, add);
        add = streams_emit_scored(d, "ffn");
        emit_experts(d, i);
        builder_emit(b, add);
        builder_end_layer(b, kv);
    }
    streams_emit_last(d, true);
    decoder_emit_head(d, 0);
}

const family deepseek4_family = {
    .name = "deepseek4",
    .architecture = {"deepseek_v4", "deepseek4"},
    .config_defaults =
        "{\"max_position_embeddings\": 1048576, \"head_dim\": 512, \"q_lora_rank\": 1024,"
        " \"n_routed_experts\": 256, \"num_experts_per_tok\": 6, \"moe_intermediate_size\": 2048,"
        " \"routed_scaling_factor\": 1.5, \"swiglu_limit\": 10, \"hc_mult\": 4, "
        "\"sliding_window\": 128,"
        " \"o_groups\": 8, \"o_lora_rank\": 1024, \"index_n_heads\": 64, \"index_head_dim\": 128,"
        " \"index_topk\": 512}",
    .build = build,
    /* Some converters give the factor alone. */
    .gguf_defaults = "{\"rope.scaling.type\": \"yarn\"}",
};
