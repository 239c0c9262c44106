/* Linear attention by the gated delta rule. */
#pragma once

#include "base/numeric.h"
#include "compute/parts/declaration.h"

#define DELTA_EPSILON 1e-6
#define DELTA_MAX_TAPS 16

/* A gated delta net. Each channel of `mixed` goes through its own causal filter and silu, and the
 * queries and keys are then made unit vectors. Each value head has a matrix S in the tower's
 * recurrent group, and for each position in turn:
 *
 *     S *= exp(rate * softplus(decay + bias))
 *     S += sigmoid(strength) * (value - S key) key'
 *     output = norm(S query / sqrt(key_size)) . silu(gate)
 *
 * The last few members make it Kimi's delta attention. */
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
    /* `mixed` is also `gate`, and has for each key head: its query | its key | its value heads |
     * their gates. The filters keep the usual order. */
    bool mixed_by_key_head;
    /* `strengths` is also `decays`, and has for each key head: its value heads' strengths | their
     * decays. With either of these, heads do not take turns. */
    bool decays_by_key_head;
    bool rates_are_logs;   /* A rate is -exp of its number. */
    uint32_t taps;         /* At least 2. */
    const weight *filters; /* A row for each tap, the oldest first. */
    const weight *decay_biases;
    const weight *rates;
    row_norm norm;
    /* With these two filters, `mixed` and `filters` have only the queries. */
    const weight *key_filters;
    const weight *value_filters;
    value_id keys;
    value_id values;
    bool gate_is_sigmoid;
    bool decays_by_key; /* A head has a decay and a bias for each element of its key. */
    /* Only with that. If it is not 0, S *= exp(least_decay * sigmoid(-rate * (decay + bias))). */
    float least_decay;
} delta_op;

/* Of one head. */
static inline uint32_t delta_decay_count(const delta_op *delta)
{
    return delta->decays_by_key ? delta->key_size : 1;
}

static inline activation delta_gate_function(const delta_op *delta)
{
    return (activation){.kind = delta->gate_is_sigmoid ? ACTIVATION_SIGMOID : ACTIVATION_SILU};
}

#define DELTA_PADDING 64 /* Each vector of a head is padded to a multiple of this many floats. */

/* One value head's part, in floats. It has its own copy of its key head's recent inputs, so heads
 * are independent.
 *
 *     state     the last taps - 1 inputs | the matrix
 *     journal   for each guess: its input | its strength | its decays
 *     input     query | key | value
 */
typedef struct {
    size_t key_floats; /* Padded. */
    size_t value_floats;
    size_t input_floats;
    size_t matrix; /* Where it starts. */
    size_t state_floats;
    size_t record_floats; /* Of one guess. */
} delta_layout;

static inline delta_layout delta_layout_of(const delta_op *delta)
{
    delta_layout layout = {.key_floats = round_up(delta->key_size, DELTA_PADDING),
                           .value_floats = round_up(delta->value_size, DELTA_PADDING)};
    layout.input_floats = 2 * layout.key_floats + layout.value_floats;
    layout.matrix = (delta->taps - 1) * layout.input_floats;
    layout.state_floats = layout.matrix + delta->key_size * layout.value_floats;
    layout.record_floats = layout.input_floats + 1 + delta_decay_count(delta);
    return layout;
}

/* Where a head's query, key and value lie in the op's values and filters, and in its input. */
typedef struct {
    value_id value;
    const weight *filters;
    size_t column;
    size_t channel;
    size_t offset;
    size_t size;
} delta_part;

#define DELTA_PARTS 3

void delta_parts(const delta_op *delta, uint32_t head, delta_part parts[DELTA_PARTS]);

/* Where a head's numbers start in the values of these names. */
typedef struct {
    size_t strengths;
    size_t decays;
    size_t gate;
} delta_starts;

delta_starts delta_starts_of(const delta_op *delta, uint32_t head);
