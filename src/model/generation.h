/* How a model's files say that its tokens should be chosen: generation_config.json, or GGUF's
 * general.sampling keys. No state. */
#pragma once

#include "model/model.h"
#include "model/source/source.h"

/* Fills in the sampling defaults, the suppressed tokens and the rules, and adds end tokens. It
 * refuses a setting that makes no sense or that baton does not apply. The model's purpose and
 * vocabulary size must be set. */
bool generation_read(model *self, source *files);
