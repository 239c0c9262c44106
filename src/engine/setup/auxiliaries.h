/* Where a model's auxiliaries run, which are its vision tower and its draft model, and what they
 * take of the GPUs. docs/gpu.md gives the rules. */
#pragma once

#include "engine/state/config.h"

/* Call it once the model has been sized as if it were alone. `least` is how one backend would open
 * the model with its smallest pools. Sets `vision_worker` and `draft_stages`. */
bool auxiliaries_place(engine_config *config, const backend_options *least, baton_error *error);
/* Sizes the draft model's pool for the model's present one, and has the model's stages leave room
 * for both auxiliaries. */
void auxiliaries_set_aside(engine_config *config);
/* Logs what was settled on. */
void auxiliaries_announce(const engine_config *config);
