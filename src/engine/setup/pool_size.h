/* How large the pools of KV pages, window pages and recurrent state are, and a step's logits.
 * docs/scheduling.md gives the rules. */
#pragma once

#include "model/model.h"
#include "sched/scheduler.h"

/* The rows of logits in a step: one for each slot, as far as the memory that is available allows.
 */
uint32_t step_outputs_choose(uint32_t slots, size_t row_floats, uint64_t available_bytes);
/* Completes `rules`, whose slots, step outputs and chunk policy are set. `spare_bytes` is the
 * memory that the weights leave. */
void pools_choose(scheduler_options *rules, const model *source, const baton_options *options,
                  double spare_bytes);
/* Logs what the user should know of the sizes that were settled on. */
void pools_warn(const scheduler_options *rules, const baton_options *options);
/* What the pools take when they are full, if the budget is `tokens`. */
uint64_t pools_bytes(const scheduler_options *rules, const tower *shape,
                     const baton_options *options, uint32_t tokens);
/* What one short request takes. */
uint64_t pools_least_bytes(const scheduler_options *rules, const tower *shape,
                           const baton_options *options);
