#include <math.h>

#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/attention.h"
#include "backend/ggml/common/entries.h"
#include "backend/ggml/common/rope.h"
#include "compute/parts/hadamard.h"

/* Each has a row for each position, of all its heads. */
enum {
    PART_KEYS,
    PART_VALUES
};

/* A head is padded with zeros to suit ggml's blocks. */
static size_t stored_size(const backend_options *options, size_t size)
{
    bool has_blocks = kv_has_blocks(options->key_type) || kv_has_blocks(options->value_type);
    return has_blocks ? round_up(size, KV_SCALE_VALUES) : size;
}

static void write_cells(const batch *work, const graph_input *input, void *bytes)
{
    for (uint32_t i = 0; i < work->row_count; i++) {
        const step_row *row = &work->rows[i];
        const page_id *table = step_pages(work->work) + row->span->tables[input->number];
        ((int64_t *)bytes)[i] =
            (int64_t)table[row->position / PAGE_TOKENS] * PAGE_TOKENS + row->position % PAGE_TOKENS;
    }
}

static void write_hadamard(const void *subject, uint32_t size, float *values)
{
    (void)subject;
    for (size_t row = 0; row < size; row++) {
        values[row * size + row] = 1;
        hadamard_rotate(values + row * size, size);
    }
}

/* As heads of that type are stored; or back again. */
static node *rotated(translation *self, kv_type type, node *heads)
{
    if (!kv_is_rotated(type))
        return heads;
    size_t block = hadamard_block((size_t)heads->ne[0]);
    node *matrix =
        weights_constant(self->weights, write_hadamard, NULL, (uint32_t)block, block, block);
    node *blocks = ggml_reshape_2d(self->context, view_settle(self, heads), (int64_t)block,
                                   ggml_nelements(heads) / (int64_t)block);
    return ggml_reshape(self->context, ggml_mul_mat(self->context, matrix, blocks), heads);
}

/* Heads of queries or of keys, as they meet. */
static node *heads_prepared(translation *self, const attend_op *attend, row_norm norm, node *heads)
{
    kv_type type = self->work->options->key_type;
    size_t size = attend_normed_size(attend);
    if (size == attend->key_size)
        return rotated(self, type, turned(self, attend->rope, normalised(self, norm, heads)));
    node *latents = normalised(self, norm, columns_slice(self, heads, 0, size));
    node *rest =
        turned(self, attend->rope, columns_slice(self, heads, size, attend->key_size - size));
    return ggml_concat(self->context, rotated(self, type, latents), rotated(self, type, rest), 0);
}

static size_t part_count(const attend_op *attend)
{
    return attend->is_latent ? 1 : 2;
}

/* ---- Storing ----
 *
 * An infinity or a NaN in the pool would reach, through the mask, a block's other sequences. So all
 * that is stored has been clamped: before its norm and RoPE, if those cannot take it out of range
 * again, since GPUs then do both as they store it. */

enum {
    SOURCE_QUERIES = PART_VALUES + 1,
    SOURCE_COUNT
};

typedef struct {
    node *rows[SOURCE_COUNT]; /* By part, and then the queries. Any may be NULL, or have gaps. */
    uint32_t bounded;         /* A bit for each part that needs no clamp after its norm and RoPE. */
} attend_sources;

/* What a part's heads may be clamped to beforehand, or 0 if that would not do. */
static float early_limit(translation *self, const attend_op *attend, size_t part)
{
    const backend_options *options = self->work->options;
    bool is_key = part == PART_KEYS;
    if (attend->is_latent || kv_is_rotated(is_key ? options->key_type : options->value_type))
        return 0;
    float limit = STORED_HIGHEST;
    if (is_key && attend->rope)
        limit /= sqrtf(2) * fmaxf(fabsf(attend->rope->magnitude), 1);
    row_norm norm = is_key ? attend->key_norm : attend->value_norm;
    if (norm.kind == NORM_NONE)
        return limit;
    float largest = sqrtf((float)(is_key ? attend->key_size : attend->value_size));
    largest *= norm.gain ? weights_largest(self->weights, norm.gain) : 1;
    largest += norm.bias ? weights_largest(self->weights, norm.bias) : 0;
    return norm.epsilon > 0 && largest <= limit ? STORED_HIGHEST : 0;
}

static node *whole_of(node *source)
{
    return source && source->view_src ? source->view_src : source;
}

/* Clamps a source, and with the same node any others that come from its product. Gives a bit for
 * each. Some devices clamp in place, and only what has no gaps. */
static uint32_t sources_clamp(translation *self, node **sources, size_t part, float limit)
{
    node *whole = whole_of(sources[part]);
    uint32_t sharers = 0;
    int64_t covered = 0;
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        if (whole_of(sources[i]) != whole)
            continue;
        sharers |= 1U << i;
        covered +=
            i == PART_VALUES && sources[i] == sources[PART_KEYS] ? 0 : ggml_nelements(sources[i]);
    }
    if (covered != ggml_nelements(whole)) {
        sources[part] = ggml_clamp(self->context, view_settle(self, sources[part]), -limit, limit);
        return 1U << part;
    }
    node *clamped = ggml_clamp(self->context, whole, -limit, limit);
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        const node *old = sources[i];
        if (sharers >> i & 1)
            sources[i] = ggml_view_2d(self->context, clamped, old->ne[0], old->ne[1], old->nb[1],
                                      old->view_offs);
    }
    return sharers;
}

/* `queries` may be NULL. Keys are clamped first, since theirs is the lower limit. */
static attend_sources sources_of(translation *self, const attend_op *attend, node *queries)
{
    attend_sources sources = {.rows[SOURCE_QUERIES] = queries};
    const value_id values[] = {[PART_KEYS] = attend->key, [PART_VALUES] = attend->value};
    size_t count = attend_stores(attend) ? part_count(attend) : 0;
    for (size_t part = 0; part < count; part++) {
        sources.rows[part] = view_with_gaps(self, self->values[values[part]]);
        run_now(self, sources.rows[part]); /* Side by side, where a GPU runs them at once. */
    }
    if (queries && count > 0)
        run_now(self, queries);
    uint32_t clamped = 0;
    for (size_t part = 0; part < count; part++) {
        float limit = early_limit(self, attend, part);
        if (limit > 0 && !(clamped >> part & 1))
            clamped |= sources_clamp(self, sources.rows, part, limit);
        sources.bounded |= (uint32_t)(limit > 0) << part;
    }
    for (size_t part = 0; part < count; part++)
        run_now(self, sources.rows[part]);
    return sources;
}

static void part_store(translation *self, const page_part *part, node *heads, bool is_bounded)
{
    struct ggml_context *context = self->context;
    if (!is_bounded)
        heads = ggml_clamp(context, view_settle(self, heads), -STORED_HIGHEST, STORED_HIGHEST);
    size_t size = stored_size(self->work->options, (size_t)heads->ne[0]);
    /* It is a view, and not a reshaping, that GPUs look for. */
    node *rows = size == (size_t)heads->ne[0]
                     ? ggml_view_2d(context, heads, heads->ne[0] * heads->ne[1], heads->ne[2],
                                    heads->nb[2], 0)
                     : heads_merge(self, heads, size);
    node *cells = input_of(self, (graph_input){write_cells, .number = part->group}, GGML_TYPE_I64,
                           self->work->row_count, 1);
    run_now(self, ggml_set_rows(context, part->tensor, rows, cells));
}

static void store(translation *self, const attend_op *attend, const page_part *parts,
                  attend_sources sources)
{
    node *keys = heads_split(self, sources.rows[PART_KEYS], attend->kv_heads);
    part_store(self, &parts[PART_KEYS], heads_prepared(self, attend, attend->key_norm, keys),
               sources.bounded >> PART_KEYS & 1);
    if (!sources.rows[PART_VALUES])
        return;
    node *values = heads_split(self, sources.rows[PART_VALUES], attend->kv_heads);
    values = rotated(self, self->work->options->value_type,
                     normalised(self, attend->value_norm, values));
    part_store(self, &parts[PART_VALUES], values, sources.bounded >> PART_VALUES & 1);
}

static void store_entries(translation *self, const attend_op *attend, node *pool)
{
    node *keys =
        normalised(self, attend->key_norm, heads_split(self, self->values[attend->key], 1));
    keys = turned_to_group(self, attend->rope, attend->entry_ratio, keys);
    keys = rotated(self, self->work->options->key_type, keys);
    entries_store(self, pool, attend->entry_ratio, heads_merge(self, keys, attend->key_size));
}

/* ---- Attending ---- */

static attention_pattern pattern_of(const batch *work, uint32_t layer_number,
                                    const attend_op *attend)
{
    return (attention_pattern){.group = work->options->tower->layers[layer_number].group,
                               .mode = attend->mode};
}

static void write_growth(const batch *work, const graph_input *input, void *bytes)
{
    query_growth growth = {float_from_bits(input->detail), input->number};
    for (uint32_t i = 0; i < work->row_count; i++)
        ((float *)bytes)[i] = query_growth_at(&growth, work->rows[i].position);
}

static node *grown_queries(translation *self, const attend_op *attend)
{
    node *queries = self->values[attend->query];
    if (attend->growth.rate == 0)
        return view_with_gaps(self, queries);
    graph_input factors = {write_growth, .number = attend->growth.period,
                           .detail = float_to_bits(attend->growth.rate)};
    return ggml_mul(self->context, queries,
                    input_of(self, factors, GGML_TYPE_F32, 1, self->work->row_count));
}

static void translate(translation *self, const op *current)
{
    const attend_op *attend = &current->attend;
    const page_part *parts = parts_of(self, current);
    if (attend_stores_entries(attend)) {
        store_entries(self, attend, parts->tensor);
        return;
    }
    if (attend->mode == ATTEND_STORE) {
        store(self, attend, parts, sources_of(self, attend, NULL));
        return;
    }
    size_t size = attend->value_size;
    attend_sources sources = sources_of(self, attend, grown_queries(self, attend));
    node *both = heads_split(self, sources.rows[SOURCE_QUERIES], attend->heads);
    node *queries =
        attend->gated ? view_with_gaps(self, columns_slice(self, both, 0, attend->key_size)) : both;
    queries = heads_prepared(self, attend, attend->query_norm, queries);
    if (attend_stores(attend)) {
        run_now(self, queries); /* Vulkan's optimiser parts the first RoPE from what follows it. */
        store(self, attend, parts, sources);
    }
    attention call = {
        .queries = heads_merge(self, queries, stored_size(self->work->options, attend->key_size)),
        .keys = parts[PART_KEYS].tensor,
        .values = parts[PART_VALUES].tensor,
        .latent_size = attend_latent_size(attend),
        .heads = attend->heads,
        .kv_heads = attend->kv_heads,
        .scale = attend->scale,
        .score_cap = attend->score_cap,
        .sinks = weights_floats(self->weights, attend->sinks),
        .row_sinks = attend->has_row_sinks ? self->values[attend->row_sinks] : NULL,
        .bias_table = attend->query_bias.table,
        .bias_shares = attend->query_bias.table ? self->values[attend->query_bias.shares] : NULL,
        .bias = &attend->bias,
        .selection = attend->selection,
        .entry_ratio = attend->entry_ratio};
    if (attend->entry_ratio)
        call.entries =
            self->state->parts[state_number(self->layer_number, attend->entry_state) * STATE_PARTS]
                .tensor;
    node *output = attended(self, call, pattern_of(self->work, self->layer_number, attend));
    output = heads_merge(self, heads_split(self, output, attend->heads), size);
    const backend_options *options = self->work->options;
    kv_type value_type = attend->is_latent ? options->key_type : options->value_type;
    if (kv_is_rotated(value_type))
        output = heads_merge(
            self, rotated(self, value_type, heads_split(self, output, attend->heads)), size);
    if (attend->turns_back)
        output = heads_merge(
            self, turned_back(self, attend->rope, heads_split(self, output, attend->heads)), size);
    if (attend->gated) {
        node *gates = heads_merge(self, columns_slice(self, both, attend->key_size, size), size);
        output = ggml_mul(self->context, output, ggml_sigmoid(self->context, gates));
    }
    self->values[attend->output] = output;
}

static void plan(batch *work, uint32_t layer_number, const op *current)
{
    if (current->attend.mode != ATTEND_STORE)
        batch_add_blocks(work, pattern_of(work, layer_number, &current->attend));
    if (current->attend.entry_ratio)
        batch_add_blocks(work, entries_pattern(work));
}

/* The layer whose KV it shares is outside the range only in an assessment. */
static void declare_state(device_state *state, uint32_t layer_number, const op *current)
{
    const backend_options *options = state->options;
    const kv_type types[] = {options->key_type, options->value_type};
    const size_t sizes[] = {current->attend.key_size, current->attend.value_size};
    page_part *parts = state_parts(state, layer_number, current);
    if (attend_stores_entries(&current->attend)) {
        *parts = entries_declare(state, op_state_of(current, options->tower->value_widths).entries);
        return;
    }
    for (size_t i = 0; i < part_count(&current->attend) && !parts[i].tensor; i++)
        parts[i] = state_declare(state, options->tower->layers[layer_number].group,
                                 (enum ggml_type)kv_tensor_type(types[i]),
                                 current->attend.kv_heads * stored_size(options, sizes[i]),
                                 PAGE_TOKENS, 0);
}

const op_translator attend_translator = {.translate = translate,
                                         .plan = plan,
                                         .declare_state = declare_state,
                                         .more_tensors = attention_tensors};
