/* Holds the weights and the pools against the available memory and the cap. */
#pragma once

#include "backend/cost.h"
#include "engine/setup/configure.h"

/* What weights and KV may fill of `max_memory_bytes`, or 0 if there is no such cap. */
uint64_t memory_usable_cap(const baton_options *options);
/* The weights that the memory of this process, or of the stages' own devices, is to hold. */
double memory_own_weights(engine_config *config, tower_cost cost);
/* What those leave for the pools. */
double memory_spare_bytes(const engine_config *config, double own_bytes);
/* Once the pools are sized. Weights that do not fit have their experts streamed, or else run from
 * their files. False if GPUs would pass the cap. */
bool memory_fit(engine_config *config, tower_cost cost, double own_bytes, config_intent intent,
                baton_error *error);
