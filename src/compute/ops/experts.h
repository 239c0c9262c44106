/* The feed-forward blocks that a route has chosen. */
#pragma once

#include "compute/parts/declaration.h"

typedef struct {
    const weight *matrices; /* An array, one for each expert, of one shape and type. */
    const weight *biases;   /* A row for each expert. May be NULL. */
} expert_stack;

/* output = the sum of share * down * (activation(gate * norm(input)) . (up * norm(input))) over
 * the row's chosen experts, with their biases, in the order of their numbers. `output` may be
 * `input`. */
typedef struct {
    value_id input;
    row_norm norm;
    value_id ids; /* These four are as in the route_op that has run before. */
    value_id shares;
    uint32_t count;
    uint32_t chosen;
    expert_stack gate; /* With no matrices, the activation is of the up product. */
    expert_stack up;
    expert_stack down;
    activation activation;
    float up_cap; /* The up product goes through ACTIVATION_SOFT_CAP with this limit; 0 for none. */
    value_id output;
    bool accumulate;
} experts_op;
