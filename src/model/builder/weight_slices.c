/* The builder's views of parts of fused weights. Nothing is copied. */
#include "model/builder/builder.h"

static weight *allocate_views(builder *b, const weight *wholes, uint32_t count)
{
    if (!wholes || b->files->failed)
        return NULL;
    return source_need(b->files, arena_alloc(&b->files->memory, count, sizeof *wholes));
}

const weight *builder_stack_rows(builder *b, const weight *stack, uint32_t members, uint32_t first,
                                 uint32_t count, uint32_t step)
{
    weight *parts = allocate_views(b, stack, members);
    for (uint32_t i = 0; parts && i < members; i++)
        parts[i] = weight_rows(&stack[i], first, count, step);
    return parts;
}

const weight *builder_rows(builder *b, const weight *whole, uint32_t first, uint32_t count,
                           uint32_t step)
{
    return builder_stack_rows(b, whole, 1, first, count, step);
}

const weight *builder_deal(builder *b, const weight *whole, uint32_t members)
{
    weight *parts = allocate_views(b, whole, members);
    for (uint32_t i = 0; parts && i < members; i++)
        parts[i] = weight_rows(whole, i * (whole->rows / members), whole->rows / members, 1);
    return parts;
}

const weight *builder_stack_transposes(builder *b, const weight *stack, uint32_t members)
{
    weight *turned = allocate_views(b, stack, members);
    for (uint32_t i = 0; turned && i < members; i++) {
        bool quantises = type_traits_of(stack->run_type)->block_values > 1 &&
                         stack->rows % type_traits_of(TYPE_Q8_0)->block_values == 0;
        turned[i] = (weight){.name = stack->name,
                             .type = TYPE_F32,
                             .run_type = quantises ? TYPE_Q8_0 : TYPE_F32,
                             .rows = stack->columns,
                             .columns = stack->rows,
                             .transpose = &stack[i]};
    }
    return turned;
}

const weight *builder_columns(builder *b, const weight *whole, uint32_t first, uint32_t count,
                              uint32_t step)
{
    weight *part = allocate_views(b, whole, 1);
    if (!part)
        return NULL;
    uint32_t block = type_traits_of(whole->type)->block_values;
    if (first % block || count % block || (step > 1 && (block > 1 || whole->stored))) {
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "tensor %s is %s, whose blocks cannot be cut into parts of %u values",
                    whole->name, type_name(whole->type), count);
        return NULL;
    }
    *part = weight_columns(whole, first, count, step);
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

const weight *builder_filters(builder *b, names name, uint32_t channels, uint32_t taps)
{
    const weight *stored = builder_tensor(b, name, channels, taps);
    if (stored && type_traits_of(stored->type)->block_values > 1)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED, "tensor %s is %s, and must not be quantised",
                    stored->name, type_name(stored->type));
    weight *by_tap = allocate_views(b, stored, 1);
    if (!by_tap)
        return NULL;
    *by_tap = *stored;
    by_tap->rows = taps;
    by_tap->columns = channels;
    by_tap->row_stride = type_bytes(stored->type, 1);
    by_tap->column_stride = type_bytes(stored->type, taps);
    return by_tap;
}

const weight *builder_derive(builder *b, const char *name, uint32_t rows, uint32_t columns,
                             float **values)
{
    source *files = b->files;
    *values = NULL;
    weight *made =
        files->failed ? NULL : source_need(files, arena_alloc(&files->memory, 1, sizeof *made));
    if (made)
        *values = source_need(files,
                              arena_alloc(&files->memory, (size_t)rows * columns, sizeof **values));
    if (!*values)
        return NULL;
    *made = (weight){.name = name,
                     .data = *values,
                     .type = TYPE_F32,
                     .run_type = TYPE_F32,
                     .rows = rows,
                     .columns = columns};
    return made;
}
