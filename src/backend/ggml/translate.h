/* From a range of a tower to its state's tensors, and from a step to a batch and then a graph. */
#pragma once

#include "backend/ggml/common/graph.h"

void state_declare_all(device_state *state);

/* False when memory runs out. The batch borrows both arguments. */
bool batch_plan(batch *work, const step *source, const float *input);
bool batch_plan_head(batch *work, const step *origin, uint32_t rows, const float *input);

/* Fails, with BATON_ERROR_UNSUPPORTED, unless the weights' device can run every node. Free the
 * graph even then. */
bool graph_translate(graph *made, const batch *work, device_weights *weights,
                     const device_state *state, baton_error *error);
