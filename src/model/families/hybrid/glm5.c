/* GLM-5.3-Flash, on several residual streams. Most layers are Kimi's delta attention. The others
 * are latent attention with no RoPE, over the groups of positions that an indexer picks. */
#include "base/numeric.h"
#include "model/builder/indexer.h"
#include "model/builder/latent.h"
#include "model/builder/mixture.h"
#include "model/builder/streams.h"
#include "model/families/family.h"

#define RATES NAMES("self_attn.A_log", "ssm_a")
#define INDEXER_TYPES NAMES("indexer_types", "attention.indexer.types")

enum {
    STATE_POOLED = 1, /* The layer's first is its latents. */
    STATE_ENTRIES
};

/* ---- Delta attention ---- */

/* The published config has these in an object, which wins over the top level. */
static void lift_delta_settings(source *files)
{
    static const char *const keys[][2] = {{"head_dim", "linear_head_dim"},
                                          {"num_heads", "linear_num_heads"},
                                          {"short_conv_kernel_size", "linear_conv_kernel_dim"},
                                          {"gate_lower_bound", "linear_lower_bound"}};
    json_object *group = source_setting(files, NAMES("linear_attn_config", NULL));
    json_object *safe = json_member(group, "safe_gate");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_object *value;
        if (json_object_object_get_ex(group, keys[i][0], &value))
            source_set(files, keys[i][1], json_object_get(value));
    }
    if (group && (!safe || json_object_get_boolean(safe)) &&
        !source_setting(files, NAMES("linear_lower_bound", NULL)))
        source_set(files, "linear_lower_bound", json_object_new_int(-5));
}

static delta_op read_delta(builder *b)
{
    source *files = b->files;
    lift_delta_settings(files);
    uint32_t heads = source_count(files, NAMES("linear_num_heads", "attention.head_count"), 0, 1,
                                  BUILDER_MAX_HEADS);
    uint32_t size =
        source_count(files, NAMES("linear_head_dim", "kda.head_dim"), 0, 1, MAX_HEAD_SIZE);
    delta_op delta = {.key_heads = heads,
                      .value_heads = heads,
                      .key_size = size,
                      .value_size = size,
                      .rates_are_logs = !files->is_gguf,
                      .decays_by_key = true,
                      .gate_is_sigmoid = true};
    delta.taps = source_count(files, NAMES("linear_conv_kernel_dim", "ssm.conv_kernel"), 0, 2,
                              DELTA_MAX_TAPS);
    names bound = NAMES("linear_lower_bound", "kda.gate_lower_bound");
    if (source_setting(files, bound))
        delta.least_decay = (float)source_number(files, bound, -1, -80, -1e-6);
    delta.mixed = builder_scratch(b, "query", heads * size);
    delta.keys = builder_scratch(b, "key", heads * size);
    delta.values = builder_scratch(b, "value", heads * size);
    delta.decays = builder_scratch(b, "decays", heads * size);
    delta.gate = builder_scratch(b, "gate", heads * size);
    delta.strengths = builder_scratch(b, "strengths", heads);
    delta.output = builder_scratch(b, "attended", heads * size);
    return delta;
}

static void emit_delta(const decoder *d, delta_op delta, row_norm norm)
{
    builder *b = d->builder;
    uint32_t channels = delta.key_heads * delta.key_size;
    value_id low_decays = builder_scratch(b, "low-rank decays", delta.key_size);
    value_id low_gate = builder_scratch(b, "low-rank gate", delta.key_size);
    decoder_emit_qkv(
        d, &(attend_op){.query = delta.mixed, .key = delta.keys, .value = delta.values}, norm);
    project_op gates = {.input = d->input, .norm = norm, .part_count = 3};
    gates.parts[0] = decoder_projection(d, NAMES("self_attn.b_proj", "ssm_beta"), d->input,
                                        delta.strengths, false);
    gates.parts[1] =
        decoder_projection(d, NAMES("self_attn.f_a_proj", "ssm_f_a"), d->input, low_decays, false);
    gates.parts[2] =
        decoder_projection(d, NAMES("self_attn.g_a_proj", "ssm_g_a"), d->input, low_gate, false);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = gates});
    decoder_emit_projection(d, NAMES("self_attn.f_b_proj", "ssm_f_b"), low_decays, delta.decays,
                            false);
    decoder_emit_projection(d, NAMES("self_attn.g_b_proj", "ssm_g_b"), low_gate, delta.gate, false);
    delta.filters = builder_filters(b, NAMES("self_attn.q_conv1d.weight", "ssm_conv1d_q.weight"),
                                    channels, delta.taps);
    delta.key_filters = builder_filters(
        b, NAMES("self_attn.k_conv1d.weight", "ssm_conv1d_k.weight"), channels, delta.taps);
    delta.value_filters = builder_filters(
        b, NAMES("self_attn.v_conv1d.weight", "ssm_conv1d_v.weight"), channels, delta.taps);
    delta.decay_biases = builder_tensor(b, NAMES("self_attn.dt_bias", "ssm_dt.bias"), 1, channels);
    delta.rates = builder_tensor(b, RATES, 1, delta.value_heads);
    delta.norm = decoder_norm(d, NAMES("self_attn.o_norm", "ssm_norm"), delta.value_size);
    builder_emit(b, (op){.kind = OP_DELTA, .delta = delta});
    decoder_emit_projection(d, NAMES("self_attn.o_proj", "attn_output"), delta.output, d->output,
                            false);
}

/* ---- Sparse attention ---- */

static select_op read_indexer(builder *b)
{
    source *files = b->files;
    source_expect(files,
                  NAMES("index_kpool_always_select_tail", "attention.indexer.kpool_select_tail"),
                  true, "an indexer that leaves out the latest positions");
    uint32_t ratio =
        source_count(files, NAMES("index_kpool", "attention.indexer.kpool"), 0, 1, MAX_GROUP_RATIO);
    indexer_names keys = {
        .heads = "index_n_heads", .size = "index_head_dim", .budget = "index_topk"};
    select_op select = indexer_read(b, keys, ratio, NULL);
    select.weighted = true;
    return select;
}

static void check_own_indexer(source *files, uint32_t index)
{
    json_object *types = source_setting(files, INDEXER_TYPES);
    const char *type = json_object_is_type(types, json_type_array)
                           ? json_object_get_string(json_object_array_get_idx(types, index))
                           : NULL;
    if (types && (!type || strcmp(type, source_name(files, NAMES("full", "true"))) != 0))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "%s gives layer %u no indexer of its own, and baton does not share one",
                    source_name(files, INDEXER_TYPES), index);
}

static void emit_pooled_keys(const decoder *d, const select_op *select, row_norm norm)
{
    builder *b = d->builder;
    uint32_t size = select->size;
    compress_op pool = {.input = builder_scratch(b, "index key", size),
                        .gates = builder_scratch(b, "index gates", size),
                        .output = select->key,
                        .ratio = select->output.ratio};
    pool.biases = builder_tensor(
        b, NAMES("self_attn.indexer.index_kpool_compress_ape", "indexer_compressor_ape.weight"),
        pool.ratio, size);
    names gates =
        NAMES("self_attn.indexer.index_kpool_compress_gate", "indexer_compressor_gate.weight");
    project_op project = {.input = d->input, .norm = norm, .part_count = 3};
    project.parts[0] = decoder_projection(d, NAMES("self_attn.indexer.wk", "indexer.attn_k"),
                                          d->input, pool.input, false);
    project.parts[1] =
        decoder_projection(d, NAMES("self_attn.indexer.weights_proj", "indexer.proj"), d->input,
                           select->weights, false);
    project.parts[2] =
        (projection){.matrix = builder_tensor(b, gates, size, d->width), .output = pool.gates};
    names key_norm = NAMES("self_attn.indexer.k_norm", "indexer.k_norm");
    combine_op normed = {.input = pool.input, .norm = {.kind = NORM_LAYER}, .output = pool.input};
    normed.norm.epsilon =
        (float)source_number(b->files, NAMES(NULL, "attention.layer_norm_epsilon"), 1e-6, 1e-30, 1);
    normed.norm.gain = builder_vector(b, key_norm, size);
    normed.norm.bias = builder_bias(b, key_norm, size, true);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = normed});
    builder_emit(b, (op){.kind = OP_COMPRESS, .state = STATE_POOLED, .compress = pool});
}

/* The indexer's scores lack two positive factors, which change no choice. */
static void emit_sparse(const decoder *d, latent_attention latent, select_op select, row_norm norm)
{
    builder *b = d->builder;
    project_op queries = latent_emit_inputs(d, &latent, norm);
    queries.parts[queries.part_count++] = decoder_projection(
        d, NAMES("self_attn.indexer.wq_b", "indexer.attn_q_b"), queries.input, select.query, false);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = queries});
    emit_pooled_keys(d, &select, norm);
    builder_emit(b, (op){.kind = OP_SELECT, .state = STATE_ENTRIES, .select = select});
    latent.attend.selection = select.output;
    latent_emit_output(d, &latent);
}

/* ---- The tower ---- */

static void emit_feed_forward(decoder *d)
{
    builder *b = d->builder;
    mixture_style mixture = sigmoid_mixture;
    mixture.renormalise = !b->files->is_gguf;
    op expand = streams_emit_scored(d, "ffn");
    if (builder_has_tensor(b, mixture.router))
        mixture_emit(d, &mixture, decoder_norm(d, DECODER_SECOND_NORM, d->width));
    else
        decoder_emit_dense(d);
    builder_emit(b, expand);
}

static void build(builder *b)
{
    source *files = b->files;
    source_expect(files, NAMES("attention_bias", NULL), false, "biases in this family");
    source_expect(files, NAMES("qk_rope_head_dim", "rope.dimension_count"), 0,
                  "RoPE in this family");
    decoder d;
    if (!decoder_open(&d, b, &(decoder_style){0}))
        return;
    decoder_skip_mtp(&d);
    /* The layers that have a router say this again. */
    source_setting(files, NAMES(NULL, "leading_dense_block_count"));
    streams_open(&d, NAMES("hc_mult", "hyper_connection.count"));
    delta_op delta = read_delta(b);
    latent_attention latent = latent_read(&d);
    select_op select = read_indexer(b);
    for (uint32_t i = 0; i < d.layers && !files->failed; i++) {
        builder_begin_layer(b);
        op expand = streams_emit_scored(&d, "attn");
        row_norm norm = decoder_norm(&d, NAMES("input_layernorm", "attn_norm"), d.width);
        if (builder_has_tensor(b, RATES)) {
            emit_delta(&d, delta, norm);
        } else {
            check_own_indexer(files, i);
            emit_sparse(&d, latent, select, norm);
        }
        builder_emit(b, expand);
        d.activation = builder_clamped_silu(b);
        emit_feed_forward(&d);
        builder_end_layer(b, (state_group){STATE_PAGED, 0});
    }
    streams_emit_last(&d, false);
    decoder_emit_head(&d, 0);
}

const family glm5_family = {
    .name = "glm5",
    .architecture = {"glm5_next", "glm5-next"},
    .other_model_types = {"glm5_next_text"},
    .config_defaults =
        "{\"rms_norm_eps\": 1e-5, \"kv_lora_rank\": 512, \"q_lora_rank\": 1536,"
        " \"qk_nope_head_dim\": 256, \"v_head_dim\": 256, \"n_routed_experts\": 288,"
        " \"num_experts_per_tok\": 8, \"moe_intermediate_size\": 2048,"
        " \"routed_scaling_factor\": 2.5, \"swiglu_limit\": 10, \"hc_mult\": 4,"
        " \"index_topk\": 2048, \"index_head_dim\": 128, \"index_n_heads\": 32, \"index_kpool\": "
        "16,"
        " \"linear_head_dim\": 128, \"linear_num_heads\": 64, \"linear_conv_kernel_dim\": 4,"
        " \"linear_lower_bound\": -5}",
    .build = build,
};
