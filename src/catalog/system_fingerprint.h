/* OpenAI's `system_fingerprint`. Two replies that have the same one, to the same request with the
 * same seed, are equal. It joins the engine's fingerprint to what the server adds to a request. */
#pragma once

#include "catalog/loaded_model.h"

typedef struct {
    char text[48]; /* Empty when nothing can be promised. */
} system_fingerprint;

/* The last step of opening a model. It has the engine start on its part, and does not wait. */
bool system_fingerprint_prepare(loaded_model *loaded, const server_options *options,
                                baton_error *error);
/* `params` are a request's, whose adapters the server may have chosen. */
system_fingerprint system_fingerprint_of(const loaded_model *loaded, const baton_params *params);
