/* How a model shares this machine's GPUs with its draft model and its vision tower. Every cluster
 * here is from cluster_open_gpus, and has not been started. */
#pragma once

#include "exec/hosts/gpu_query.h"
#include "exec/pipeline/cluster.h"

/* Memory that processes are going to take. Start from {0}. */
typedef struct {
    uint32_t count;
    struct {
        char device[DEVICE_NAME_BYTES];
        uint64_t bytes;
    } items[MAX_DEVICES];
} gpu_claims;

/* For one process, whose driver takes memory too. */
void gpu_claims_add(gpu_claims *self, const device_facts *device, uint64_t bytes);
/* What one more process may fill beside them. */
uint64_t gpu_claims_room(const gpu_claims *self, const device_facts *device);

/* Adds what its stages would take with these pools. */
void cluster_claim_gpus(cluster *self, const backend_options *whole, gpu_claims *claims);
/* Has it fit its layers beside these claims, in place of any earlier ones. That holds until a
 * failure has it ask the GPUs again, whose free memory then shows what the others took. */
void cluster_leave_room(cluster *self, const gpu_claims *claims);
/* Of the GPUs that --device allows it, used or not, the one with most room beside the claims. */
const device_facts *cluster_roomiest_gpu(const cluster *self, const gpu_claims *claims);
/* Why the last layout has something on the CPU, or NULL. */
const char *cluster_cpu_reason(const cluster *self);
/* The model is not needed for a reply: its log lines start with `name`, which is borrowed, and not
 * even its first load may hang. */
void cluster_make_auxiliary(cluster *self, const char *name);
