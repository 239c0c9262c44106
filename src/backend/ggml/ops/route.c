#include "backend/ggml/common/graph.h"

/* From a number for each expert of each row, to those of the chosen ones. */
static node *of_chosen(struct ggml_context *context, node *numbers, node *ids)
{
    numbers = ggml_reshape_3d(context, numbers, 1, numbers->ne[0], numbers->ne[1]);
    return ggml_reshape_2d(context, ggml_get_rows(context, numbers, ids), ids->ne[0], ids->ne[1]);
}

static node *shares_of(translation *self, const route_op *route, node *ids)
{
    struct ggml_context *context = self->context;
    node *scores = self->values[route->scores];
    node *shares =
        of_chosen(context, route->renormalise ? scores : ggml_soft_max(context, scores), ids);
    if (route->renormalise)
        shares = ggml_soft_max(context, shares);
    if (!route->scales)
        return shares;
    node *scales = ggml_repeat(context, weights_floats(self->weights, route->scales), scores);
    return ggml_mul(context, shares, of_chosen(context, scales, ids));
}

/* Which expert wins a tie is up to the device. */
static void translate(translation *self, const op *current)
{
    const route_op *route = &current->route;
    node *ids = ggml_argsort_top_k(self->context, self->values[route->scores], (int)route->chosen);
    self->values[route->shares] = shares_of(self, route, ids);
    self->values[route->ids] = ids;
}

const op_translator route_translator = {.translate = translate};
