/* A tower with several residual streams and each kind of sparse attention. */
#pragma once

#include "support/random_tower.h"

#define SPARSE_TOWER_POSITIONS 2240

/* It has a layer that attends to selected positions, one with a window and selected entries, and
 * one with all the entries of large groups. Its groups are paged, recurrent and a window. Its
 * indexers' scores are exact and never tie, so every backend selects the same. */
const tower *sparse_tower(arena *memory, random_source *random, uint32_t vocabulary,
                          uint32_t chosen);
