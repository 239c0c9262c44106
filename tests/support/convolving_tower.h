/* A random tower with short convolutions, whose state is its last group. */
#pragma once

#include "support/random_tower.h"

/* Convolutions with each of the op's features, around an ordinary layer. */
const tower *convolving_tower(arena *memory, random_source *random, tower_shape shape);
