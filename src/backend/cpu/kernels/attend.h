/* Attention over one segment of one KV head.
 *
 * Queries in one job may see different positions. A position that a query does not see gets a
 * weight of exactly zero, which leaves its sums as they were, so company changes no bits. */
#pragma once

#include <math.h>

#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/float_product.h"

typedef struct {
    const segment_job *job;
    uint32_t first; /* The positions that any of the queries sees. */
    uint32_t end;
    float queries[SEGMENT_MAX_QUERIES][MAX_KEY_SIZE + LANES];
    float weights[SEGMENT_MAX_QUERIES][SEGMENT_TOKENS]; /* Scores, until the softmax. */
} segment_state;

/* A tile keeps to one page of positions, or to the elements that have one scale. */
INLINE int strip_vectors(int count)
{
    return MIN(tile_vectors(count), PAGE_TOKENS / LANES);
}

/* A tile's vectors from lane `first` on, in strips of `steps`, less the first `skipped`. A vector
 * beyond all the `lanes` repeats the first. If `paired`, two strips lie in the halves of one. */
INLINE float_columns strip_columns(int count, tensor_type type, const uint8_t *strips, size_t lanes,
                                   size_t steps, size_t first, size_t skipped, bool paired)
{
    size_t bytes = element_bytes(type);
    float_columns columns = {strip_vectors(count), .step_bytes = STRIP_LANES * bytes};
    UNROLLED
    for (int i = 0; i < columns.count; i++) {
        size_t strip = i * LANES / STRIP_LANES;
        strip = first / STRIP_LANES + (first + strip * STRIP_LANES < lanes ? strip : 0);
        size_t lane = first % STRIP_LANES + i * LANES % STRIP_LANES;
        columns.starts[i] =
            strips + (((strip >> paired) * steps + skipped) * STRIP_LANES + lane) * bytes;
        columns.high_halves[i] = paired && strip % 2;
    }
    return columns;
}

/* Adds the products of `depth` elements of the keys, from `at` on. */
INLINE void add_scores(int count, tensor_type type, const segment_state *state, uint32_t position,
                       size_t at, size_t depth, tile_floats sums)
{
    const kv_layout *layout = &state->job->layout;
    size_t steps = layout->key_scales / PAGE_TOKENS / element_bytes(type);
    size_t skipped = type == TYPE_Q4_0 ? at / KV_SCALE_VALUES * KV_SCALE_VALUES / 2 : at;
    float_columns keys = strip_columns(count, type, state->job->pages[position / PAGE_TOKENS],
                                       PAGE_TOKENS, steps, position % PAGE_TOKENS, skipped, false);
    keys.ahead = state->job->fetches ? layout->values : 0;
    UNROLLED
    for (int i = 0; i < keys.count; i++)
        keys.high_halves[i] = at % KV_SCALE_VALUES > 0;
    float_tile(type, count, state->queries[0] + at, COUNT_OF(state->queries[0]), keys, depth, sums);
}

/* The scores of a tile's positions. */
INLINE void score_tile(int count, tensor_type type, segment_state *state, uint32_t position)
{
    const kv_layout *layout = &state->job->layout;
    const uint8_t *part = state->job->pages[position / PAGE_TOKENS];
    size_t slot = position % PAGE_TOKENS;
    int vectors = strip_vectors(count);
    size_t stretch = has_scales(type) ? KV_SCALE_VALUES : layout->key_size;
    for (size_t at = 0; at < layout->key_size; at += stretch) {
        size_t end = MIN(at + stretch, layout->key_size);
        tile_floats sums = {0};
        if (type != TYPE_Q4_0)
            add_scores(count, type, state, position, at, end - at, sums);
        ROLLED
        for (size_t half = at; type == TYPE_Q4_0 && half < end; half += stretch / 2)
            add_scores(count, type, state, position, half, MIN(end - half, stretch / 2), sums);
        const uint8_t *scales = part + layout->key_scales + (at / stretch * PAGE_TOKENS + slot) * 2;
        UNROLLED
        for (int i = 0; i < count * vectors; i++) {
            float *scores = state->weights[i / vectors] + position + i % vectors * LANES;
            vfloat score = sums[i / vectors][i % vectors];
            if (has_scales(type))
                score = vfloat_fma(score, vfloat_load_f16(scales + i % vectors * LANES * 2),
                                   at ? vfloat_load(scores) : (vfloat){0});
            vfloat_store(scores, score);
        }
    }
}

INLINE void score_segment(int count, tensor_type type, segment_state *state)
{
    uint32_t width = (uint32_t)strip_vectors(count) * LANES;
    for (uint32_t at = state->first / width * width; at < state->end; at += width)
        score_tile(count, type, state, at);
}

static void add_biases(const segment_job *job, uint32_t query, float *restrict scores)
{
    const float *restrict biases = job->queries[query].biases;
    ptrdiff_t reach = job->bias_reach;
    ptrdiff_t distance = job->queries[query].distance;
    ptrdiff_t at = job->queries[query].first;
    ptrdiff_t end = job->queries[query].end;
    for (ptrdiff_t near = MIN(end, -reach - distance); at < near; at++)
        scores[at] += biases[-reach];
    for (ptrdiff_t far = MIN(end, reach - distance); at < far; at++)
        scores[at] += biases[at + distance];
    for (; at < end; at++)
        scores[at] += biases[reach];
}

/* The table runs the other way, from the nearest position. */
static void add_query_biases(const segment_job *job, const segment_query *query,
                             float *restrict scores)
{
    loaded_table table = job->bias_table;
    ptrdiff_t last = (ptrdiff_t)query->end - 1;
    ptrdiff_t nearest = -(last + query->distance);
    ptrdiff_t count = MIN((ptrdiff_t)(query->end - query->first), table.columns - nearest);
    float sums[SEGMENT_TOKENS];
    for (ptrdiff_t at = 0; at < count; at += LANES) {
        const float *column = table.values + nearest + at;
        vfloat sum = {0};
        for (size_t row = 0; row < table.rows; row++)
            sum = vfloat_fma(vfloat_load(column + row * table.columns),
                             vfloat_splat(query->shares[row]), sum);
        vfloat_store(sums + at, sum);
    }
    for (ptrdiff_t at = 0; at < count; at++)
        scores[last - at] += sums[at];
}

static void softmax(segment_state *state, uint32_t query)
{
    float *weights = state->weights[query];
    uint32_t first = state->first / SUM_LANES * SUM_LANES;
    uint32_t end = (uint32_t)round_up(state->end, SUM_LANES);
    if (state->job->score_cap != 0)
        activate((activation){ACTIVATION_SOFT_CAP, state->job->score_cap}, weights + first,
                 end - first);
    if (state->job->queries[query].biases)
        add_biases(state->job, query, weights);
    if (state->job->bias_table.values)
        add_query_biases(state->job, &state->job->queries[query], weights);
    for (uint32_t at = first; at < state->job->queries[query].first; at++)
        weights[at] = -INFINITY;
    for (uint32_t at = state->job->queries[query].end; at < end; at++)
        weights[at] = -INFINITY;

    vfloat highests = vfloat_splat(-INFINITY);
    for (uint32_t at = first; at < end; at += SUM_LANES) {
        vfloat some = vfloat_load(weights + at);
        UNROLLED
        for (int part = 1; part < SUM_VECTORS; part++)
            some = vfloat_max(some, vfloat_load(weights + at + part * LANES));
        highests = vfloat_max(highests, some);
    }
    float highest = highests[0];
    for (int lane = 1; lane < LANES; lane++)
        highest = MAX(highest, highests[lane]);

    vfloat totals[SUM_VECTORS] = {0};
    for (uint32_t at = first; at < end; at += SUM_LANES) {
        UNROLLED
        for (int part = 0; part < SUM_VECTORS; part++) {
            vfloat shares = vfloat_exp(vfloat_load(weights + at + part * LANES) - highest);
            vfloat_store(weights + at + part * LANES, shares);
            totals[part] += shares;
        }
    }
    state->job->queries[query].partial[PARTIAL_HIGHEST] = highest;
    state->job->queries[query].partial[PARTIAL_TOTAL] = lanes_sum(totals);
}

/* A tile's elements of the weighted values. */
INLINE void weigh_tile(int count, tensor_type type, const segment_state *state, size_t element)
{
    const segment_job *job = state->job;
    int vectors = strip_vectors(count);
    tile_floats sums = {0};
    for (size_t page = state->first / PAGE_TOKENS; page * PAGE_TOKENS < state->end; page++) {
        size_t start = page * PAGE_TOKENS;
        size_t first = MAX(state->first, start) - start;
        size_t end = MIN(state->end - start, PAGE_TOKENS);
        const float *weights = state->weights[0] + start;
        const uint8_t *strips =
            job->values_apart ? job->values_apart + page * (job->layout.bytes - job->layout.values)
                              : job->pages[page] + job->layout.values;
        float scaled[SEGMENT_MAX_QUERIES][PAGE_TOKENS];
        if (has_scales(type)) {
            const uint8_t *scales = strips + (job->layout.value_scales - job->layout.values) +
                                    element / KV_SCALE_VALUES * PAGE_TOKENS * 2;
            for (size_t slot = first / LANES * LANES; slot < end; slot += LANES) {
                UNROLLED
                for (int i = 0; i < count; i++)
                    vfloat_store(scaled[i] + slot, vfloat_load(state->weights[i] + start + slot) *
                                                       vfloat_load_f16(scales + slot * 2));
            }
            weights = scaled[0];
        }
        float_columns values = strip_columns(count, type, strips, job->layout.padded_size,
                                             PAGE_TOKENS, element, first, type == TYPE_Q4_0);
        values.ahead = job->fetches ? (intptr_t)job->next_pages[page] - (intptr_t)strips : 0;
        float_tile(type, count, weights + first, has_scales(type) ? PAGE_TOKENS : SEGMENT_TOKENS,
                   values, end - first, sums);
    }
    UNROLLED
    for (int i = 0; i < count * vectors; i++)
        vfloat_store(job->queries[i / vectors].partial + PARTIAL_VALUES + element +
                         i % vectors * LANES,
                     sums[i / vectors][i % vectors]);
}

INLINE void weigh_segment(int count, tensor_type type, const segment_state *state)
{
    for (size_t element = 0; element < state->job->layout.padded_size;
         element += (size_t)strip_vectors(count) * LANES)
        weigh_tile(count, type, state, element);
}

/* Calls `half` with the number of queries and the elements' type as constants. */
#define WITH_KV_TYPE(type, count, half, state)                   \
    do {                                                         \
        if ((type) == KV_F16)                                    \
            WITH_FLOAT_TILE_ROWS(count, half, TYPE_F16, state);  \
        else if ((type) == KV_F32)                               \
            WITH_FLOAT_TILE_ROWS(count, half, TYPE_F32, state);  \
        else if ((type) == KV_Q8_0)                              \
            WITH_FLOAT_TILE_ROWS(count, half, TYPE_Q8_0, state); \
        else                                                     \
            WITH_FLOAT_TILE_ROWS(count, half, TYPE_Q4_0, state); \
    } while (0)

static void attend_segment(const segment_job *job)
{
    segment_state state;
    state.job = job;
    state.first = SEGMENT_TOKENS;
    state.end = 0;
    for (uint32_t query = 0; query < job->count; query++) {
        state.first = MIN(state.first, job->queries[query].first);
        state.end = MAX(state.end, job->queries[query].end);
        for (uint32_t i = 0; i < job->layout.key_size; i++)
            state.queries[query][i] = job->queries[query].values[i] * job->scale;
    }
    WITH_KV_TYPE(job->layout.key_type, job->count, score_segment, &state);
    for (uint32_t query = 0; query < job->count; query++)
        softmax(&state, query);
    WITH_KV_TYPE(job->layout.value_type, job->count, weigh_segment, &state);
}

static void merge_partials(float *earlier, const float *later, uint32_t padded_size)
{
    float highest = MAX(earlier[PARTIAL_HIGHEST], later[PARTIAL_HIGHEST]);
    vfloat shares =
        vfloat_exp((vfloat){earlier[PARTIAL_HIGHEST], later[PARTIAL_HIGHEST]} - highest);
    earlier[PARTIAL_HIGHEST] = highest;
    earlier[PARTIAL_TOTAL] = earlier[PARTIAL_TOTAL] * shares[0] + later[PARTIAL_TOTAL] * shares[1];
    for (uint32_t at = PARTIAL_VALUES; at < PARTIAL_VALUES + padded_size; at += LANES)
        vfloat_store(earlier + at, vfloat_fma(vfloat_load(earlier + at), vfloat_splat(shares[0]),
                                              vfloat_load(later + at) * shares[1]));
}
