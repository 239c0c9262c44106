/* Mamba-2's scan for one head. On every CPU its matrix lies in strips, as [element of x / 16]
 * [element of B][element of x % 16]. So nothing is summed across lanes, and a strip stays in the
 * first-level cache while the positions go over it. Each position does the same arithmetic wherever
 * a run starts or ends. */
#pragma once

#include "backend/cpu/kernels/elementwise.h"

#define SCAN_VECTORS (SCAN_PADDING / LANES)
#define SCAN_AHEAD 1024 /* Floats of the matrix that are fetched before their turn. */

_Static_assert(SCAN_RUN % LANES == 0, "a run's steps must be a whole number of vectors");

/* log(1 + exp(x)), by the series of atanh. */
INLINE vfloat scan_softplus(vfloat x)
{
    vfloat small = vfloat_exp(vfloat_select(x < 0, x, -x));
    vfloat ratio = small / (2 + small);
    vfloat sum = {0};
    UNROLLED
    for (int power = 15; power > 0; power -= 2)
        sum = vfloat_fma(sum, ratio * ratio, vfloat_splat(1 / (float)power));
    return vfloat_select(x > 0, x, (vfloat){0}) + 2 * ratio * sum;
}

/* One pass updates the strip and reads it with C, in SCAN_STATE_UNIT interleaved sums. */
INLINE void scan_position(bool fetches, const scan_job *job, size_t position, size_t column,
                          vfloat decay)
{
    const float *b = job->b[position];
    const float *c = job->c[position];
    size_t at = position * job->head_floats + column;
    float *strip = job->matrix + column * job->state_size;
    vfloat inputs[SCAN_VECTORS];
    vfloat sums[SCAN_STATE_UNIT][SCAN_VECTORS] = {0};
    UNROLLED
    for (size_t part = 0; part < SCAN_VECTORS; part++)
        inputs[part] = vfloat_load(job->x + at + part * LANES) * job->steps[position];
    for (size_t first = 0, size = job->state_size; first < size; first += SCAN_STATE_UNIT) {
        UNROLLED
        for (size_t i = 0; i < SCAN_STATE_UNIT; i++, strip += SCAN_PADDING) {
            vfloat written = vfloat_splat(b[first + i]);
            vfloat asked = vfloat_splat(c[first + i]);
            if (fetches)
                __builtin_prefetch(strip + SCAN_AHEAD, 1, 2);
            UNROLLED
            for (size_t part = 0; part < SCAN_VECTORS; part++) {
                vfloat memory =
                    vfloat_fma(vfloat_load(strip + part * LANES), decay, written * inputs[part]);
                vfloat_store(strip + part * LANES, memory);
                sums[i][part] = vfloat_fma(memory, asked, sums[i][part]);
            }
        }
    }
    UNROLLED
    for (size_t part = 0; part < SCAN_VECTORS; part++) {
        vfloat sum = vfloat_load(job->x + at + part * LANES) * job->skip;
        UNROLLED
        for (size_t i = 0; i < SCAN_STATE_UNIT; i++)
            sum += sums[i][part];
        vfloat_store(job->x + at + part * LANES, sum);
    }
}

static void scan_head(scan_job *job)
{
    float decays[SCAN_RUN];
    for (size_t at = 0; at < job->count; at += LANES) {
        vfloat steps = scan_softplus(vfloat_load(job->steps + at));
        vfloat_store(job->steps + at, steps);
        vfloat_store(decays + at, vfloat_exp(steps * job->rate));
    }
    for (size_t column = 0; column < job->head_floats; column += SCAN_PADDING) {
        for (size_t position = 0; position < job->count; position++) {
            if (position == 0)
                scan_position(true, job, position, column, vfloat_splat(decays[position]));
            else
                scan_position(false, job, position, column, vfloat_splat(decays[position]));
        }
    }
}
