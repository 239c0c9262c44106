/* The hosts that a pipeline may use, one entry for each rank of each stage. This machine's come
 * first, and entries with one name are next to each other.
 *
 * A host list that is `fitted` was not asked for. It has this machine's CPU and then its GPUs, and
 * each entry gets as many stages as the layout needs, or none. */
#pragma once

#include "base/arena.h"
#include "exec/hosts/gpu_query.h"
#include "exec/hosts/probe.h"

typedef struct {
    /* As stated. A number that is 0 is to be found out. */
    const char *name;
    const char *model_path; /* Absolute. */
    const char *device;
    uint32_t threads;
    uint64_t memory_bytes;
    double speed;
    bool is_local;
    bool offloads; /* Its device is one of ggml's. */

    /* Of the whole machine or device, from the last survey. */
    bool answered;
    bool assumed;
    host_facts facts;
    baton_error problem; /* Why it did not answer, or why it was last blamed. */
    uint32_t strikes;    /* Failures that were its own, each soon after the one before. */
    double struck_ms;
    bool has_served; /* It was in the last pipeline that was formed, or not needed there. */

    /* For a GPU of a fitted host list. */
    uint32_t stock_index; /* While it has answered. */
    uint64_t most_bytes;  /* Lowered each time that it runs out of memory... */
    uint32_t shortfalls;  /* ...which it has done so often. */
    uint32_t dismissals;  /* Times that it was left out. */
} host;

/* Start from {0}, and free it with host_list_free. */
typedef struct {
    host hosts[BATON_MAX_STAGES];
    uint32_t count;
    uint32_t ranks; /* So many neighbours make a stage. */
    bool over_mpi;  /* Hosts were named. Otherwise the stages are children of this process. */
    bool has_cuts;
    bool fitted;
    device_question question; /* These three are of a fitted one. */
    uint32_t part_count;
    gpu_query gpus;
    arena memory;
} host_list;

/* Whether the options ask for stages in other processes. */
static inline bool host_list_is_wanted(const baton_options *options)
{
    return options->stages > 1 || options->tensor_parallel > 1 || options->hosts ||
           options->hostfile || options->layers;
}

/* An error's field is the flag. */
bool host_list_read(host_list *self, const baton_options *options, baton_error *error);
/* Adds a GPU of `gpus`, and makes the host list a fitted one. */
bool host_list_add_device(host_list *self, uint32_t stock_index, baton_error *error);
/* Has the GPUs' entries follow the gpus. `problem` is why that is empty, or has the status OK. */
void host_list_note_gpus(host_list *self, const baton_error *problem);
void host_list_free(host_list *self);
bool host_list_offloads(const host_list *self);
/* Whether two entries draw on the same memory: one machine's CPU, or one of its GPUs. */
bool hosts_share(const host *one, const host *other);
/* How many entries share with this one, counting itself. */
uint32_t host_list_copies(const host_list *self, const host *entry);
/* Its share of its machine's own memory, for the experts that a GPU leaves to the CPU. */
uint64_t host_list_host_bytes(const host_list *self, const host *entry);
/* The name, and the entry's share of its machine or device. The rest is 0. */
baton_stage host_entry(const host_list *self, const host *entry);
