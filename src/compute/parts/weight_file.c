#include "compute/parts/weight_file.h"

weight_extent weight_locate(const weight *source)
{
    if (source->transpose)
        return weight_locate(source->transpose);
    weight_extent extent = {0};
    if (source->rows == 0)
        return extent;
    size_t last_row = source->rows - 1;
    if (source->stored) {
        for (stored_part part = 0; part < STORED_PARTS; part++)
            extent.ranges[part] =
                stored_matrix_locate(source->stored, part, source->first_row,
                                     source->first_row + last_row * source->row_step + 1);
        return extent;
    }
    size_t row_bytes = source->column_stride ? (source->columns - 1) * source->column_stride +
                                                   type_bytes(source->type, 1)
                                             : type_bytes(source->type, source->columns);
    size_t stride =
        source->row_stride ? source->row_stride : type_bytes(source->type, source->columns);
    extent.ranges[0] = (file_range){source->data, last_row * stride + row_bytes};
    return extent;
}

bool weight_is_scattered(const weight *source)
{
    return source->transpose || source->column_stride ||
           (source->stored && stored_matrix_is_transposed(source->stored));
}

bool weight_request(const weight *source)
{
    weight_extent extent = weight_locate(source);
    bool requested = false;
    for (stored_part part = 0; part < STORED_PARTS; part++)
        requested |= extent.ranges[part].size > 0 && file_range_request(extent.ranges[part]);
    return requested;
}

void weight_await(const weight *source)
{
    weight_extent extent = weight_locate(source);
    for (stored_part part = 0; part < STORED_PARTS; part++)
        file_range_await(extent.ranges[part]);
}

void weight_evict(const weight *source)
{
    weight_extent extent = weight_locate(source);
    for (stored_part part = 0; part < STORED_PARTS; part++)
        file_range_evict(extent.ranges[part]);
}

size_t weight_copy_bytes(const weight *source)
{
    weight_extent extent = weight_locate(source);
    size_t bytes = 0;
    for (stored_part part = 0; part < STORED_PARTS; part++)
        bytes += extent.ranges[part].size;
    return bytes;
}

/* A part keeps its numbering, so it seems to start as far before the buffer as the range starts
 * after it. Only the range is ever read. */
static void part_move(weight_copy *copy, stored_part part, file_range range, const uint8_t *buffer)
{
    tensor *moved = &copy->parts[part];
    *moved = *copy->stored.parts[part];
    moved->data = buffer - (range.bytes - (const uint8_t *)moved->data);
    copy->stored.parts[part] = moved;
}

bool weight_copy_read(weight_copy *copy, const weight *source, uint8_t *buffer)
{
    copy->view = *source;
    weight *holder = &copy->view;
    if (source->transpose) {
        copy->transposed = *source->transpose;
        copy->view.transpose = holder = &copy->transposed;
    }
    weight_extent extent = weight_locate(holder);
    holder->mapped = false;
    if (holder->stored) {
        copy->stored = *holder->stored;
        holder->stored = &copy->stored;
    } else {
        holder->data = buffer;
    }
    for (stored_part part = 0; part < STORED_PARTS; buffer += extent.ranges[part++].size) {
        if (extent.ranges[part].size == 0)
            continue;
        if (!file_range_read(extent.ranges[part], buffer))
            return false;
        if (holder->stored)
            part_move(copy, part, extent.ranges[part], buffer);
    }
    return true;
}
