/* The operations that a model is made of. They are coarse and already fused, so a backend needs
 * no graph optimiser. Only declarations: the model owns them, and backends read them.
 * A new field must be added to describe.c too. */
#pragma once

#include "format/tensor.h"

/* A matrix with one row for each output, or a vector as a single row. Ops that name the same
 * weight share one copy of it in the backend. */
typedef struct {
    const char *name;
    const void *data; /* Row-major, in `type`; perhaps not aligned. */
    bool mapped;      /* `data` lies in a mapped file, whose pages may be dropped once read. */
    tensor_type type;
    tensor_type run_type; /* When it differs from `type`, the backend converts as it loads. */
    uint32_t rows;
    uint32_t columns;
} weight;

/* Names an activation: one vector of floats for each row of a step. */
typedef uint32_t value_id;

/* x * gain / sqrt(mean(x * x) + epsilon). Absent when `gain` is NULL. */
typedef struct {
    const weight *gain;
    float epsilon;
} rms_norm;

typedef enum {
    ROPE_HALVES,     /* Element i turns with element i + pairs. */
    ROPE_NEIGHBOURS, /* Element 2i turns with element 2i + 1. */
} rope_pairing;

/* Every kind of RoPE scaling comes down to these numbers. */
typedef struct {
    rope_pairing pairing;
    uint32_t pairs;           /* Elements of a head from 2 * pairs on are left alone. */
    const float *frequencies; /* Radians a position, for each pair. */
    float magnitude;          /* Multiplies both cosine and sine. */
} rope;

/* output = table[token] */
typedef struct {
    const weight *table;
    value_id output;
} embed_op;

typedef struct {
    const weight *matrix;
    const weight *bias; /* May be NULL. */
    value_id output;
    bool accumulate; /* Add to the output: a residual connection. */
} projection;

#define PROJECT_MAX_PARTS 3

/* For each part: output = matrix * norm(input) + bias. No output is the input. */
typedef struct {
    value_id input;
    rms_norm norm;
    uint32_t part_count;
    projection parts[PROJECT_MAX_PARTS];
} project_op;

/* output = silu(gate * norm(input) + gate_bias) . (up * norm(input) + up_bias) */
typedef struct {
    value_id input;
    rms_norm norm;
    const weight *gate;
    const weight *up;
    const weight *gate_bias; /* Either may be NULL. */
    const weight *up_bias;
    value_id output;
} gated_op;

#define MAX_HEAD_SIZE 512

/* Norms each query and key head, turns them, stores keys and values in the layer's state, and
 * attends causally through what is stored. `query` and `key` are overwritten. */
typedef struct {
    value_id query;
    value_id key;
    value_id value;
    value_id output;
    uint32_t heads;
    uint32_t kv_heads; /* Divides `heads`. */
    uint32_t head_size;
    rms_norm query_norm;
    rms_norm key_norm;
    const rope *rope; /* May be NULL. */
    float scale;      /* Multiplies the scores. */
} attend_op;

typedef enum {
    OP_EMBED,
    OP_PROJECT,
    OP_GATED,
    OP_ATTEND,
} op_kind;

typedef struct {
    op_kind kind;
    union {
        embed_op embed;
        project_op project;
        gated_op gated;
        attend_op attend;
    };
} op;

/* The row's bytes, in the weight's `type`. */
static inline const uint8_t *weight_row(const weight *source, size_t row)
{
    return (const uint8_t *)source->data + row * type_bytes(source->type, source->columns);
}

/* The cosine and sine of each pair's angle, times the magnitude. The angle is rounded to a float
 * first, as it was when the model was trained. */
void rope_turns(const rope *rotation, uint32_t position, float *cosines, float *sines);
void rope_apply(const rope *rotation, const float *cosines, const float *sines, float *head);
