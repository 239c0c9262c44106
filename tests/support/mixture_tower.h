/* A random tower with experts, and with the other parts that Llama lacks. */
#pragma once

#include "support/random_tower.h"

/* With `borrows`, the last layer reads the keys and values of the first. */
const tower *mixture_tower(arena *memory, uint64_t seed, tower_shape shape, bool shares_kv);
