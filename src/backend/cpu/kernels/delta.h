/* The gated delta rule for one head. On every CPU its matrix lies in strips, as [value element /
 * 16] [key element][value element % 16]. So a lane is a value element, nothing is summed across
 * lanes, and a tile of a few vectors stays in the first-level cache while the positions go over it.
 * Each position does the same arithmetic wherever a run starts or ends. */
#pragma once

#include "backend/cpu/kernels/elementwise.h"

#define DELTA_VECTORS 4 /* With two sums each, enough to hide a multiply-add's latency. */
#define DELTA_TILE (DELTA_VECTORS * LANES)

_Static_assert(DELTA_PADDING % DELTA_TILE == 0, "a head must be a whole number of tiles");

_Static_assert(DELTA_TILE % STRIP_LANES == 0, "a tile must be a whole number of strips");

/* From the start of a tile's row to one of its vectors. */
INLINE size_t delta_offset(size_t key_size, size_t part)
{
    return part * LANES / STRIP_LANES * key_size * STRIP_LANES + part * LANES % STRIP_LANES;
}

static void delta_convolve(const float *inputs, const float *filters, uint32_t taps, size_t width,
                           float *output)
{
    for (size_t at = 0; at < width; at += LANES) {
        vfloat sum = {0};
        for (size_t tap = 0; tap < taps; tap++)
            sum = vfloat_fma(vfloat_load(inputs + tap * width + at),
                             vfloat_load(filters + tap * width + at), sum);
        vfloat_store(output + at, vfloat_damp(sum, sum));
    }
}

INLINE void delta_make_unit(float *vector, size_t floats, float length)
{
    float squares = mean_of(true, vector, (uint32_t)floats) * (float)floats;
    float scale = length / sqrtf(squares + (float)DELTA_EPSILON);
    for (size_t at = 0; at < floats; at += LANES)
        vfloat_store(vector + at, vfloat_load(vector + at) * scale);
}

INLINE void delta_recall(const float *tile, const float *key, size_t size,
                         vfloat recalled[DELTA_VECTORS])
{
    for (size_t i = 0; i < size; i++, tile += STRIP_LANES) {
        UNROLLED
        for (size_t strip = 0; strip < DELTA_TILE; strip += STRIP_LANES)
            __builtin_prefetch(tile + (DELTA_TILE + strip) * size, 1, 2);
        UNROLLED
        for (size_t part = 0; part < DELTA_VECTORS; part++)
            recalled[part] = vfloat_fma(vfloat_load(tile + delta_offset(size, part)),
                                        vfloat_splat(key[i]), recalled[part]);
    }
}

/* What reads the matrix as if it had already decayed, but for a decay that all of it shares. */
INLINE const float *recalling_key(bool by_key, const delta_job *job, size_t position)
{
    return by_key ? job->decayed_keys + position * job->layout.key_floats
                  : job->mixed + position * job->layout.input_floats + job->layout.key_floats;
}

/* One pass updates the tile and reads it with the query. If `has_next`, it also reads it with the
 * next position's key, as delta_recall would. */
INLINE void delta_position(bool has_next, bool by_key, const delta_job *job, uint32_t position,
                           size_t column, vfloat recalled[DELTA_VECTORS])
{
    const float *query = job->mixed + position * job->layout.input_floats;
    const float *key = query + job->layout.key_floats;
    const float *value = key + job->layout.key_floats + column;
    const float *next_key = has_next ? recalling_key(by_key, job, position + 1) : key;
    const float *key_decays = by_key ? job->key_decays + position * job->layout.key_floats : NULL;
    float *tile = job->matrix + column * job->key_size;
    vfloat decay = vfloat_splat(by_key ? 1 : job->decays[position]);
    vfloat changes[DELTA_VECTORS];
    vfloat results[DELTA_VECTORS] = {0};
    UNROLLED
    for (size_t part = 0; part < DELTA_VECTORS; part++) {
        changes[part] =
            (vfloat_load(value + part * LANES) - recalled[part] * decay) * job->strengths[position];
        recalled[part] = (vfloat){0};
    }
    for (size_t i = 0, size = job->key_size; i < size; i++, tile += STRIP_LANES) {
        if (by_key)
            decay = vfloat_splat(key_decays[i]);
        vfloat written = vfloat_splat(key[i]);
        vfloat asked = vfloat_splat(query[i]);
        vfloat asked_next = vfloat_splat(next_key[i]);
        UNROLLED
        for (size_t part = 0; part < DELTA_VECTORS; part++) {
            vfloat memory = vfloat_fma(vfloat_load(tile + delta_offset(size, part)), decay,
                                       written * changes[part]);
            vfloat_store(tile + delta_offset(size, part), memory);
            results[part] = vfloat_fma(memory, asked, results[part]);
            if (has_next)
                recalled[part] = vfloat_fma(memory, asked_next, recalled[part]);
        }
    }
    UNROLLED
    for (size_t part = 0; part < DELTA_VECTORS; part++)
        vfloat_store(job->results + position * job->layout.value_floats + column + part * LANES,
                     results[part]);
}

static void delta_decay_key(const delta_job *job, size_t position, const float *key)
{
    size_t floats = job->layout.key_floats;
    float *decays = job->key_decays + position * floats;
    for (size_t at = 0; at < floats; at += LANES) {
        vfloat factors = vfloat_exp(vfloat_load(decays + at));
        vfloat_store(decays + at, factors);
        vfloat_store(job->decayed_keys + position * floats + at, vfloat_load(key + at) * factors);
    }
}

INLINE void delta_columns(bool by_key, const delta_job *job)
{
    for (size_t column = 0; column < job->layout.value_floats; column += DELTA_TILE) {
        vfloat recalled[DELTA_VECTORS] = {0};
        delta_recall(job->matrix + column * job->key_size, recalling_key(by_key, job, 0),
                     job->key_size, recalled);
        for (uint32_t position = 0; position + 1 < job->count; position++)
            delta_position(true, by_key, job, position, column, recalled);
        delta_position(false, by_key, job, job->count - 1, column, recalled);
    }
}

static void delta_scan(const delta_job *job)
{
    const delta_layout *layout = &job->layout;
    float query_length = 1 / sqrtf((float)job->key_size);
    for (size_t position = 0; position < job->count; position++) {
        float *mixed = job->mixed + position * layout->input_floats;
        delta_convolve(job->inputs + position * layout->input_floats, job->filters, job->taps,
                       layout->input_floats, mixed);
        delta_make_unit(mixed, layout->key_floats, query_length);
        delta_make_unit(mixed + layout->key_floats, layout->key_floats, 1);
        if (job->key_decays)
            delta_decay_key(job, position, mixed + layout->key_floats);
    }
    if (job->key_decays)
        delta_columns(true, job);
    else
        delta_columns(false, job);
}
