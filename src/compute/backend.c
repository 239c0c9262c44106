#include "compute/backend.h"

static size_t head_bytes(kv_type type, size_t size)
{
    return kv_element_bytes(type, size) + kv_scale_bytes(type, size);
}

size_t tower_page_bytes(const tower *model, uint32_t first_layer, uint32_t end_layer,
                        pool_kind pool, kv_type key_type, kv_type value_type)
{
    size_t bytes = 0;
    for (const layer *item = model->layers + first_layer; item < model->layers + end_layer;
         item++) {
        for (uint32_t index = 0; index < LAYER_MAX_STATES; index++) {
            op_state state = layer_state(model, item, index);
            if (pool == POOL_PAGED)
                bytes += entries_page_bytes(state.entries);
            if (pool == POOL_RECURRENT)
                bytes += recurrent_bytes(state.floats);
            else if (group_pool(&model->groups[item->group]) == pool)
                bytes += (size_t)PAGE_TOKENS * state.kv.heads *
                         (head_bytes(key_type, state.kv.key_size) +
                          head_bytes(value_type, state.kv.value_size));
        }
    }
    return bytes;
}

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
