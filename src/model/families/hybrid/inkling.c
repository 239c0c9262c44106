/* Inkling-2-Mini, text only. It has no residual stream: each block of layers sums its own results,
 * and attention and experts each read a learned mix of the blocks so far. Those sums are the
 * tower's side streams, and the stream itself holds whatever is being worked on.
 *
 * The middle blocks run in several passes, each from the same start and with its own state. A later
 * pass gates a mix of the last one's blocks, a message, into each input. */
#include "base/numeric.h"
#include "model/families/family.h"
#include "model/families/hybrid/inkling_layer.h"

#define BODY "model.llm."
#define DEPTH_EPSILON 1e-6f
#define FIRST_SUM (VALUE_STREAM + 1)

typedef struct {
    uint32_t count;
    value_id items[DEPTH_MAX_SOURCES];
} value_list;

/* ---- Settings ---- */

/* The published config has other names than transformers saves, and they come first. */
static void settings_rename(source *files)
{
    static const char *const renamed[][2] = {
        {"model_max_length", "max_position_embeddings"},
        {"sconv_kernel_size", "conv_kernel_size"},
        {"intermediate_size", "moe_intermediate_size"},
        {"route_scale", "routed_scaling_factor"},
    };
    static const char *const of_loop[][2] = {
        {"core_start", "loop_layer_index_start"},
        {"core_end", "loop_layer_index_end"},
        {"num_passes", "loop_num_passes"},
        {"gate_rank", "loop_gate_rank"},
        {"is_varloop", "is_varloop"},
    };
    for (size_t i = 0; i < COUNT_OF(renamed); i++) {
        json_object *value = source_setting(files, NAMES(renamed[i][0], NULL));
        if (value)
            source_set(files, renamed[i][1], json_object_get(value));
    }
    json_object *loop = source_setting(files, NAMES("loop_config", NULL));
    int known = 0;
    for (size_t i = 0; i < COUNT_OF(of_loop); i++) {
        json_object *value = json_member(loop, of_loop[i][0]);
        known += value && source_set(files, of_loop[i][1], json_object_get(value));
    }
    if (loop &&
        (!json_object_is_type(loop, json_type_object) || json_object_object_length(loop) > known))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "loop_config is %.200s, and baton reads only its core_start, core_end, "
                    "num_passes, gate_rank and is_varloop",
                    json_object_to_json_string(loop));
}

static void read_loop(inkling *m)
{
    source *files = m->blocks.builder->files;
    uint32_t layers = m->blocks.layers;
    m->block_layers = source_count(
        files, NAMES("n_layers_per_attn_res_block", "attn_res.block_size"), 0, 1, layers);
    m->loop_start =
        source_count(files, NAMES("loop_layer_index_start", "loop.start"), 0, 1, layers);
    m->loop_end = source_count(files, NAMES("loop_layer_index_end", "loop.end"), 0,
                               m->loop_start + 1, layers);
    uint32_t repeats = (BUILDER_MAX_LAYERS - layers) / (m->loop_end - m->loop_start);
    m->passes = source_count(files, NAMES("loop_num_passes", "loop.count"), 0, 1, 1 + repeats);
    m->gate_rank =
        source_count(files, NAMES("loop_gate_rank", "loop.gate_rank"), 0, 1, BUILDER_MAX_WIDTH);
    source_setting(files, NAMES(NULL, "loop.varying")); /* It was trained on other counts too. */
    if (m->loop_start % m->block_layers != 0 || m->loop_end % m->block_layers != 0)
        source_fail(files, BATON_ERROR_MODEL,
                    "its loop from layer %u to %u is not made of whole blocks of %u", m->loop_start,
                    m->loop_end, m->block_layers);
    if (divide_up(layers, m->block_layers) >= DEPTH_MAX_SOURCES)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "its layers make more than %u blocks",
                    DEPTH_MAX_SOURCES - 1);
}

static void read_settings(inkling *m)
{
    decoder *d = &m->blocks;
    source *files = d->builder->files;
    settings_rename(files);
    decoder_read_settings(d);
    source_expect(files, NAMES("use_value_norm_no_gamma", NULL), true, "values without a norm");
    source_expect(files, NAMES("attn_res_normalize_values", NULL), true, "blocks without a norm");
    d->activation =
        (activation){ACTIVATION_SITU,
                     inkling_read_limit(files, NAMES("mlp_gate_softcap", "activation.situ_beta"))};
    d->style.window = source_count(files, NAMES("sliding_window_size", "attention.sliding_window"),
                                   0, 1, BUILDER_MAX_WIDTH);
    m->taps = source_count(files, NAMES("conv_kernel_size", "shortconv.l_cache"), 0, 2,
                           CONVOLVE_MAX_TAPS);
    read_loop(m);
}

/* ---- The tower ---- */

static void emit_mix(builder *b, const value_list *sums, const weight *const *queries,
                     const value_id *outputs, uint32_t count)
{
    attend_depth_op mix = {
        .source_count = sums->count, .epsilon = DEPTH_EPSILON, .query_count = count};
    memcpy(mix.sources, sums->items, sums->count * sizeof *mix.sources);
    for (uint32_t i = 0; i < count; i++)
        mix.queries[i] = (depth_query){queries[i], outputs[i]};
    builder_emit(b, (op){.kind = OP_ATTEND_DEPTH, .attend_depth = mix});
}

static void emit_list(builder *b, op_list list)
{
    for (uint32_t i = 0; i < list.count; i++)
        builder_emit(b, list.ops[i]);
}

/* `messages` has the sums of the pass before: none in the first. */
static void emit_inputs(const inkling *m, const layer_parts *parts, const value_list *sums,
                        const value_list *messages, uint32_t first, uint32_t count)
{
    builder *b = m->blocks.builder;
    emit_mix(b, sums, parts->queries + first, m->inputs + first, count);
    for (uint32_t input = first; messages->count > 0 && input < first + count; input++) {
        emit_mix(b, messages, &parts->message_queries[input], &m->message, 1);
        emit_list(b, parts->gates[input]);
    }
}

static void emit_into(builder *b, op_list list, value_id sum, bool accumulate)
{
    emit_list(b, list);
    b->ops[b->op_count - 1].convolve.output = sum;
    b->ops[b->op_count - 1].convolve.accumulate = accumulate;
}

static void emit_layer(const inkling *m, uint32_t index, value_list *sums, value_id sum,
                       const value_list *messages)
{
    builder *b = m->blocks.builder;
    const layer_parts *parts = &m->layers[index];
    bool starts_block = index % m->block_layers == 0;
    if (index > 0)
        emit_inputs(m, parts, sums, messages, INPUT_QUERY, parts->inputs);
    if (starts_block)
        sums->items[sums->count++] = sum;
    emit_into(b, parts->attention, sum, !starts_block);
    emit_inputs(m, parts, sums, messages, INPUT_EXPERTS, 1);
    emit_into(b, parts->experts, sum, true);
}

/* Adds each block's sum to `sums`, in the values from `first_sum` on. The tower's last layer leaves
 * the mix of them all in the stream. */
static void emit_layers(const inkling *m, uint32_t first, uint32_t end, value_list *sums,
                        value_id first_sum, const value_list *messages)
{
    builder *b = m->blocks.builder;
    const tower *built = &b->model->tower;
    uint32_t all = m->blocks.layers + (m->passes - 1) * (m->loop_end - m->loop_start);
    for (uint32_t index = first; index < end && !b->files->failed; index++) {
        builder_begin_layer(b);
        if (messages->count == 0)
            inkling_read_layer(m, index);
        if (b->files->failed)
            return;
        emit_layer(m, index, sums, first_sum + (index - first) / m->block_layers, messages);
        if (built->layer_count + 1 == all)
            emit_mix(b, sums, &m->final_query, m->inputs, 1);
        uint32_t window = m->blocks.style.window;
        bool forgets = m->layers[index].slides && window < b->model->trained_context;
        builder_end_layer(b, forgets ? (state_group){STATE_WINDOW, window}
                                     : (state_group){STATE_PAGED, 0});
        if (messages->count > 0)
            builder_mark_repeat(b, end - first);
    }
}

/* Passes take turns between the loop's own values and those after them, and end in the first. */
static void emit_loop(const inkling *m, value_list *sums)
{
    uint32_t before = sums->count;
    uint32_t blocks = (m->loop_end - m->loop_start) / m->block_layers;
    value_list messages = {0};
    for (uint32_t left = m->passes; left-- > 0 && !m->blocks.builder->files->failed;) {
        sums->count = before;
        emit_layers(m, m->loop_start, m->loop_end, sums, FIRST_SUM + before + left % 2 * blocks,
                    &messages);
        messages.count = blocks;
        memcpy(messages.items, sums->items + before, blocks * sizeof *messages.items);
    }
}

/* The first sum is the embedding, and the others start as copies of it. */
static void emit_input(inkling *m)
{
    decoder *d = &m->blocks;
    builder *b = d->builder;
    uint32_t looped_layers = m->passes > 1 ? 2 * m->loop_end - m->loop_start : 0;
    uint32_t sums = 1 + (uint32_t)divide_up(MAX(d->layers, looped_layers), m->block_layers);
    builder_emit(b, (op){.kind = OP_EMBED, .embed = {.table = d->table, .output = VALUE_STREAM}});
    combine_op copy = {.input = VALUE_STREAM,
                       .norm = decoder_norm(d, NAMES("embed_norm", "token_embd_norm"), d->width),
                       .output = VALUE_STREAM};
    for (uint32_t i = 0; i <= sums && !b->files->failed; i++) {
        builder_emit(b, (op){.kind = OP_COMBINE, .combine = copy});
        copy.norm = (row_norm){0};
        copy.output = i < sums ? builder_value(b, d->width) : VALUE_STREAM;
    }
    b->model->tower.side_streams = sums;
    b->model->tower.input = builder_take_ops(b);
}

/* Both token matrices are padded, but only the embedding's padding is kept. */
static void emit_head(const decoder *d)
{
    builder *b = d->builder;
    const weight *padded = builder_token_matrix(b, NAMES("unembed", "output"), d->width);
    if (!padded)
        return;
    uint32_t rows = source_count(b->files, NAMES("unpadded_vocab_size", "vocab_size_unpadded"), 0,
                                 1, MIN(padded->rows, d->table->rows));
    float cap =
        inkling_read_limit(b->files, NAMES("final_logit_softcapping", "final_logit_softcapping"));
    b->model->tower.result = builder_value(b, rows);
    projection logits = {.matrix = builder_rows(b, padded, 0, rows, 1),
                         .output = b->model->tower.result,
                         .activation = soft_cap(cap)};
    inkling_emit_part(b, VALUE_STREAM, decoder_norm(d, NAMES("norm", "output_norm"), d->width),
                      logits);
    b->model->tower.head = builder_take_ops(b);
}

static void build(builder *b)
{
    source *files = b->files;
    inkling m = {.blocks = {.builder = b}};
    decoder *d = &m.blocks;
    read_settings(&m);
    b->folder_prefix = BODY;
    b->layer_prefix = NAMES("layers", "blk");
    if (!files->is_gguf)
        builder_ignore_outside(b, BODY);
    builder_value(b, d->width);
    d->table = builder_token_matrix(b, NAMES("embed", "token_embd"), d->width);
    m.final_query =
        inkling_read_queries(&m, NAMES("attn_res.output_query", "output_res_query.weight"), 1);
    m.layers = source_need(files, arena_alloc(&files->memory, d->layers, sizeof *m.layers));
    if (files->failed)
        return;
    emit_input(&m);
    m.inputs[INPUT_KEY] = builder_value(b, d->width);
    m.inputs[INPUT_VALUE] = builder_value(b, d->width);
    m.message = builder_value(b, d->width);

    const value_list none = {0};
    value_list sums = {1, {FIRST_SUM}};
    emit_layers(&m, 0, m.loop_start, &sums, FIRST_SUM + sums.count, &none);
    emit_loop(&m, &sums);
    emit_layers(&m, m.loop_end, d->layers, &sums, FIRST_SUM + sums.count, &none);
    if (!files->failed)
        emit_head(d);
}

const family inkling2_loop_family = {
    .name = "inkling2_loop",
    .architecture = {"inkling2_loop", "inkling2_loop"},
    .config_defaults =
        "{\"max_position_embeddings\": 1048576, \"unpadded_vocab_size\": 200058,"
        " \"num_attention_heads\": 24, \"num_key_value_heads\": 8, \"head_dim\": 128,"
        " \"swa_num_attention_heads\": 24, \"swa_num_key_value_heads\": 8, \"swa_head_dim\": 128,"
        " \"sliding_window_size\": 1024, \"d_rel\": 16, \"rel_extent\": 1024,"
        " \"log_scaling_n_floor\": 8192, \"log_scaling_alpha\": 0.1, \"conv_kernel_size\": 4,"
        " \"qk_l2_clip_threshold\": 22.627416997969522, \"rel_l2_clip_threshold\": 8,"
        " \"moe_intermediate_size\": 1152, \"n_routed_experts\": 128, \"num_experts_per_tok\": 8,"
        " \"routed_scaling_factor\": 8, \"mlp_gate_softcap\": 4, \"mlp_up_softcap\": 25,"
        " \"final_logit_softcapping\": 30, \"n_layers_per_attn_res_block\": 6,"
        " \"loop_layer_index_start\": 6, \"loop_layer_index_end\": 18, \"loop_num_passes\": 3,"
        " \"loop_gate_rank\": 64}",
    .build = build,
};
