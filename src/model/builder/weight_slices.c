/* The builder's views of parts of fused weights. Nothing is copied. */
#include <assert.h>

#include "model/builder/builder.h"

static weight *copy_views(builder *b, const weight *wholes, uint32_t count)
{
    if (!wholes || b->files->failed)
        return NULL;
    weight *parts = source_need(b->files, arena_alloc(&b->files->memory, count, sizeof *parts));
    for (uint32_t i = 0; parts && i < count; i++) {
        parts[i] = wholes[i];
        parts[i].row_stride = (size_t)(weight_row(&wholes[i], 1) - weight_row(&wholes[i], 0));
    }
    return parts;
}

const weight *builder_stack_rows(builder *b, const weight *stack, uint32_t members, uint32_t first,
                                 uint32_t count, uint32_t step)
{
    weight *parts = copy_views(b, stack, members);
    for (uint32_t i = 0; parts && i < members; i++) {
        assert(first + (count - 1) * step < parts[i].rows);
        weight_advance(&parts[i], first * parts[i].row_stride);
        parts[i].rows = count;
        parts[i].row_stride *= step;
    }
    return parts;
}

const weight *builder_rows(builder *b, const weight *whole, uint32_t first, uint32_t count,
                           uint32_t step)
{
    return builder_stack_rows(b, whole, 1, first, count, step);
}

const weight *builder_columns(builder *b, const weight *whole, uint32_t first, uint32_t count,
                              uint32_t step)
{
    weight *part = copy_views(b, whole, 1);
    if (!part)
        return NULL;
    assert(first + (count - 1) * step < whole->columns && !whole->column_stride &&
           !whole->block_scales);
    uint32_t block = type_traits_of(whole->type)->block_values;
    if (first % block || count % block || (block > 1 && step > 1)) {
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "tensor %s is %s, whose blocks cannot be cut into parts of %u values",
                    whole->name, type_name(whole->type), count);
        return NULL;
    }
    part->data = weight_row(whole, 0) + type_bytes(whole->type, first);
    part->columns = count;
    part->column_stride = step > 1 ? type_bytes(whole->type, step) : 0;
    if (count % type_traits_of(part->run_type)->block_values)
        part->run_type = part->type;
    return part;
}

void builder_share_out(builder *b, const weight *matrix, const weight *bias, project_op *project)
{
    uint32_t first = 0;
    for (projection *part = project->parts; part < project->parts + project->part_count; part++) {
        uint32_t rows = b->model->tower.value_widths[part->output];
        part->matrix = builder_rows(b, matrix, first, rows, 1);
        part->bias = builder_columns(b, bias, first, rows, 1);
        first += rows;
    }
}
