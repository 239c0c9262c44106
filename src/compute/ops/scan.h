/* Mamba-2's selective scan. */
#pragma once

#include "base/numeric.h"
#include "compute/parts/declaration.h"

#define SCAN_STATE_UNIT 4

/* Each head has a matrix S in the tower's recurrent group, and for each position in turn:
 *
 *     step = softplus(steps + bias)
 *     S = exp(rate * step) * S + step * x B'
 *     output = (S C + skip * x) . silu(gate)
 *
 * Neighbouring heads form a group, which has one B and one C, and whose outputs are then normed
 * together. */
typedef struct {
    value_id mixed; /* Every head's x, then every group's B, then every group's C. */
    value_id steps; /* A number for each head. */
    value_id gate;
    value_id output; /* None of the others. */
    uint32_t heads;
    uint32_t head_size;
    uint32_t groups;           /* Divides `heads`. */
    uint32_t state_size;       /* Of B and C: a multiple of SCAN_STATE_UNIT. */
    const weight *step_biases; /* These three have a float for each head. */
    const weight *rates;
    const weight *skips;
    bool rates_are_logs; /* A rate is -exp of its number. */
    row_norm norm;       /* Its gain has a row for each group, and it has no bias. */
} scan_op;

#define SCAN_PADDING 16

/* One head's part, in floats.
 *
 *     state     S, with each column padded to `head_floats`
 *     journal   for each guess: x | B | its number of `steps`
 */
typedef struct {
    size_t head_floats;
    size_t state_floats;
    size_t record_floats;
} scan_layout;

static inline scan_layout scan_layout_of(const scan_op *scan)
{
    size_t head_floats = round_up(scan->head_size, SCAN_PADDING);
    return (scan_layout){head_floats, head_floats * scan->state_size,
                         (size_t)scan->head_size + scan->state_size + 1};
}

static inline size_t scan_width(const scan_op *scan)
{
    return (size_t)scan->heads * scan->head_size;
}

/* Of `mixed`. */
static inline size_t scan_channels(const scan_op *scan)
{
    return scan_width(scan) + 2 * (size_t)scan->groups * scan->state_size;
}
