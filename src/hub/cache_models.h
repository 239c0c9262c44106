/* Listing the models in the Hugging Face cache. */
#pragma once

#include "hub/cache_files.h"
#include "hub/local_models.h"

/* Of each repository's main branch: the GGUF models, and the safetensors. */
bool shelf_list(stored_models *models, baton_error *error);
/* The same for one revision of the store's repository. */
bool shelf_list_revision(hub_store store, const hub_listing *listing, stored_models *models,
                         baton_error *error);
