/* From a step's output rows to the vectors of its requests. */
#pragma once

#include "engine/state/config.h"
#include "engine/state/state.h"

void commit_embeddings(const engine_config *config, engine_state *state, const plan *batch,
                       const float *rows);
