/* How much memory a page of state takes when several ranks hold it. */
#pragma once

#include "compute/backend.h"

/* As tower_page_bytes, summed over that many ranks. They divide the KV heads, but each has at least
 * one, and all of any other state. */
size_t ranks_page_bytes(const tower *model, uint32_t first_layer, uint32_t end_layer,
                        pool_kind pool, kv_type key_type, kv_type value_type, uint32_t ranks);
