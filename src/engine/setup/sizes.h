/* A config's `sizes` and `info`, as they follow from its model and options. */
#pragma once

#include "backend/cost.h"
#include "engine/state/config.h"

/* These come first, since fitting layers to devices has to allow for them. */
void step_sizes_choose(engine_config *config);
/* `spare_bytes` is what the weights leave for the pools. Each call starts `info` anew. */
void sizes_fill(engine_config *config, tower_cost cost, double spare_bytes);
