/* What the files behind cluster.h share. Once the supervisor's thread has started, all that is not
 * under a lock is its own. */
#pragma once

#include <stdatomic.h>

#include "exec/hosts/survey.h"
#include "exec/pipeline/cluster.h"
#include "exec/pipeline/pipeline_executor.h"
#include "exec/pipeline/stage_job.h"
#include "exec/placement/rank_placement.h"
#include "exec/stage/identity.h"

struct cluster {
    pipeline_executor steps; /* First, so that the executor has the cluster's address. */
    baton_options options;   /* Of its strings, only `layers` may be read. */
    host_list hosts;
    launcher means;
    survey asking;
    const model *source;
    backend_options whole;
    weight_hashes hashes;
    const char *auxiliary; /* From cluster_make_auxiliary, or NULL. */

    placement layout;
    host *members[BATON_MAX_STAGES]; /* By entry of the layout. */
    char arithmetics[BATON_MAX_STAGES][WIRE_NAME_BYTES];
    stage_job job;
    /* From the first pipeline that was formed. */
    bool has_formed;
    buffer devices;
    buffer page_format;
    bool is_exact; /* All stages had one of our arithmetics, and later ones must have the same. */
    bool weights_in_place;
    double forming_ms;

    pthread_t thread;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t started;  /* Signalled when the state leaves BATON_PIPELINE_STARTING. */
    baton_topology topology; /* Under the lock. Its first stages are the layout's. */
    baton_error failure;     /* Why it could not start. */
};

/* How long a launcher gets to reach a host. */
double cluster_patience_ms(const cluster *self);
/* Shows the layout, and after it the hosts that are not in it. `awaiting` may be NULL. */
void cluster_publish(cluster *self, baton_pipeline_state state, const char *awaiting);
/* Lays the model out over the hosts that have answered, without the unreliable if it fits. */
bool cluster_place(cluster *self, baton_error *error);
/* Counts a failure against a host. `certain` says that trying again would not help. */
void cluster_blame(cluster *self, host *entry, const baton_error *cause, bool certain);
/* Whether it has answered, and has not failed repeatedly of late. */
bool cluster_trusts(const cluster *self, const host *entry);

/* ---- For a fitted host list, in gpus.c ---- */

/* Adds the GPUs that the options choose, if there are any. */
bool gpus_enlist(cluster *self, const baton_options *options, const model *source,
                 uint32_t most_pages, baton_error *error);
double gpus_spare_bytes(const cluster *self);
/* What a stage on this one needs beside its weights and KV. */
uint64_t gpus_work_bytes(const cluster *self, const host *entry);
/* Lays the model out over those that are trusted, and the CPU. */
void gpus_place(cluster *self);
/* Has the next layout give this one less to hold, or counts the failure against it. */
void gpus_blame(cluster *self, host *entry, const baton_error *cause);

/* Launches the layout, and waits until every stage is ready and checked. End the job either way. */
bool cluster_form(cluster *self, baton_error *error);
/* The body of the supervisor's thread, whose argument is the cluster. */
void *cluster_supervise(void *argument);
