/* A model's description that outlives its engine. */
#pragma once

#include "base/numeric.h"
#include "baton.h"

/* One block for free(), with the strings after the struct. NULL when memory has run out. */
baton_info *info_copy(baton_info info);

/* Of a model whose experts are streamed: the share of them that has room with the KV pool full. */
static inline double info_resident_share(const baton_info *info)
{
    uint64_t on_disk = info->whole_weight_bytes - MIN(info->weight_bytes, info->whole_weight_bytes);
    return 1 - (double)MIN(on_disk, info->expert_bytes) / (double)info->expert_bytes;
}
