#include "exec/stage/head_share.h"

#include <string.h>

bool head_can_be_shared(const tower *shape)
{
    if (shape->head.count < 1 || shape->head.count > HEAD_MAX_OPS)
        return false;
    /* The last stage runs its part without the step, which says who has which adapter. */
    for (const op *item = shape->head.ops; item < shape->head.ops + shape->head.count; item++) {
        weight_use uses[OP_MAX_WEIGHTS];
        for (uint32_t i = 0, count = op_list_weights(item, uses); i < count; i++) {
            if (weight_is_adapted(uses[i].items, TERM_OF_MATRIX))
                return false;
        }
    }
    const op *last = &shape->head.ops[shape->head.count - 1];
    if (last->kind != OP_PROJECT || last->project.part_count != 1)
        return false;
    const projection *part = &last->project.parts[0];
    return part->output == shape->result && !part->bias && !part->accumulate &&
           part->matrix->rows == tower_result_width(shape);
}

void head_share_init(head_share *part, const tower *whole, uint32_t first, uint32_t count)
{
    part->shape = *whole;
    part->shape.head.ops = memcpy(part->ops, whole->head.ops, whole->head.count * sizeof(op));
    part->shape.value_widths[whole->result] = count;
    projection *product = &part->ops[whole->head.count - 1].project.parts[0];
    part->matrix = weight_rows(product->matrix, first, count, 1);
    product->matrix = &part->matrix;
}
