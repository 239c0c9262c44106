#include "propose/draft_runner.h"

#include "backend/devices.h"
#include "base/log.h"

static executor *stages_start(draft_runner *self)
{
    const draft_place *place = &self->place;
    baton_error cause = {0};
    executor *steps = NULL;
    if (self->answered.open || wakeup_open(&self->answered, &cause))
        steps = cluster_start(place->stages, place->source, &place->whole, place->whole.limits,
                              &self->answered, &(baton_info){0}, &cause);
    if (!steps)
        log_line(LOG_WARNING, DRAFT_SUBJECT " runs on the CPU: %s", cause.message);
    return steps;
}

bool draft_runner_start(draft_runner *self, baton_error *error)
{
    draft_place *place = &self->place;
    if (!self->steps && place->stages)
        self->steps = stages_start(self);
    if (self->steps)
        return true;
    place->stages = NULL;
    backend *device = backend_open(place->cpu_device, &place->whole, error);
    self->steps = device ? executor_open_local(device, &place->whole, error) : NULL;
    return self->steps != NULL;
}

static void steps_close(draft_runner *self)
{
    if (self->steps)
        self->steps->close(self->steps);
    self->steps = NULL;
    self->in_flight = false;
    self->state_lost = true;
}

void draft_runner_sleep(draft_runner *self)
{
    if (self->place.stages)
        steps_close(self);
}

void draft_runner_close(draft_runner *self)
{
    steps_close(self);
    wakeup_close(&self->answered);
}

static step_outcome result_poll(draft_runner *self, step_result *result)
{
    step_outcome outcome = self->steps->poll(self->steps, result);
    self->in_flight &= outcome == STEP_PENDING;
    self->state_lost |= outcome == STEP_STATE_LOST;
    return outcome;
}

bool draft_runner_is_ready(draft_runner *self, double *late_ms)
{
    *late_ms = 0;
    if (!self->steps || !self->steps->status)
        return self->steps != NULL;
    executor_status status;
    step_result result;
    self->steps->status(self->steps, &status);
    step_outcome outcome =
        self->in_flight || status.state_lost ? result_poll(self, &result) : STEP_PENDING;
    if (outcome == STEP_DONE)
        *late_ms = result.timing.total_ms;
    /* A loss may be newer than the status, which is then out of date. */
    return status.state == EXECUTOR_READY && !self->in_flight && outcome != STEP_STATE_LOST;
}

step_outcome draft_runner_run(draft_runner *self, const step *work, double deadline_ms,
                              step_result *result)
{
    self->steps->submit(self->steps, work, &self->no_moves);
    self->in_flight = true;
    step_outcome outcome;
    while ((outcome = result_poll(self, result)) == STEP_PENDING &&
           wakeup_wait(&self->answered, deadline_ms))
        wakeup_clear(&self->answered);
    return outcome;
}
