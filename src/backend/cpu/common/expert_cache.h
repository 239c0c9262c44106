/* The experts of a backend that has a memory limit. Each mixture keeps its most used ones repacked
 * in slots. Any other is read from its file a few panels at a time, by the worker that multiplies
 * them, so that it is repacked and used without leaving that core's cache.
 *
 * An op calls begin, then prepare before each of its two phases, and then end. Only
 * expert_cache_panels is for the workers. The functions of a step or an op do nothing if the
 * workspace has no cache. */
#pragma once

#include "backend/cpu/common/matrix_product.h"

/* Takes over the experts among the workspace's weights, which have yet to be loaded. Leaves
 * `space->experts` NULL if there is no limit. Close it either way. */
bool expert_cache_open(workspace *space, baton_error *error);
void expert_cache_close(expert_cache *cache);

/* Once the step's rows are listed and its pages counted. The layers before `end_layer` will have
 * all of its rows. An op that is run for a GPU counts as a step. */
void expert_cache_begin_step(const workspace *space, uint32_t end_layer);
/* Whether a read has failed in this step, whose values then mean nothing. */
bool expert_cache_has_failed(const workspace *space);
/* Brings the backend's counts up to date. False, with the sequences that are to blame, if a read
 * has failed. */
bool expert_cache_end_step(const workspace *space, backend *owner, baton_error *error);

typedef enum {
    PHASE_UP, /* With the gate. */
    PHASE_DOWN,
} expert_phase;

void expert_cache_begin(const workspace *space, const experts_op *experts);
/* It does any waiting for the disk, so that the pool's threads are free meanwhile. */
void expert_cache_prepare(const workspace *space, expert_phase phase);
void expert_cache_end(const workspace *space);

/* Whether this op reads the expert as it multiplies. The panels of its groups must then be
 * neighbours, and a worker should take a group through all of the expert's bands in turn. */
bool expert_cache_streams(const workspace *space, uint32_t expert);
/* They last until the worker asks for others of this stack, or of another phase. */
panel_group expert_cache_panels(const streamed_stack *stack, uint32_t expert, panel_numbers group,
                                uint32_t worker);
