/* One launch of the stages, as the front end sees it: the processes that it has started, and the
 * connection to the first stage. One thread owns it. */
#pragma once

#include "base/os/wakeup.h"
#include "exec/hosts/launcher.h"
#include "exec/transport/ring_shape.h"
#include "exec/transport/shared_logits.h"
#include "exec/transport/wire.h"

#define STAGE_UNKNOWN UINT32_MAX

typedef struct {
    child processes[BATON_MAX_STAGES]; /* MPI's launcher, or else a worker for each stage. */
    uint32_t process_count;
    bool over_mpi;
    double look_ms;         /* When to see whether they still run. */
    link_listener entrance; /* With MPI, open until the first stage has connected. */
    stage_link link;
    channel first; /* Its link is NULL until then. Messages that are pushed earlier wait. */
    ring_shape shape;
    uint32_t count; /* Of the ring's processes. */
    double timeout_ms;
    double connect_by_ms;
    uint32_t culprit;      /* The stage that is to blame for a failure, or STAGE_UNKNOWN. */
    sequence_set unserved; /* From that stage's fault. */
} stage_job;

/* Then start it in one of the two ways, and end it whether or not that succeeds. */
void stage_job_init(stage_job *self, const ring_shape *shape, message_pool *pool,
                    double timeout_ms);
bool stage_job_start_here(stage_job *self, const shared_logits *logits, baton_error *error);
bool stage_job_launch(stage_job *self, const launcher *means, const host *const *hosts,
                      double launch_ms, baton_error *error);
/* Sends what it can, and gives the next report or result, or NULL. Never waits. False when the
 * job has failed: a stage has ended, fallen silent, reported a fault or sent nonsense. */
bool stage_job_next(stage_job *self, message **item, baton_error *error);
/* Waits a short while, or until there is something to do or `flag` is raised. */
void stage_job_wait(stage_job *self, const wakeup *flag);
/* Logs what the processes have written so far, which then explains no later failure. */
void stage_job_pass_on_output(stage_job *self);
/* Leaves no process behind on this machine. With a `failure`, it is quicker, and adds what the
 * processes had to say; that may also show the culprit. */
void stage_job_end(stage_job *self, baton_error *failure);
