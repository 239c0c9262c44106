/* A random tower with latent attention. */
#pragma once

#include "support/random_tower.h"

/* The cache has `latent_size` elements a position and then `turned_size`, which may be 0. Queries
 * reach it, and outputs leave it, through a matrix for each head. `kv_heads` must be 1. */
const tower *latent_tower(arena *memory, uint64_t seed, tower_shape shape, uint32_t latent_size,
                          uint32_t turned_size);
