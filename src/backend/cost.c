#include "backend/cost.h"

#include "backend/devices.h"
#include "compute/op_facts.h"

static void cost_add_matrices(tower_cost *cost, weight_use use)
{
    const weight *matrix = use.items;
    double bytes = (double)backend_matrix_bytes(matrix);
    cost->weight_bytes += use.count * bytes;
    cost->file_bytes += use.count * (double)weight_file_bytes(matrix);
    cost->row_bytes += use.count_used * bytes;
    cost->row_products += (double)use.count_used * matrix->rows * matrix->columns;
}

void cost_add_ops(tower_cost *cost, op_list list)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        op_facts facts = op_facts_of(item);
        cost->row_products += facts.row_products;
        cost->position_products += facts.position_products;
        for (uint32_t i = 0; i < facts.weight_count; i++) {
            if (facts.weights[i].items && facts.weights[i].role == WEIGHT_MATRIX)
                cost_add_matrices(cost, facts.weights[i]);
        }
    }
}

tower_cost tower_measure(const tower *model)
{
    tower_cost cost = {0};
    tower_cost head = {0};
    for (uint32_t i = 0; i < model->layer_count; i++) {
        cost_add_ops(&cost, model->layers[i].ops);
        cost_add_ops(&head, model->layers[i].guess_ops);
    }
    cost_add_ops(&head, model->head);
    cost.weight_bytes += head.weight_bytes;
    cost.file_bytes += head.file_bytes;
    cost.row_bytes += head.row_bytes;
    return cost;
}
