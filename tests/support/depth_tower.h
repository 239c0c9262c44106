/* A random tower with side streams. */
#pragma once

#include "support/random_tower.h"

/* Each layer mixes the streams by attention over depth, and its own attention has clipped queries,
 * and biases and sinks from each row. */
const tower *depth_tower(arena *memory, random_source *random, tower_shape shape);
