/* Where a draft model's steps run: on the CPU in this process, or in stages of its own on GPUs.
 * Those may be late, or be lost and formed again, and the caller waits for neither. */
#pragma once

#include "exec/pipeline/cluster.h"

#define DRAFT_SUBJECT "the draft model" /* In the log. */

/* All that it points to must outlive the runner. */
typedef struct {
    const model *source;
    backend_options whole;
    cluster *stages; /* Or NULL. If they cannot be started, it runs on the CPU too. */
    const char *cpu_device;
} draft_place;

/* Start from {.place = ...}. It must not move. */
typedef struct {
    draft_place place;
    executor *steps; /* NULL while it is stopped. */
    wakeup answered;
    page_moves no_moves;
    bool in_flight;
    bool state_lost; /* All KV is gone. The caller clears this. */
} draft_runner;

/* Close it either way. After draft_runner_sleep it starts the stages again, and otherwise does
 * nothing more. */
bool draft_runner_start(draft_runner *self, baton_error *error);
/* Ends any stages. */
void draft_runner_sleep(draft_runner *self);
void draft_runner_close(draft_runner *self);

/* Whether it can take a step now. `*late_ms` is the time that a late step took, if it has just come
 * back, and otherwise 0. */
bool draft_runner_is_ready(draft_runner *self, double *late_ms);
/* After STEP_PENDING the step is late: it still stores its KV, and must stay as it is until the
 * runner is ready again. On the CPU no step is late, whatever the deadline. */
step_outcome draft_runner_run(draft_runner *self, const step *work, double deadline_ms,
                              step_result *result);
