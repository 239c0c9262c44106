/* The head costs a decoded row as much as several layers, and a prompt's row nothing, so no cut
 * between layers balances both. Where the first and last stages are on one machine, and logits
 * cross no network, each computes a part of them. A logit's bits do not depend on the part. */
#pragma once

#include "compute/tower.h"

#define HEAD_SHARE_UNIT 32 /* Logits. */
#define HEAD_MAX_OPS 4

/* Whether the head ends in a plain product, whose rows can be dealt out. */
bool head_can_be_shared(const tower *shape);

/* A tower whose head gives only some of the logits. It points into itself and the whole one. */
typedef struct {
    tower shape;
    op ops[HEAD_MAX_OPS];
    weight matrix;
} head_share;

void head_share_init(head_share *part, const tower *whole, uint32_t first, uint32_t count);
