/* Placement for stages of several ranks: each stage counts as one host, and its ranks then share
 * it by their speed, as far as their memory allows. */
#pragma once

#include "compute/shard/shard.h"
#include "exec/placement/placement.h"

/* As placement_make. The caller also gives each entry's `rank`, and gets its `share`. */
bool placement_make_ranked(placement *self, const backend_options *whole, const char *ranges,
                           baton_error *error);

/* How many entries the stage has whose first rank is this entry. */
uint32_t placement_ranks(const placement *self, uint32_t first);
rank_shares placement_shares(const placement *self, uint32_t first);
/* The shard of the entry's layers, and of the head if it is of the first stage. Free it either way.
 */
bool placement_shard(const placement *self, const backend_options *whole, uint32_t entry,
                     tower_shard *shard, baton_error *error);
