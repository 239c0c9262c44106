/* GPUs choose and weigh in one kernel, but only if they find these very nodes, in this order and
 * with these reshapings between them. */
#include <math.h>

#include "backend/ggml/common/graph.h"

/* Adding this much changes no sum of affinities above 1e-12, so it serves as well as a floor. */
#define FLOOR_EPSILON 1e-20f

/* From a number for each expert of each row, to [1, chosen, rows]. */
static node *of_chosen(struct ggml_context *context, node *numbers, node *ids)
{
    return ggml_get_rows(
        context,
        ggml_reshape_4d(context, numbers, 1, numbers->ne[0], numbers->ne[1], numbers->ne[2]), ids);
}

/* Without the first dimension, of 1. */
static node *flattened(struct ggml_context *context, node *numbers)
{
    return ggml_reshape_3d(context, numbers, numbers->ne[1], numbers->ne[2], numbers->ne[3]);
}

/* The softmax is then taken later, of the chosen scores alone. */
static bool weighs_late(const route_op *route)
{
    return route->renormalise && route->affinity == AFFINITY_SOFTMAX;
}

static node *affinities_of(struct ggml_context *context, const route_op *route, node *scores)
{
    if (route->affinity == AFFINITY_SIGMOID)
        return ggml_sigmoid(context, scores);
    if (route->affinity == AFFINITY_ROOT_SOFTPLUS)
        return ggml_sqrt(context, ggml_softplus(context, scores));
    return weighs_late(route) ? scores : ggml_soft_max(context, scores);
}

static node *without_excluded_groups(struct ggml_context *context, const route_op *route,
                                     node *merits)
{
    int64_t rows = merits->ne[1];
    node *groups =
        ggml_reshape_3d(context, merits, route->count / route->groups, route->groups, rows);
    node *leaders = ggml_argsort_top_k(context, groups, (int)route_group_leaders(route));
    node *sums = ggml_sum_rows(context, flattened(context, of_chosen(context, groups, leaders)));
    node *best = ggml_argsort_top_k(context, flattened(context, sums), (int)route->groups_chosen);
    node *kept = ggml_set_rows(context, ggml_fill(context, groups, -INFINITY),
                               ggml_get_rows(context, groups, best), best);
    return ggml_reshape_2d(context, kept, route->count, rows);
}

static node *renormalised(struct ggml_context *context, const route_op *route, node *shares)
{
    node *rows = flattened(context, shares);
    if (weighs_late(route))
        return ggml_reshape(context, ggml_soft_max(context, rows), shares);
    node *sums = ggml_sum_rows(context, rows);
    sums = route->epsilon <= FLOOR_EPSILON ? ggml_clamp(context, sums, route->epsilon, INFINITY)
                                           : ggml_scale_bias(context, sums, 1, route->epsilon);
    return ggml_reshape(context, ggml_div(context, rows, sums), shares);
}

static node *shares_of(translation *self, const route_op *route, node *affinities, node *ids)
{
    struct ggml_context *context = self->context;
    node *shares = of_chosen(context, affinities, ids);
    if (route->renormalise)
        shares = renormalised(context, route, shares);
    if (route->scale != 0 && route->scale != 1)
        shares = ggml_scale(context, shares, route->scale);
    if (route->scales) {
        node *scales =
            ggml_repeat(context, weights_floats(self->weights, route->scales), affinities);
        shares = ggml_mul(context, shares, of_chosen(context, scales, ids));
    }
    return flattened(context, shares);
}

/* Which expert wins a tie is up to the device. */
static void translate(translation *self, const op *current)
{
    const route_op *route = &current->route;
    struct ggml_context *context = self->context;
    node *affinities = affinities_of(context, route, self->values[route->scores]);
    node *merits = affinities;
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
