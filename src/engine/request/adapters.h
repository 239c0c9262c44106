/* The adapters that a request runs with, and keeping their KV apart. */
#pragma once

#include "engine/request/request.h"

/* Checks the caller's list, and fills a mix that is empty. */
bool adapters_read(const engine_config *config, const baton_adapter_use *uses, size_t count,
                   adapter_mix *mix, baton_error *error);
/* Gives a job the mix, and narrows its scope to it. Adapters count by their contents, so the disk
 * cache is right after a restart with other ones, or in another order. */
void adapters_apply(const baton_request *request, job_spec *spec);
