#include <math.h>

#include "backend/cpu/common/rows.h"
#include "base/exp.h"

enum {
    TASK_ROWS = 4
};

typedef struct {
    const workspace *space;
    const route_op *op;
    const float *bias;
    const float *scales;
} route_call;

/* A worker's own memory. Each array has room for every expert. */
typedef struct {
    float *affinities;
    float *merits; /* What the choice goes by. */
    float *group_merits;
    uint32_t *best;
} route_arrays;

#define ROUTE_ARRAYS 4

/* Best first. Merits that are not numbers still leave `chosen` different ones. */
static void choose_best(const float *merits, uint32_t count, uint32_t chosen, uint32_t *best)
{
    best[0] = 0;
    for (uint32_t next = 1; next < count; next++) {
        uint32_t place = MIN(next, chosen);
        for (; place > 0 && merits[next] > merits[best[place - 1]]; place--) {
            if (place < chosen)
                best[place] = best[place - 1];
        }
        if (place < chosen)
            best[place] = next;
    }
}

/* A softmax keeps the order of the scores, so they stand for it until the choice is made. */
static void find_affinities(const route_op *route, const float *scores, float *affinities)
{
    if (route->affinity == AFFINITY_SOFTMAX)
        memcpy(affinities, scores, route->count * sizeof *scores);
    for (uint32_t i = 0; route->affinity == AFFINITY_SIGMOID && i < route->count; i++)
        affinities[i] = 1 / (1 + exp_f32(-scores[i]));
    for (uint32_t i = 0; route->affinity == AFFINITY_ROOT_SOFTPLUS && i < route->count; i++)
        affinities[i] = sqrtf(softplus_f32(scores[i]));
}

static void exclude_groups(const route_op *route, route_arrays own)
{
    size_t size = route->count / route->groups;
    uint32_t leaders = route_group_leaders(route);
    for (uint32_t group = 0; group < route->groups; group++) {
        const float *members = own.merits + group * size;
        choose_best(members, (uint32_t)size, leaders, own.best);
        own.group_merits[group] = members[own.best[0]] + (leaders > 1 ? members[own.best[1]] : 0);
    }
    choose_best(own.group_merits, route->groups, route->groups, own.best);
    for (uint32_t rank = route->groups_chosen; rank < route->groups; rank++) {
        for (size_t i = 0; i < size; i++)
            own.merits[own.best[rank] * size + i] = -INFINITY;
    }
}

static void find_shares(const route_op *route, route_arrays own, float *shares)
{
    bool is_softmax = route->affinity == AFFINITY_SOFTMAX;
    float highest = own.affinities[own.best[0]];
    float total = 0;
    for (uint32_t i = 0; i < route->chosen; i++) {
        float affinity = own.affinities[own.best[i]];
        shares[i] = is_softmax ? exp_f32(affinity - highest) : affinity;
        total += shares[i];
    }
    total = route->renormalise ? total + route->epsilon : is_softmax ? 0 : 1;
    for (uint32_t i = 0; is_softmax && !route->renormalise && i < route->count; i++)
        total += exp_f32(own.affinities[i] - highest);
    for (uint32_t i = 0; i < route->chosen; i++)
        shares[i] = shares[i] / total * (route->scale != 0 ? route->scale : 1);
}

static void route_row(const void *context, uint32_t row, uint32_t worker)
{
    const route_call *call = context;
    const route_op *route = call->op;
    size_t count = route->count;
    float *floats = (float *)workspace_private(call->space, worker);
    route_arrays own = {floats, floats + count, floats + 2 * count,
                        (uint32_t *)(floats + 3 * count)};
    find_affinities(route, workspace_row(call->space, route->scores, row), own.affinities);
    for (size_t i = 0; i < count; i++)
        own.merits[i] = own.affinities[i] + (call->bias ? call->bias[i] : 0);
    if (route->groups > 1)
        exclude_groups(route, own);
    if (!route->ids_are_given)
        choose_best(own.merits, route->count, route->chosen, own.best);
    for (uint32_t i = 0; route->ids_are_given && i < route->chosen; i++)
        own.best[i] = (uint32_t)workspace_row(call->space, route->ids, row)[i];
    float *shares = workspace_row(call->space, route->shares, row);
    find_shares(route, own, shares);
    for (uint32_t i = 0; i < route->chosen; i++) {
        workspace_row(call->space, route->ids, row)[i] = (float)own.best[i];
        shares[i] *= call->scales ? call->scales[own.best[i]] : 1;
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    (void)rows;
    return (scratch_size){.private_bytes = sizeof(float) * ROUTE_ARRAYS * current->route.count};
}

static void run(const workspace *space, const op *current)
{
    route_call call = {space, &current->route,
                       weight_set_vector(&space->weights, current->route.bias),
                       weight_set_vector(&space->weights, current->route.scales)};
    rows_run(space, TASK_ROWS, route_row, &call);
}

const cpu_op cpu_route = {scratch, run};
