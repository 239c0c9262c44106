/* A random tower with recurrent state, which is its last group. */
#pragma once

#include "support/random_tower.h"

/* A delta net with the sizes of `delta`, an ordinary layer, and one that adds the previous
 * position's stream. With decays by key, the queries, keys and values are apart too. */
const tower *recurrent_tower(arena *memory, random_source *random, tower_shape shape,
                             delta_op delta);
/* The same, but its middle layer has a delta net, a carry and two kinds of keys and values. */
const tower *many_states_tower(arena *memory, random_source *random, tower_shape shape,
                               delta_op delta);
/* A recurrent_tower with a scan of the sizes of `scan` in place of the delta net. */
const tower *scan_tower(arena *memory, random_source *random, tower_shape shape, scan_op scan);
