/* Listing the models in the Hugging Face cache. */
#pragma once

#include "hub/cache_files.h"
#include "hub/local_models.h"

/* Of each repository's main branch: the GGUF models, and the safetensors. */
bool cache_models_list(local_models *models, baton_error *error);
/* The same for one revision of the store's repository. */
bool cache_models_list_revision(cached_repo store, const hub_listing *listing, local_models *models,
                                baton_error *error);
