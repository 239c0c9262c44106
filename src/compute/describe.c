/* A tower as text. Every field of every op belongs here: it is what keeps one model from reading
 * the KV that another has saved. */
#include "compute/tower.h"

static void weight_describe(const weight *source, buffer *out)
{
    if (source)
        buffer_printf(out, " (%s %u %u %u %u)", source->name, source->type, source->run_type,
                      source->rows, source->columns);
    else
        buffer_append_string(out, " ()");
}

static void norm_describe(rms_norm norm, buffer *out)
{
    weight_describe(norm.gain, out);
    buffer_printf(out, " %a", norm.epsilon);
}

static void project_describe(const project_op *project, buffer *out)
{
    buffer_printf(out, "\nproject %u", project->input);
    norm_describe(project->norm, out);
    for (const projection *part = project->parts; part < project->parts + project->part_count;
         part++) {
        weight_describe(part->matrix, out);
        weight_describe(part->bias, out);
        buffer_printf(out, " %u %d", part->output, part->accumulate);
    }
}

static void gated_describe(const gated_op *gated, buffer *out)
{
    buffer_printf(out, "\ngated %u %u", gated->input, gated->output);
    norm_describe(gated->norm, out);
    weight_describe(gated->gate, out);
    weight_describe(gated->up, out);
    weight_describe(gated->gate_bias, out);
    weight_describe(gated->up_bias, out);
}

static void attend_describe(const attend_op *attend, buffer *out)
{
    buffer_printf(out, "\nattend %u %u %u %u %u %u %u %a", attend->query, attend->key,
                  attend->value, attend->output, attend->heads, attend->kv_heads, attend->head_size,
                  attend->scale);
    norm_describe(attend->query_norm, out);
    norm_describe(attend->key_norm, out);
    if (!attend->rope)
        return;
    buffer_printf(out, " rope %u %a", attend->rope->pairing, attend->rope->magnitude);
    for (uint32_t pair = 0; pair < attend->rope->pairs; pair++)
        buffer_printf(out, " %a", attend->rope->frequencies[pair]);
}

static void ops_describe(op_list list, buffer *out)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        switch (item->kind) {
        case OP_EMBED:
            buffer_printf(out, "\nembed %u", item->embed.output);
            weight_describe(item->embed.table, out);
            break;
        case OP_PROJECT:
            project_describe(&item->project, out);
            break;
        case OP_GATED:
            gated_describe(&item->gated, out);
            break;
        case OP_ATTEND:
            attend_describe(&item->attend, out);
            break;
        }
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
