/* One stage of a pipeline, on any transport. The caller's thread moves messages and keeps up the
 * heartbeats, so that both go on while a second thread loads and computes. */
#pragma once

#include "compute/shard/collective.h"
#include "exec/transport/link.h"
#include "exec/transport/shared_logits.h"

typedef struct stage stage;

/* For a program that exists to be a stage, before it starts any thread. */
void stage_prepare_process(void);
/* It is that one of `count` processes. `ring` writes to the next and reads from the one before; it
 * is NULL for a lone one. `front` is NULL for all but the first. `ranks` is NULL unless its stage
 * has others. `logits` is what the front end shares, or none. All must outlive the stage. */
stage *stage_open(uint32_t number, uint32_t count, stage_link *ring, stage_link *front,
                  collective *ranks, shared_logits logits, baton_error *error);
/* True when the front end has left and all stages are stopping. False when the ring has broken. */
bool stage_run(stage *self, baton_error *error);
/* Waits for the work in hand, which a process that is about to exit need not do. */
void stage_close(stage *self);
