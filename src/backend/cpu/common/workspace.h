/* What the CPU backend's ops share while a step runs. cpu.c owns it. */
#pragma once

#include "backend/cpu/common/weights.h"
#include "compute/step.h"

typedef struct {
    float *floats;
    size_t stride; /* From one row to the next. */
} value_rows;

typedef struct {
    const cpu_kernels *kernels;
    thread_pool *threads;
    weight_set weights;
    value_rows values[TOWER_MAX_VALUES];
    const uint32_t *widths; /* By value. */
    uint32_t rows;          /* Those still being computed... */
    const step_row *places; /* ...and where each is in its sequence. */
    uint8_t *shared;        /* Scratch for the op that is running... */
    size_t shared_bytes;
    uint8_t *private; /* ...and for each of its workers. */
    size_t private_bytes;
} workspace;

/* The scratch that an op needs. */
typedef struct {
    size_t shared_bytes;
    size_t private_bytes;
} scratch_size;

static inline float *workspace_row(const workspace *space, value_id value, size_t row)
{
    return space->values[value].floats + row * space->values[value].stride;
}

static inline float *workspace_private(const workspace *space, uint32_t worker)
{
    return (float *)(space->private + worker * space->private_bytes);
}

/* For a few dozen floats, where a call to memcpy would cost more than the copy. */
static inline void copy_floats(float *restrict to, const float *restrict from, size_t count)
{
    enum {
        RUN = 8
    };
    size_t at = 0;
    for (; at + RUN <= count; at += RUN)
        memcpy(to + at, from + at, RUN * sizeof *to);
    if (at < count)
        memcpy(to + at, from + at, (count - at) * sizeof *to);
}

static inline void add_floats(float *restrict to, const float *restrict from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += from[i];
}
