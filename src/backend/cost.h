/* What a tower's ops cost in memory and in work, for sizing the pool and placing layers. */
#pragma once

#include "compute/backend.h"

/* Embedding tables do not count: only the rows that are used come into memory. */
typedef struct {
    double weight_bytes;      /* Of the matrices, repacked... */
    double file_bytes;        /* ...and as they lie in their files. */
    double row_bytes;         /* The repacked bytes that one row reads: only its own experts'. */
    double row_products;      /* Multiplications for one row, attention aside. */
    double position_products; /* What attention adds for each earlier position. */
    double expert_bytes;      /* Of `weight_bytes`, those that may be read as they are routed to. */
    double staging_bytes;     /* What that takes, if they can only be read whole: one op's. */
} tower_cost;

/* The least memory for weights whose experts are read from their files. */
static inline double cost_least_bytes(tower_cost cost)
{
    return cost.weight_bytes - cost.expert_bytes + cost.staging_bytes;
}

/* Streamed experts take no more of a machine's free memory than this, since the others come through
 * the page cache. */
#define STREAMING_SHARE 0.8

/* Adds the cost of one layer's ops, or the head's. */
void cost_add_ops(tower_cost *cost, op_list list);
/* What a layer of a loop need not load again, in a range of layers from `first` on. */
tower_cost cost_of_repeats(const tower *model, uint32_t first, uint32_t number);
/* Of the experts that a GPU with these options leaves to the CPU, each counted once. */
tower_cost cost_of_cpu_experts(const backend_options *options);
/* Of one layer's experts. */
tower_cost cost_of_experts(const tower *model, uint32_t number);
/* The bytes are those of the layers and the head. The work is that of the layers alone. */
tower_cost tower_measure(const tower *model);
