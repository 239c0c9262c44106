/* A model run as a pipeline of stages in other processes, here or on other hosts.
 *
 *     engine - executor - supervisor -(local socket)- stage 0 -> stage 1 -> ... -> stage 0
 *
 * Open it to learn what the hosts have, size the pool from that, and then start it. */
#pragma once

#include "base/os/wakeup.h"
#include "exec/executor.h"
#include "model/model.h"

typedef struct cluster cluster;

typedef enum {
    HOSTS_ASSUMED,  /* Start nothing. */
    HOSTS_SURVEYED, /* Ask them, and wait for all to answer. */
} host_knowledge;

/* With no options for stages, it is this machine alone. */
cluster *cluster_open(const baton_options *options, host_knowledge knowledge, baton_error *error);
/* This machine's GPUs and its CPU. `least` is how one backend would open the model with the
 * smallest pools that will do, and `most_pages` the largest that would be chosen. `*opened` is NULL
 * if no layer would go to a GPU. */
bool cluster_open_gpus(const baton_options *options, const model *source,
                       const backend_options *least, uint32_t most_pages, cluster **opened,
                       baton_error *error);
/* Close its executor first. NULL is allowed. */
void cluster_close(cluster *self);

/* Whether a stage may be on one of ggml's devices, which takes its pools' memory at once. */
bool cluster_offloads(const cluster *self);
/* Whether it came from cluster_open_gpus, and so finds room for the weights by itself. */
bool cluster_is_fitted(const cluster *self);

/* How short the host is of memory for what the GPUs leave to it. Each is worse than the last. */
typedef enum {
    STRAIN_NONE,
    STRAIN_STREAMS,
    STRAIN_CROWDED,
    STRAIN_IN_PLACE,
} host_strain;

typedef struct {
    uint32_t layers;            /* On GPUs. */
    uint32_t cpu_expert_layers; /* Those of them that leave their experts to the CPU. */
    host_strain strain;
} gpu_fit;

/* For such a one, how the model would be placed with these pools. */
gpu_fit cluster_fit(cluster *self, const backend_options *whole);

typedef struct {
    double held; /* Weights and KV, in any memory. */
    double left; /* The experts that GPUs leave to the CPU, in memory or not. */
} stage_bytes;

/* For any other, what its stages would take together; or zeros, if they cannot be placed. */
stage_bytes cluster_try(cluster *self, const backend_options *whole, step_limits pools);
/* What all the hosts have for weights and KV. */
double cluster_memory(const cluster *self);
/* Of what the weights leave, the bytes to size a pool by: so that a host can be lost, or so that
 * the pool stays on the GPUs. */
double cluster_spare_bytes(const cluster *self, double weight_bytes);
/* `whole` is how one backend would open the model, and `pools` the pages that can really fill. */
bool cluster_plan(cluster *self, const backend_options *whole, step_limits pools,
                  baton_topology *topology, baton_error *error);
/* After that, measures the hosts and their links, and adds what each layout should give. It adds
 * nothing where there are GPUs. */
bool cluster_forecast(cluster *self, baton_topology *topology, baton_error *error);
/* Returns once every stage is ready, and corrects what `info` says of the device and the weights.
 * The executor raises `owner`. The model must outlive it. Once the executor is closed, this may
 * be called again with the same arguments. */
executor *cluster_start(cluster *self, const model *source, const backend_options *whole,
                        step_limits pools, const wakeup *owner, baton_info *info,
                        baton_error *error);
/* From any thread. */
void cluster_topology(cluster *self, baton_topology *topology);
