/* The ranks of one stage, each with a shard of its layers. To the stage on the first rank they are
 * one backend with the whole of those layers. That rank announces each call, and the others make it
 * too. */
#pragma once

#include "compute/shard/shard.h"
#include "model/model.h"

/* How one rank did in the last run. */
typedef struct {
    double compute_ms;
    double gather_ms;
    expert_counts experts; /* These two are its backend's. */
    sequence_set unserved;
    baton_error error; /* Its status is OK if all went well. */
} rank_report;

typedef struct rank_group rank_group;

/* `whole` is how one backend would be opened. The model and the collective must outlive it. Close
 * it through its backend, whose `weight_bytes` are this rank's own. */
rank_group *rank_group_open(const char *device, const backend_options *whole, const model *source,
                            const rank_shares *shares, collective *ranks, baton_error *error);
backend *rank_group_backend(rank_group *self);

/* On the first rank: by rank, after a run. One that has failed has failed the run. */
const rank_report *rank_group_reports(const rank_group *self);
/* On any other: waits for a call, and makes it. False if it cannot go on. */
bool rank_group_follow(rank_group *self, baton_error *error);
