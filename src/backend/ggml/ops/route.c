#include <math.h>

#include "backend/ggml/common/graph.h"

/* From a number for each expert of each row, to those of the chosen ones. */
static node *of_chosen(struct ggml_context *context, node *numbers, node *ids)
{
    numbers = ggml_reshape_3d(context, numbers, 1, numbers->ne[0], numbers->ne[1]);
    return ggml_reshape_2d(context, ggml_get_rows(context, numbers, ids), ids->ne[0], ids->ne[1]);
}

static node *affinities_of(struct ggml_context *context, const route_op *route, node *scores)
{
    if (route->affinity == AFFINITY_SIGMOID)
        return ggml_sigmoid(context, scores);
    if (route->affinity == AFFINITY_ROOT_SOFTPLUS)
        return ggml_sqrt(context, ggml_softplus(context, scores));
    return ggml_soft_max(context, scores);
}

static node *without_excluded_groups(struct ggml_context *context, const route_op *route,
                                     node *merits)
{
    int64_t size = route->count / route->groups;
    int64_t rows = merits->ne[1];
    node *members = ggml_reshape_2d(context, merits, size, route->groups * rows);
    node *leaders = ggml_argsort_top_k(context, members, (int)route_group_leaders(route));
    node *sums = ggml_sum_rows(context, of_chosen(context, members, leaders));
    node *best = ggml_argsort_top_k(context, ggml_reshape_2d(context, sums, route->groups, rows),
                                    (int)route->groups_chosen);
    node *groups = ggml_reshape_3d(context, merits, size, route->groups, rows);
    node *kept = ggml_set_rows(context, ggml_fill(context, groups, -INFINITY),
                               ggml_get_rows(context, groups, best), best);
    return ggml_reshape_2d(context, kept, route->count, rows);
}

static node *shares_of(translation *self, const route_op *route, node *affinities, node *ids)
{
    struct ggml_context *context = self->context;
    node *scores = self->values[route->scores];
    bool is_own_softmax = route->renormalise && route->affinity == AFFINITY_SOFTMAX;
    node *shares = of_chosen(context, is_own_softmax ? scores : affinities, ids);
    if (is_own_softmax)
        shares = ggml_soft_max(context, shares);
    else if (route->renormalise)
        shares =
            ggml_div(context, shares,
                     ggml_scale_bias(context, ggml_sum_rows(context, shares), 1, route->epsilon));
    if (route->scale != 0)
        shares = ggml_scale(context, shares, route->scale);
    if (!route->scales)
        return shares;
    node *scales = ggml_repeat(context, weights_floats(self->weights, route->scales), scores);
    return ggml_mul(context, shares, of_chosen(context, scales, ids));
}

/* Which expert wins a tie is up to the device. */
static void translate(translation *self, const op *current)
{
    const route_op *route = &current->route;
    struct ggml_context *context = self->context;
    node *scores = self->values[route->scores];
    node *affinities = affinities_of(context, route, scores);
    node *merits = route->affinity == AFFINITY_SOFTMAX ? scores : affinities;
    if (route->bias)
        merits = ggml_add(context, merits, weights_floats(self->weights, route->bias));
    if (route->groups > 1)
        merits = without_excluded_groups(context, route, merits);
    node *ids = route->ids_are_given ? ggml_cast(context, self->values[route->ids], GGML_TYPE_I32)
                                     : ggml_argsort_top_k(context, merits, (int)route->chosen);
    self->values[route->shares] = shares_of(self, route, affinities, ids);
    self->values[route->ids] = ids;
}

const op_translator route_translator = {.translate = translate};
