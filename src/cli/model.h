/* From the MODEL on the command line to the engine's options. */
#pragma once

#include "hub/hub.h"

/* Downloads a model from the Hub if need be. `options` then points into `name` or `found`. */
bool model_find(const char *name, hub_model *found, baton_options *options, baton_error *error);
