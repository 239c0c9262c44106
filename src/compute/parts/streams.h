/* Hyper-connections: a value that is several residual streams side by side. A block reads their
 * collapse, and its result is expanded into them. */
#pragma once

#include "compute/parts/declaration.h"

#define MAX_STREAMS 8

/* A row's scores are one for each stream to be read by, one for each to be written by, and then one
 * for each pair, by [from][to]. Each of the three parts has a scale, and each score a bias. A
 * model's last collapse has only the first part. */
typedef struct {
    value_id value;
    const weight *scales;
    const weight *biases;
    float epsilon;
} stream_scores;

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define STREAM_SCORES_FIELDS(member)                                       \
    NUMBER_FIELD(member.value), POINTER_FIELD(ROLE_FLOATS, member.scales), \
    POINTER_FIELD(ROLE_FLOATS, member.biases), NUMBER_FIELD(member.epsilon)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on
