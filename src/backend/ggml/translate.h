/* From a batch and a range of a tower to a graph. */
#pragma once

#include "backend/ggml/common/graph.h"

/* Fails, with BATON_ERROR_UNSUPPORTED, unless the weights' device can run every node. Free the
 * graph even then. */
bool graph_translate(graph *made, const batch *work, device_weights *weights,
                     const device_state *state, baton_error *error);
