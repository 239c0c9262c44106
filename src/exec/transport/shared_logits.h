/* Memory that the front end shares with the stages that are its children. Logits are computed into
 * it and sampled from it, so they cross no socket. Each step in flight has a slot:
 *
 *     the logits of its rows | the last stage's part of them, if it has one; see head_share.h
 *
 * It only saves time. Without one, logits travel in the messages. */
#pragma once

#include "compute/step.h"

#define SHARED_LOGITS_NO_SLOT 0 /* They count from 1. */

/* Start from {0}. */
typedef struct {
    float *floats; /* NULL when there is none. */
    size_t bytes;
    int descriptor;
} shared_logits;

/* Of each half of a slot. */
static inline size_t shared_logits_half_floats(const tower *shape, step_limits limits)
{
    return limits.outputs * tower_result_width(shape);
}

void shared_logits_create(shared_logits *self, size_t half_floats, uint32_t slots);
/* Takes over the descriptor of another process's memory, which may be -1. */
void shared_logits_attach(shared_logits *self, int descriptor);
void shared_logits_close(shared_logits *self);
/* NULL if it has no such slot. */
float *shared_logits_slot(const shared_logits *self, size_t half_floats, uint64_t slot);
