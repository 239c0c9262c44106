#include <math.h>

#include "backend/reference/common/workspace.h"

/* How many experts come before it. A score that is not a number counts as the lowest. */
static uint32_t rank_of(const route_op *route, const float *scores, uint32_t expert)
{
    float own = fmaxf(scores[expert], -INFINITY);
    uint32_t better = 0;
    for (uint32_t other = 0; other < route->count; other++) {
        float score = fmaxf(scores[other], -INFINITY);
        better += score > own || (score == own && other < expert);
    }
    return better;
}

static double share_of(reference *self, const route_op *route, const float *scores, uint32_t expert)
{
    double total = 0;
    for (uint32_t other = 0; other < route->count; other++) {
        if (!route->renormalise || rank_of(route, scores, other) < route->chosen)
            total += exp((double)scores[other] - scores[expert]);
    }
    if (!route->scales)
        return 1 / total;
    weight_decode(route->scales, 0, self->weights);
    return self->weights[expert] / total;
}

static void run_row(reference *self, const op *current, uint32_t row)
{
    const route_op *route = &current->route;
    const float *scores = value_row(self, route->scores, row);
    for (uint32_t expert = 0; expert < route->count; expert++) {
        uint32_t rank = rank_of(route, scores, expert);
        if (rank >= route->chosen)
            continue;
        value_row(self, route->ids, row)[rank] = (float)expert;
        value_row(self, route->shares, row)[rank] = (float)share_of(self, route, scores, expert);
    }
}

const reference_op reference_route = {.run_row = run_row};
