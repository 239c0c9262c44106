#include "backend/cost.h"

#include <math.h>

#include "backend/devices.h"
#include "compute/parts/weight_file.h"

/* At most: the CPU may round them to 16 bits. */
static double terms_bytes(const weight *matrix)
{
    double bytes = 0;
    for (uint32_t adapter = 0; adapter < weight_adapter_count(matrix); adapter++) {
        low_rank term = weight_term(matrix, TERM_OF_MATRIX, adapter);
        if (low_rank_size(&term) > 0)
            bytes += (double)(weight_file_bytes(&term.down) + weight_file_bytes(&term.up));
    }
    return bytes;
}

static void cost_add_matrices(tower_cost *cost, const op *user, weight_use use)
{
    const weight *matrix = use.items;
    double bytes = (double)backend_matrix_bytes(matrix);
    cost->weight_bytes += use.count * bytes + terms_bytes(matrix);
    cost->expert_bytes += user->kind == OP_EXPERTS ? use.count * bytes : 0;
    cost->file_bytes += use.count * (double)weight_file_bytes(matrix);
    cost->row_bytes += use.count_used * bytes;
    cost->row_products += (double)use.count_used * matrix->rows * matrix->columns;
}

void cost_add_ops(tower_cost *cost, op_list list)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        op_cost own = op_cost_of(item);
        cost->row_products += own.row_products;
        cost->position_products += own.position_products;
        double earlier_bytes = cost->expert_bytes;
        bool is_scattered = false;
        weight_use uses[OP_MAX_WEIGHTS];
        for (uint32_t i = 0, count = op_list_weights(item, uses); i < count; i++) {
            if (uses[i].role != ROLE_MATRIX)
                continue;
            cost_add_matrices(cost, item, uses[i]);
            is_scattered |= weight_is_scattered(uses[i].items);
        }
        if (is_scattered)
            cost->staging_bytes = fmax(cost->staging_bytes, cost->expert_bytes - earlier_bytes);
    }
}

static bool list_uses(op_list list, const weight *matrices)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        weight_use uses[OP_MAX_WEIGHTS];
        for (uint32_t i = 0, count = op_list_weights(item, uses); i < count; i++) {
            if (uses[i].items == matrices)
                return true;
        }
    }
    return false;
}

tower_cost cost_of_repeats(const tower *model, uint32_t first, uint32_t number)
{
    const layer *own = &model->layers[number];
    tower_cost cost = {0};
    if (!tower_repeats_within(model, first, number))
        return cost;
    for (const op *item = own->ops.ops; item < own->ops.ops + own->ops.count; item++) {
        weight_use uses[OP_MAX_WEIGHTS];
        for (uint32_t i = 0, count = op_list_weights(item, uses); i < count; i++) {
            if (uses[i].role == ROLE_MATRIX && list_uses((own - own->repeats)->ops, uses[i].items))
                cost_add_matrices(&cost, item, uses[i]);
        }
    }
    return cost;
}

static void cost_add_experts(tower_cost *cost, op_list list)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        if (item->kind == OP_EXPERTS)
            cost_add_ops(cost, (op_list){item, 1});
    }
}

tower_cost cost_of_experts(const tower *model, uint32_t number)
{
    tower_cost cost = {0};
    cost_add_experts(&cost, model->layers[number].ops);
    cost_add_experts(&cost, model->layers[number].guess_ops);
    return cost;
}

tower_cost cost_of_cpu_experts(const backend_options *options)
{
    tower_cost cost = {0};
    for (uint32_t i = options->first_layer; i < MIN(options->end_layer, options->cpu_experts_end);
         i++) {
        const layer *item = &options->tower->layers[i];
        if (tower_repeats_within(options->tower, options->first_layer, i))
            continue;
        cost_add_experts(&cost, item->ops);
        cost_add_experts(&cost, item->guess_ops);
    }
    return cost;
}

tower_cost tower_measure(const tower *model)
{
    tower_cost cost = {0};
    tower_cost head = {0};
    for (uint32_t i = 0; i < model->layer_count; i++) {
        cost_add_ops(&cost, model->layers[i].ops);
        cost_add_ops(&head, model->layers[i].guess_ops);
        tower_cost repeated = cost_of_repeats(model, 0, i);
        cost.weight_bytes -= repeated.weight_bytes;
        cost.file_bytes -= repeated.file_bytes;
        cost.expert_bytes -= repeated.expert_bytes;
    }
    cost_add_ops(&head, model->head);
    cost.weight_bytes += head.weight_bytes;
    cost.file_bytes += head.file_bytes;
    cost.expert_bytes += head.expert_bytes;
    cost.row_bytes += head.row_bytes;
    return cost;
}
