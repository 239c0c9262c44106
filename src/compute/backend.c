#include "compute/backend.h"

bool backend_has_cpu_experts(const backend_options *options, uint32_t layer_number)
{
    while (tower_repeats_within(options->tower, options->first_layer, layer_number))
        layer_number -= options->tower->layers[layer_number].repeats;
    return layer_number < options->cpu_experts_end;
}

static bool experts_visit(op_list list, op_visitor *visit, void *context)
{
    bool ok = true;
    for (uint32_t i = 0; ok && i < list.count; i++)
        ok = list.ops[i].kind != OP_EXPERTS || visit(context, &list.ops[i]);
    return ok;
}

bool backend_visit_cpu_experts(const backend_options *options, op_visitor *visit, void *context)
{
    bool ok = true;
    for (uint32_t number = options->first_layer; ok && number < options->end_layer; number++) {
        const layer *item = &options->tower->layers[number];
        ok = !backend_has_cpu_experts(options, number) ||
             (experts_visit(item->ops, visit, context) &&
              experts_visit(item->guess_ops, visit, context));
    }
    return ok;
}

bool backend_visit_ops(const backend_options *options, op_visitor *visit, void *context)
{
    if (options->experts_only)
        return backend_visit_cpu_experts(options, visit, context);
    const tower *model = options->tower;
    bool ok = true;
    for (uint32_t i = 0; options->first_layer == 0 && i < model->input.count; i++)
        ok = ok && visit(context, &model->input.ops[i]);
    for (uint32_t number = options->first_layer; number < options->end_layer; number++) {
        for (uint32_t i = 0; i < model->layers[number].ops.count; i++)
            ok = ok && visit(context, &model->layers[number].ops.ops[i]);
        for (uint32_t i = 0; i < model->layers[number].guess_ops.count; i++)
            ok = ok && visit(context, &model->layers[number].guess_ops.ops[i]);
    }
    for (uint32_t i = 0; backend_holds_head(options) && i < model->head.count; i++)
        ok = ok && visit(context, &model->head.ops[i]);
    return ok;
}
