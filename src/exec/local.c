/* The executor for one backend in this process. It owns the backend and the logits. */
#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "exec/executor.h"

typedef struct {
    executor base;
    backend *device;
    const tower *model;
    const step *submitted;
    const page_moves *moves;
    float *logits;
} local_executor;

static void local_submit(executor *self, const step *work, const page_moves *moves)
{
    local_executor *local = (local_executor *)self;
    assert(!local->submitted);
    local->submitted = work;
    local->moves = moves;
}

static void moves_make(const local_executor *local)
{
    backend *device = local->device;
    const page_moves *moves = local->moves;
    page_transfer list[COUNT_OF(moves->items) * TOWER_MAX_GROUPS];
    size_t count = 0;
    for (const struct page_move *move = moves->items; move < moves->items + moves->count; move++) {
        uint8_t *bytes = moves->staging + move->transfer * local->base.page_bytes;
        for (uint32_t group = 0; group < local->model->group_count; group++) {
            if (group_pool(&local->model->groups[group]) != move->pool)
                continue;
            list[count++] = (page_transfer){group, move->page, move->import, bytes};
            bytes += device->page_bytes[group];
        }
    }
    if (count > 0)
        device->transfer_pages(device, list, count);
}

static step_outcome local_poll(executor *self, step_result *result)
{
    local_executor *local = (local_executor *)self;
    assert(local->submitted);
    moves_make(local);
    double start_ms = clock_ms();
    bool done =
        local->submitted->count.spans == 0 ||
        local->device->run(local->device, local->submitted, NULL, local->logits, &result->error);
    local->submitted = NULL;
    result->logits = local->logits;
    result->experts = local->device->experts;
    result->unserved = local->device->unserved;
    double taken_ms = clock_ms() - start_ms;
    result->timing = (step_timing){.compute_ms = taken_ms, .total_ms = taken_ms};
    return done ? STEP_DONE : STEP_FAILED;
}

static void local_discard(executor *self, pool_kind pool, page_id page)
{
    local_executor *local = (local_executor *)self;
    for (uint32_t group = 0; group < local->model->group_count; group++) {
        if (group_pool(&local->model->groups[group]) == pool)
            local->device->discard_page(local->device, group, page);
    }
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
        .base = {.depth = 1,
                 .submit = local_submit,
                 .poll = local_poll,
                 .discard = local_discard,
                 .close = local_close,
                 .page_format = device->arithmetic},
        .device = device,
        .model = options->tower,
        .logits = logits,
    };
    for (uint32_t group = 0; group < local->model->group_count; group++) {
        size_t *bytes = &local->base.pool_bytes[group_pool(&local->model->groups[group])];
        *bytes += device->page_bytes[group];
        local->base.page_bytes = MAX(local->base.page_bytes, *bytes);
    }
    return &local->base;
}
