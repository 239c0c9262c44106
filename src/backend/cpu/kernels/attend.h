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
    float queries[SEGMENT_MAX_QUERIES][MAX_HEAD_SIZE + LANES];
    float weights[SEGMENT_MAX_QUERIES][SEGMENT_TOKENS]; /* Scores, until the softmax. */
} segment_state;

/* The scores of PANEL_ROWS positions. */
INLINE void score_panel(int count, tensor_type type, segment_state *state, uint32_t position)
{
    const kv_layout *layout = &state->job->layout;
    const uint8_t *part = state->job->pages[position / PAGE_TOKENS];
    const uint8_t *ahead = state->job->ahead_of_keys[position / PAGE_TOKENS];
    size_t slot = position % PAGE_TOKENS;
    size_t stretch = type == TYPE_Q8_0 ? KV_SCALE_VALUES : layout->key_size;
    for (size_t at = 0; at < layout->key_size; at += stretch) {
        size_t offset = (slot * layout->key_size + at * PANEL_ROWS) * element_bytes(type);
        vfloat sums[FLOAT_TILE_ROWS][SIDES] = {0};
        float_tile(type, count, state->queries[0] + at, COUNT_OF(state->queries[0]), part + offset,
                   MIN(stretch, layout->key_size - at), ahead + offset, sums);
        const uint8_t *scales = part + layout->key_scales + (at / stretch * PAGE_TOKENS + slot) * 2;
        UNROLLED
        for (int i = 0; i < count * SIDES; i++) {
            float *scores = state->weights[i / SIDES] + position + i % SIDES * LANES;
            vfloat score = sums[i / SIDES][i % SIDES];
            if (type == TYPE_Q8_0)
                score = vfloat_fma(score, vfloat_load_f16(scales + i % SIDES * LANES * 2),
                                   at ? vfloat_load(scores) : (vfloat){0});
            vfloat_store(scores, score);
        }
    }
}

INLINE void score_segment(int count, tensor_type type, segment_state *state)
{
    for (uint32_t at = state->first / PANEL_ROWS * PANEL_ROWS; at < state->end; at += PANEL_ROWS)
        score_panel(count, type, state, at);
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

static void softmax(segment_state *state, uint32_t query)
{
    float *weights = state->weights[query];
    uint32_t first = state->first / PANEL_ROWS * PANEL_ROWS;
    uint32_t end = (uint32_t)round_up(state->end, PANEL_ROWS);
    if (state->job->score_cap != 0)
        activate((activation){ACTIVATION_SOFT_CAP, state->job->score_cap}, weights + first,
                 end - first);
    if (state->job->queries[query].biases)
        add_biases(state->job, query, weights);
    for (uint32_t at = first; at < state->job->queries[query].first; at++)
        weights[at] = -INFINITY;
    for (uint32_t at = state->job->queries[query].end; at < end; at++)
        weights[at] = -INFINITY;

    vfloat highests = vfloat_splat(-INFINITY);
    for (uint32_t at = first; at < end; at += PANEL_ROWS)
        highests = vfloat_max(
            highests, vfloat_max(vfloat_load(weights + at), vfloat_load(weights + at + LANES)));
    float highest = highests[0];
    for (int lane = 1; lane < LANES; lane++)
        highest = MAX(highest, highests[lane]);

    vfloat totals = {0};
    UNROLLED_TWICE
    for (uint32_t at = first; at < end; at += LANES) {
        vfloat shares = vfloat_exp(vfloat_load(weights + at) - highest);
        vfloat_store(weights + at, shares);
        totals += shares;
    }
    state->job->queries[query].partial[PARTIAL_HIGHEST] = highest;
    state->job->queries[query].partial[PARTIAL_TOTAL] = vfloat_sum(totals);
}

/* PANEL_ROWS elements of the weighted values. */
INLINE void weigh_panel(int count, tensor_type type, const segment_state *state, size_t element)
{
    const segment_job *job = state->job;
    vfloat sums[FLOAT_TILE_ROWS][SIDES] = {0};
    for (size_t page = state->first / PAGE_TOKENS; page * PAGE_TOKENS < state->end; page++) {
        size_t start = page * PAGE_TOKENS;
        size_t first = MAX(state->first, start) - start;
        size_t end = MIN(state->end - start, PAGE_TOKENS);
        const float *weights = state->weights[0] + start;
        float scaled[SEGMENT_MAX_QUERIES][PAGE_TOKENS];
        if (type == TYPE_Q8_0) {
            const uint8_t *scales = job->pages[page] + job->layout.value_scales +
                                    element / KV_SCALE_VALUES * PAGE_TOKENS * 2;
            for (size_t slot = first / LANES * LANES; slot < end; slot += LANES) {
                UNROLLED
                for (int i = 0; i < count; i++)
                    vfloat_store(scaled[i] + slot, vfloat_load(state->weights[i] + start + slot) *
                                                       vfloat_load_f16(scales + slot * 2));
            }
            weights = scaled[0];
        }
        size_t offset = (element * PAGE_TOKENS + first * PANEL_ROWS) * element_bytes(type);
        float_tile(type, count, weights + first, type == TYPE_Q8_0 ? PAGE_TOKENS : SEGMENT_TOKENS,
                   job->pages[page] + job->layout.values + offset, end - first,
                   job->ahead_of_values[page] + offset, sums);
    }
    UNROLLED
    for (int i = 0; i < count * SIDES; i++)
        vfloat_store(job->queries[i / SIDES].partial + PARTIAL_VALUES + element + i % SIDES * LANES,
                     sums[i / SIDES][i % SIDES]);
}

INLINE void weigh_segment(int count, tensor_type type, const segment_state *state)
{
    for (size_t element = 0; element < state->job->layout.padded_size; element += PANEL_ROWS)
        weigh_panel(count, type, state, element);
}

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
    if (job->layout.key_type == KV_F16)
        WITH_FLOAT_TILE_ROWS(job->count, score_segment, TYPE_F16, &state);
    else if (job->layout.key_type == KV_F32)
        WITH_FLOAT_TILE_ROWS(job->count, score_segment, TYPE_F32, &state);
    else
        WITH_FLOAT_TILE_ROWS(job->count, score_segment, TYPE_Q8_0, &state);
    for (uint32_t query = 0; query < job->count; query++)
        softmax(&state, query);
    if (job->layout.value_type == KV_F16)
        WITH_FLOAT_TILE_ROWS(job->count, weigh_segment, TYPE_F16, &state);
    else if (job->layout.value_type == KV_F32)
        WITH_FLOAT_TILE_ROWS(job->count, weigh_segment, TYPE_F32, &state);
    else
        WITH_FLOAT_TILE_ROWS(job->count, weigh_segment, TYPE_Q8_0, &state);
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
