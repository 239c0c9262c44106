/* What the CPU backend's ops share while a step runs. cpu.c owns it. */
#pragma once

#include "backend/cpu/common/term_set.h"
#include "backend/host/page_store.h"
#include "compute/shard/shard.h"

typedef struct {
    float *floats;
    size_t stride; /* From one row to the next. */
} value_rows;

/* For each row, a RoPE's cosines and then its sines. The layers that share it share them. */
typedef struct {
    const rope *rotation; /* Or NULL. */
    float *floats;
} turn_cache;

typedef struct expert_cache expert_cache;

typedef struct {
    const backend_options *options;
    const cpu_kernels *kernels;
    thread_pool *threads;
    weight_set weights;
    expert_cache *experts; /* NULL when all are among the weights. */
    term_set terms;
    const page_store *store;
    value_rows values[TOWER_MAX_VALUES + SHARD_MAX_WINDOWS];
    const uint32_t *widths; /* By value. */
    turn_cache *turns;

    const step *work; /* NULL in the head. */
    uint32_t layer;
    uint32_t rows;          /* Those still being computed... */
    const step_row *places; /* ...and where each is in its sequence. */
    /* The rows that are not outputs are dropped after this op, so it need only store their state.
     * Until then, the rows are all of the step's. */
    bool outputs_only;
    bool has_adapters;  /* Some row of the step has. */
    uint64_t op_number; /* Grows with each op that runs. */

    uint8_t *shared; /* Scratch for the op that is running... */
    size_t shared_bytes;
    uint8_t *private; /* ...and for each of its workers. */
    size_t private_bytes;
} workspace;

typedef struct {
    size_t shared_bytes;
    size_t private_bytes;
} scratch_size;

/* Each file in ops/ defines one, as cpu_NAME. */
typedef struct {
    /* For steps of up to that many rows, once the weights are loaded. NULL if it needs none. */
    scratch_size (*scratch)(const workspace *space, const op *current, uint32_t rows);
    void (*run)(const workspace *space, const op *current);
} cpu_op;

static inline size_t workspace_state(const workspace *space, const op *current)
{
    return tower_state_number(space->options->tower, space->layer, current);
}

static inline kv_layout workspace_kv_layout(const workspace *space, kv_shape shape)
{
    return kv_layout_of(shape, space->options->key_type, space->options->value_type);
}

static inline float *workspace_row(const workspace *space, value_id value, size_t row)
{
    return space->values[value].floats + row * space->values[value].stride;
}

/* A worker's part starts with the number of the last op that it took part in. */
static inline float *workspace_private(const workspace *space, uint32_t worker)
{
    return (float *)(space->private + worker * space->private_bytes + CACHE_LINE);
}

/* True the first time that this worker asks during the op. */
static inline bool workspace_first_visit(const workspace *space, uint32_t worker)
{
    uint64_t *last = (uint64_t *)(space->private + worker * space->private_bytes);
    bool is_first = *last != space->op_number;
    *last = space->op_number;
    return is_first;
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

static inline void weigh_floats(float *restrict to, const float *restrict by, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] *= by[i];
}

/* A scale of 0 is none. */
static inline void scale_floats(float *values, float scale, size_t count)
{
    for (size_t i = 0; scale != 0 && i < count; i++)
        values[i] *= scale;
}
