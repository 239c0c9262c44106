#include "backend/cpu/common/rows.h"
#include "base/exp.h"

enum {
    TASK_ROWS = 4
};

typedef struct {
    const workspace *space;
    const route_op *op;
    const float *scales;
} route_call;

/* Best first. Scores that are not numbers still leave `chosen` different experts. */
static void choose_experts(const route_op *route, const float *scores, uint32_t *best)
{
    best[0] = 0;
    for (uint32_t expert = 1; expert < route->count; expert++) {
        uint32_t place = MIN(expert, route->chosen);
        for (; place > 0 && scores[expert] > scores[best[place - 1]]; place--) {
            if (place < route->chosen)
                best[place] = best[place - 1];
        }
        if (place < route->chosen)
            best[place] = expert;
    }
}

static void route_row(const void *context, uint32_t row, uint32_t worker)
{
    const route_call *call = context;
    const route_op *route = call->op;
    const float *scores = workspace_row(call->space, route->scores, row);
    uint32_t *best = (uint32_t *)workspace_private(call->space, worker);
    choose_experts(route, scores, best);
    float highest = scores[best[0]];
    float total = 0;
    for (uint32_t i = 0; i < (route->renormalise ? route->chosen : route->count); i++)
        total += exp_f32(scores[route->renormalise ? best[i] : i] - highest);
    for (uint32_t i = 0; i < route->chosen; i++) {
        float share = exp_f32(scores[best[i]] - highest) / total;
        workspace_row(call->space, route->ids, row)[i] = (float)best[i];
        workspace_row(call->space, route->shares, row)[i] =
            share * (call->scales ? call->scales[best[i]] : 1);
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    (void)rows;
    return (scratch_size){.private_bytes = current->route.chosen * sizeof(uint32_t)};
}

static void run(const workspace *space, const op *current)
{
    route_call call = {space, &current->route,
                       weight_set_vector(&space->weights, current->route.scales)};
    rows_run(space, TASK_ROWS, route_row, &call);
}

const cpu_op cpu_route = {scratch, run};
