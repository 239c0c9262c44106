#include <math.h>

#include "backend/reference/common/arithmetic.h"

/* How many come before it. A merit that is not a number counts as the lowest. */
static uint32_t rank_of(const double *merits, uint32_t count, uint32_t index)
{
    double own = fmax(merits[index], -INFINITY);
    uint32_t better = 0;
    for (uint32_t other = 0; other < count; other++) {
        double merit = fmax(merits[other], -INFINITY);
        better += merit > own || (merit == own && other < index);
    }
    return better;
}

static double affinity_of(const route_op *route, const float *scores, uint32_t expert)
{
    double score = scores[expert];
    if (route->affinity == AFFINITY_SIGMOID)
        return 1 / (1 + exp(-score));
    if (route->affinity == AFFINITY_ROOT_SOFTPLUS)
        return sqrt(fmax(score, 0) + log1p(exp(-fabs(score))));
    double total = 0;
    for (uint32_t other = 0; other < route->count; other++)
        total += exp(scores[other] - score);
    return 1 / total;
}

static void exclude_groups(const route_op *route, double *merits)
{
    uint32_t size = route->count / route->groups;
    double sums[MAX_EXPERTS] = {0};
    for (uint32_t expert = 0; expert < route->count; expert++) {
        if (rank_of(&merits[expert - expert % size], size, expert % size) <
            route_group_leaders(route))
            sums[expert / size] += merits[expert];
    }
    for (uint32_t expert = 0; expert < route->count; expert++) {
        if (rank_of(sums, route->groups, expert / size) >= route->groups_chosen)
            merits[expert] = -INFINITY;
    }
}

static void run_row(reference *self, const op *current, uint32_t row)
{
    const route_op *route = &current->route;
    const float *scores = value_row(self, route->scores, row);
    double merits[MAX_EXPERTS] = {0};
    if (route->bias)
        weight_decode(route->bias, 0, self->weights);
    for (uint32_t i = 0; i < route->count; i++)
        merits[i] = route->bias ? affinity_of(route, scores, i) + self->weights[i]
                    : route->affinity == AFFINITY_SOFTMAX ? scores[i]
                                                          : affinity_of(route, scores, i);
    if (route->groups > 1)
        exclude_groups(route, merits);
    float *ids = value_row(self, route->ids, row);
    for (uint32_t expert = 0; !route->ids_are_given && expert < route->count; expert++) {
        uint32_t rank = rank_of(merits, route->count, expert);
        if (rank < route->chosen)
            ids[rank] = (float)expert;
    }
    double total = route->epsilon;
    for (uint32_t rank = 0; rank < route->chosen; rank++)
        total += affinity_of(route, scores, (uint32_t)ids[rank]);
    if (route->scales)
        weight_decode(route->scales, 0, self->weights);
    for (uint32_t rank = 0; rank < route->chosen; rank++) {
        uint32_t expert = (uint32_t)ids[rank];
        double share = affinity_of(route, scores, expert) / (route->renormalise ? total : 1);
        value_row(self, route->shares, row)[rank] =
            (float)(scaled(share, route->scale) * (route->scales ? self->weights[expert] : 1));
    }
}

const reference_op reference_route = {.run_row = run_row};
