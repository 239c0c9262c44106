/* Measures what a step is made of, on all the hosts in one job: products of a few sizes, and
 * gathers of a few sizes among them all. Other hosts run `baton-stage rehearse`, and this machine
 * alone `baton-worker rehearse`. The first rank prints a line. */
#pragma once

#include "compute/shard/collective.h"
#include "exec/hosts/launcher.h"

#define REHEARSED_PRODUCTS 3
#define REHEARSED_GATHERS 7

/* Of a product. */
static inline uint32_t rehearsed_rows(uint32_t index)
{
    return index == 0 ? 1 : index == 1 ? 8 : 96;
}

/* Of each rank's part of a gather. */
static inline size_t rehearsed_bytes(uint32_t index)
{
    return (size_t)256 << 2 * index;
}

/* In milliseconds for a GB of weights. Hosts may share a machine, and so its memory's speed. */
typedef struct {
    double alone_ms; /* For one row, while the others rest. */
    double together_ms[REHEARSED_PRODUCTS];
} host_times;

typedef struct {
    uint32_t count;
    host_times hosts[BATON_MAX_STAGES];
    double gather_ms[REHEARSED_GATHERS]; /* Zeros for one host. */
} rehearsal;

/* With matrices of that type. All the hosts have answered, and run on their CPUs. */
bool rehearsal_run(rehearsal *self, const host_list *hosts, const launcher *means, tensor_type type,
                   double patience_ms, baton_error *error);
/* One rank's part. Its arguments are TYPE THREADS:DEVICE,... with an entry for each rank. */
bool rehearsal_command(collective *ranks, char *const *arguments, baton_error *error);
