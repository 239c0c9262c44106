/* A random tower with experts, and with the other parts that Llama lacks. */
#pragma once

#include "support/random_tower.h"

/* With `shares_kv`, the last layer reads the keys and values of the first. */
const tower *mixture_tower(arena *memory, uint64_t seed, tower_shape shape, uint32_t chosen,
                           bool shares_kv);

/* Of any kind. Its scores are the stream, and its ids and shares are values 1 and 2. */
route_op random_route(arena *memory, random_source *random);
