/* Memory that the front end shares with the stages that are its children. Logits are computed into
 * it and sampled from it, so they cross no socket. Each step in flight has a slot:
 *
 *     the logits of its rows | the last stage's part of them, if it has one; see head_share.h
 *
 * It only saves time. Without one, logits travel in the messages. */
#pragma once

#include "compute/step.h"

#define TRAY_NO_SLOT 0 /* They count from 1. */

/* Start from {0}. */
typedef struct {
    float *floats; /* NULL when there is none. */
    size_t bytes;
    int descriptor;
} tray;

/* Of each half of a slot. */
static inline size_t tray_half_floats(const tower *shape, step_limits limits)
{
    return limits.outputs * tower_result_width(shape);
}

void tray_create(tray *self, size_t half_floats, uint32_t slots);
/* Takes over the descriptor of another process's tray, which may be -1. */
void tray_attach(tray *self, int descriptor);
void tray_close(tray *self);
/* NULL if it has no such slot. */
float *tray_slot(const tray *self, size_t half_floats, uint64_t slot);
