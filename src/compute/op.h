/* The operations that a model is made of. They are coarse and already fused, so a backend needs
 * no graph optimiser. Only declarations: the model owns them, and backends read them.
 * A new field must be added to op_facts.c too. */
#pragma once

#include "compute/parts/weight.h"

/* Names an activation: one vector of floats for each row of a step. */
typedef uint32_t value_id;

typedef enum {
    NORM_NONE,
    NORM_RMS,   /* x / sqrt(mean(x * x) + epsilon) * gain + bias */
    NORM_LAYER, /* The same, of x - mean(x). */
} norm_kind;

typedef struct {
    norm_kind kind;
    float epsilon;
    const weight *gain; /* Either may be NULL. */
    const weight *bias;
} row_norm;

#define GELU_TANH_SLOPE 0.7978845608028654 /* sqrt(2 / pi) */
#define GELU_TANH_CUBE 0.044715
#define CLAMPED_SWISH_SLOPE 1.702

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_SILU,
    ACTIVATION_GELU,      /* x * (1 + erf(x / sqrt(2))) / 2 */
    ACTIVATION_GELU_TANH, /* x * (1 + tanh(SLOPE * (x + CUBE * x^3))) / 2 */
    ACTIVATION_RELU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_SOFT_CAP, /* limit * tanh(x / limit) */
    /* y * sigmoid(SLOPE * y), where y = min(x, limit). What it gates is first clamped to within
     * the limit of zero, and then raised by one. */
    ACTIVATION_CLAMPED_SWISH,
} activation_kind;

typedef struct {
    activation_kind kind;
    float limit;
} activation;

typedef enum {
    ROPE_HALVES,     /* Element i turns with element i + pairs. */
    ROPE_NEIGHBOURS, /* Element 2i turns with element 2i + 1. */
} rope_pairing;

/* Every kind of RoPE scaling comes down to these numbers. */
typedef struct rope {
    rope_pairing pairing;
    uint32_t pairs;           /* Elements of a head from 2 * pairs on are left alone. */
    const float *frequencies; /* Radians a position, for each pair. */
    float magnitude;          /* Multiplies both cosine and sine. */
    /* Sectioned RoPE: which of a row's positions turns each pair. NULL for the first throughout. */
    const uint8_t *axes;
    /* Takes its place in a long span, and differs only in its frequencies. Usually NULL. */
    const struct rope *when_long;
} rope;

#define ROPE_AXES 3 /* Time, height and width. For text they are all the same. */

typedef enum {
    EMBED_TOKEN,
    EMBED_POSITION,
    EMBED_CONSTANT, /* Always 0. */
    EMBED_PART,     /* 1 in the second text of a pair, and otherwise 0. */
} embed_index;

/* output = table[first_row + index] * scale */
typedef struct {
    const weight *table;
    value_id output;
    embed_index index;
    uint32_t first_row;
    float scale;     /* 0 for none. */
    bool accumulate; /* Add to the output. */
} embed_op;

typedef struct {
    const weight *matrix;
    const weight *bias; /* May be NULL. */
    value_id output;
    bool accumulate; /* Add to the output: a residual connection. */
    activation activation;
} projection;

#define PROJECT_MAX_PARTS 3

/* For each part: output = activation(matrix * norm(input) + bias). No output is the input. */
typedef struct {
    value_id input;
    row_norm norm;
    uint32_t part_count;
    projection parts[PROJECT_MAX_PARTS];
} project_op;

/* output = activation(gate * norm(input) + gate_bias) . (up * norm(input) + up_bias) */
typedef struct {
    value_id input;
    row_norm norm;
    const weight *gate;
    const weight *up;
    const weight *gate_bias; /* Either may be NULL. */
    const weight *up_bias;
    value_id output;
    activation activation;
} gated_op;

#define MAX_HEAD_SIZE 512

/* Added to a score, by the key's position less the query's. Absent when `values` is NULL. */
typedef struct {
    const float *values;  /* For each head, those from -reach to reach. */
    uint32_t reach;       /* A greater distance counts as this. */
    const weight *source; /* What the values were looked up in. */
} position_bias;

/* The head's bias at distance 0, or NULL. */
static inline const float *position_bias_of(const position_bias *bias, size_t head)
{
    return bias->values ? bias->values + head * (2 * bias->reach + 1) + bias->reach : NULL;
}

float position_bias_at(const position_bias *bias, size_t head, uint32_t query, uint32_t key);

/* In a tower with FEED_ENCODER_FIRST, a layer's state has the encoder's keys and values below the
 * span's boundary, and the decoder's from there on. */
typedef enum {
    ATTEND_CAUSAL,
    ATTEND_DECODER, /* Causal, from the boundary. */
    ATTEND_CROSS,   /* Stores nothing, and sees all below the boundary. */
    ATTEND_STORE,   /* Only stores. */
} attend_mode;

/* Norms each head, turns queries and keys, stores keys and values in the layer's state, and
 * attends causally through what is stored. `query`, `key` and `value` are overwritten. */
typedef struct {
    value_id query;
    value_id key;
    value_id value;
    value_id output;
    uint32_t heads;
    uint32_t kv_heads; /* Divides `heads`. */
    uint32_t head_size;
    row_norm query_norm;
    row_norm key_norm;
    const rope *rope; /* May be NULL. */
    float scale;      /* Multiplies the scores. */
    row_norm value_norm;
    float score_cap;     /* Scores go through ACTIVATION_SOFT_CAP with this limit; 0 for none. */
    const weight *sinks; /* For each head, the score of one more position whose value is zero. */
    /* It has no keys or values of its own, and attends through those of layer `lender`: an earlier
     * one of the same stage, group and shape. */
    bool shares_kv;
    uint32_t kv_layer;
    /* Each head in `query` is followed by as many gates, whose sigmoids multiply its output. */
    bool gated;
    attend_mode mode;
    position_bias bias; /* Not with ATTEND_CROSS. */
} attend_op;

/* From one head to the next in `query`. */
static inline size_t attend_query_stride(const attend_op *attend)
{
    return attend->gated ? 2 * attend->head_size : attend->head_size;
}

static inline bool attend_stores(const attend_op *attend)
{
    return !attend->shares_kv && attend->mode != ATTEND_CROSS;
}

/* Each row attends to every row of its span, which is a whole input. Nothing is stored. */
typedef struct {
    value_id query;
    value_id key;
    value_id value;
    value_id output;
    uint32_t heads;
    uint32_t head_size;
    float scale; /* Multiplies the scores. */
    position_bias bias;
    const rope *rope; /* May be NULL. It turns `query` and `key` where they are. */
} attend_whole_op;

typedef enum {
    POOLING_FIRST,
    POOLING_MEAN,
    POOLING_MAX,
} pooling_kind;

/* The last row of each span, which is a whole input, is replaced by one that stands for all. */
typedef struct {
    value_id value;
    pooling_kind kind;
} pool_op;

typedef enum {
    JOIN_NONE,
    JOIN_ADD,
    JOIN_MULTIPLY,
} join_kind;

/* output = join(activation(norm(input)), operand) * scale, element by element. Any of the three
 * values may be the same one. */
typedef struct {
    value_id input;
    row_norm norm;
    activation activation;
    join_kind join;
    value_id operand; /* As wide as the others, or one number for the whole row. */
    float scale;      /* 0 for none. */
    value_id output;
} combine_op;

#define MAX_EXPERTS 1024

typedef struct {
    const weight *matrices; /* An array, one for each expert, of one shape and type. */
    const weight *biases;   /* A row for each expert. May be NULL. */
} expert_stack;

/* output = the sum of share * down * (activation(gate * norm(input)) . (up * norm(input))) over
 * the row's chosen experts, with their biases. Those are the ones with the highest scores, the
 * lower number winning a tie, and are added in the order of their numbers. Shares are the softmax
 * of the scores. `output` may be `input`. */
typedef struct {
    value_id input;
    row_norm norm;
    value_id scores; /* One for each expert. */
    uint32_t count;
    uint32_t chosen;
    bool renormalise;     /* The softmax is over the chosen experts alone. */
    const weight *scales; /* Multiplies each expert's share. May be NULL. */
    expert_stack gate;
    expert_stack up;
    expert_stack down;
    activation activation;
    value_id output;
    bool accumulate;
} experts_op;

#define DELTA_EPSILON 1e-6
#define DELTA_MAX_TAPS 16

/* A gated delta net. Each channel of `mixed` goes through its own causal filter and silu, and the
 * queries and keys are then made unit vectors. Each value head has a matrix S in the tower's
 * recurrent group, and for each position in turn:
 *
 *     S *= exp(rate * softplus(decay + bias))
 *     S += sigmoid(strength) * (value - S key) key'
 *     output = norm(S query / sqrt(key_size)) . silu(gate)
 */
typedef struct {
    value_id mixed;     /* Every query head, then every key head, then every value head. */
    value_id strengths; /* These two have a number for each value head. */
    value_id decays;
    value_id gate;
    value_id output;
    uint32_t key_heads; /* Divides `value_heads`. */
    uint32_t value_heads;
    uint32_t key_size;
    uint32_t value_size;
    bool heads_take_turns; /* Value head h has key head h % key_heads; else neighbours share one. */
    uint32_t taps;         /* At least 2. */
    const weight *filters; /* A row for each tap, the oldest first. These three have float types. */
    const weight *decay_biases;
    const weight *rates;
    bool rates_are_logs; /* A rate is -exp of its number. */
    row_norm norm;
} delta_op;

/* output = the input of the sequence's previous position, which waits in the tower's recurrent
 * group; zeros at position 0. A guess after a sequence's first gets what was last kept instead. */
typedef struct {
    value_id input;
    value_id output; /* Another value, as wide. */
    bool keeps;      /* In a guess: it only keeps its input, for the next guess. */
} carry_op;

typedef enum {
    OP_EMBED,
    OP_PROJECT,
    OP_GATED,
    OP_ATTEND,
    OP_COMBINE,
    OP_EXPERTS,
    OP_ATTEND_WHOLE,
    OP_POOL,
    OP_DELTA,
    OP_CARRY,
} op_kind;

/* Which steps of a tower with FEED_ENCODER_FIRST an op runs in. */
typedef enum {
    PASS_ANY,
    PASS_ENCODER,
    PASS_DECODER,
} op_pass;

typedef struct {
    op_kind kind;
    op_pass pass;
    union {
        embed_op embed;
        project_op project;
        gated_op gated;
        attend_op attend;
        combine_op combine;
        experts_op experts;
        attend_whole_op attend_whole;
        pool_op pool;
        delta_op delta;
        carry_op carry;
    };
} op;

/* The cosine and sine of each pair's angle, times the magnitude. The angle is rounded to a float
 * first, as it was when the model was trained. */
void rope_turns(const rope *rotation, uint32_t position, float *cosines, float *sines);
void rope_turns_by_axis(const rope *rotation, const uint32_t positions[ROPE_AXES], float *cosines,
                        float *sines);
void rope_apply(const rope *rotation, const float *cosines, const float *sines, float *head);
