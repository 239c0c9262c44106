/* Divides the GPUs' memory among a model's layers, its experts, its pool and its auxiliaries. */
#pragma once

#include "backend/cost.h"
#include "engine/state/config.h"

/* Sizes the pools, from `spare_bytes` unless the model was fitted to GPUs. */
bool gpus_share(engine_config *config, tower_cost cost, double spare_bytes, baton_error *error);
