/* The executor for one backend in this process. It owns the backend and the logits. */
#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "exec/executor.h"

typedef struct {
    executor base;
    backend *device;
    const step *submitted;
    float *logits;
} local_executor;

static void local_submit(executor *self, const step *work)
{
    local_executor *local = (local_executor *)self;
    assert(!local->submitted);
    local->submitted = work;
}

static step_outcome local_poll(executor *self, step_result *result)
{
    local_executor *local = (local_executor *)self;
    assert(local->submitted);
    double start_ms = clock_ms();
    bool done =
        local->device->run(local->device, local->submitted, NULL, local->logits, &result->error);
    local->submitted = NULL;
    result->logits = local->logits;
    result->timing = (step_timing){.compute_ms = clock_ms() - start_ms};
    return done ? STEP_DONE : STEP_FAILED;
}

static void local_close(executor *self)
{
    local_executor *local = (local_executor *)self;
    local->device->close(local->device);
    free(local->logits);
    free(local);
}

executor *executor_open_local(backend *device, const backend_options *options, baton_error *error)
{
    size_t width = options->tower->value_widths[options->tower->result];
    local_executor *local = malloc(sizeof *local);
    float *logits = calloc(options->limits.outputs * width, sizeof *logits);
    if (!local || !logits) {
        free(local);
        free(logits);
        device->close(device);
        error_no_memory(error);
        return NULL;
    }
    *local = (local_executor){
        .base = {.depth = 1, .submit = local_submit, .poll = local_poll, .close = local_close},
        .device = device,
        .logits = logits,
    };
    return &local->base;
}
