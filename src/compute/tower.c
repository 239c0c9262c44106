#include "compute/tower.h"

#include <assert.h>

static void ops_describe(op_list list, buffer *out)
{
    for (uint32_t i = 0; i < list.count; i++)
        op_describe(&list.ops[i], out);
}

void tower_describe(const tower *model, buffer *out)
{
    buffer_printf(out, "feed %u %u widths", model->feed, model->short_context);
    for (value_id value = 0; value < model->value_count; value++)
        buffer_printf(out, " %u", model->value_widths[value]);
    ops_describe(model->input, out);
    for (const layer *item = model->layers; item < model->layers + model->layer_count; item++) {
        const state_group *group = &model->groups[item->group];
        buffer_printf(out, "\nlayer %u %u %u", item->group, group->kind, group->window);
        ops_describe(item->ops, out);
        buffer_append_string(out, "\nguess");
        ops_describe(item->guess_ops, out);
    }
    buffer_printf(out, "\nhead %u", model->result);
    ops_describe(model->head, out);
}

size_t tower_cut_width(const tower *model, uint32_t next_layer)
{
    size_t width = 0;
    for (value_id value = 0; value < tower_cut_values(model, next_layer); value++)
        width += model->value_widths[value];
    return width;
}

static uint32_t group_of_kind(const tower *model, state_kind kind)
{
    uint32_t group = 0;
    while (group < model->group_count && model->groups[group].kind != kind)
        group++;
    return group;
}

uint32_t tower_recurrent_group(const tower *model)
{
    return group_of_kind(model, STATE_RECURRENT);
}

uint32_t tower_paged_group(const tower *model)
{
    return group_of_kind(model, STATE_PAGED);
}

static bool states_agree(op_state a, op_state b)
{
    return a.kv.heads == b.kv.heads && a.kv.key_size == b.kv.key_size &&
           a.kv.value_size == b.kv.value_size && a.entries.ratio == b.entries.ratio &&
           a.entries.size == b.entries.size && a.floats == b.floats &&
           a.journal_floats == b.journal_floats;
}

op_state layer_state(const tower *model, const layer *source, uint32_t index)
{
    const op_list lists[] = {source->ops, source->guess_ops};
    op_state found = {0};
    for (const op_list *list = lists; list < lists + COUNT_OF(lists); list++) {
        for (uint32_t i = 0; i < list->count; i++) {
            op_state state = op_state_of(&list->ops[i], model->value_widths);
            assert(list->ops[i].state < LAYER_MAX_STATES);
            if (list->ops[i].state != index || !state_exists(state) || state.is_shared)
                continue;
            assert(!state_exists(found) || states_agree(state, found));
            found = state;
        }
    }
    return found;
}

size_t tower_state_number(const tower *model, uint32_t layer_number, const op *item)
{
    op_state state = op_state_of(item, model->value_widths);
    return state_number(state.is_shared ? state.owner : layer_number, item->state);
}

bool tower_joins_given_rows(const tower *model)
{
    for (uint32_t i = 0; i < model->layer_count; i++) {
        op_list list = model->layers[i].ops;
        for (const op *item = list.ops; item < list.ops + list.count; item++) {
            if (item->kind == OP_ATTEND && item->attend.mode == ATTEND_GIVEN_TOGETHER)
                return true;
        }
    }
    return false;
}
