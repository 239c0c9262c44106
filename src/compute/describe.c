/* A tower as text. It is what keeps one model from reading the KV that another has saved. */
#include "compute/op_facts.h"
#include "compute/tower.h"

static void weights_describe(weight_use use, buffer *out)
{
    const weight *first = use.items;
    if (first)
        buffer_printf(out, " (%s %u %u %u %u %a %u %u)", first->name, first->type, first->run_type,
                      first->rows, first->columns, first->offset, use.count, use.count_used);
    else
        buffer_append_string(out, " ()");
}

static void rope_describe(const rope *rotation, buffer *out)
{
    buffer_printf(out, " rope %u %a", rotation->pairing, rotation->magnitude);
    for (uint32_t pair = 0; pair < rotation->pairs; pair++)
        buffer_printf(out, " %a", rotation->frequencies[pair]);
    for (uint32_t pair = 0; rotation->axes && pair < rotation->pairs; pair++)
        buffer_printf(out, " %u", rotation->axes[pair]);
    if (rotation->when_long)
        rope_describe(rotation->when_long, out);
}

static void ops_describe(op_list list, buffer *out)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        op_facts facts = op_facts_of(item);
        buffer_printf(out, "\n%s", facts.name);
        for (uint32_t i = 0; i < facts.number_count; i++)
            buffer_printf(out, " %a", facts.numbers[i]);
        for (uint32_t i = 0; i < facts.weight_count; i++)
            weights_describe(facts.weights[i], out);
        if (facts.rope)
            rope_describe(facts.rope, out);
    }
}

void tower_describe(const tower *model, buffer *out)
{
    buffer_append_string(out, "widths");
    for (value_id value = 0; value < model->value_count; value++)
        buffer_printf(out, " %u", model->value_widths[value]);
    ops_describe(model->input, out);
    for (const layer *item = model->layers; item < model->layers + model->layer_count; item++) {
        const state_group *group = &model->groups[item->group];
        buffer_printf(out, "\nlayer %u %u %u", item->group, group->kind, group->window);
        ops_describe(item->ops, out);
    }
    buffer_printf(out, "\nhead %u", model->result);
    ops_describe(model->head, out);
}
