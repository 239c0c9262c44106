#include "compute/parts/weight.h"

#include <assert.h>
#include <math.h>

#include "base/numeric.h"
#include "base/os/file_map.h"
#include "compute/parts/hadamard.h"

static size_t row_stride_of(const weight *source)
{
    return source->row_stride ? source->row_stride : type_bytes(source->type, source->columns);
}

static const uint8_t *row_start(const weight *source, size_t row)
{
    return (const uint8_t *)source->data + row * row_stride_of(source);
}

static size_t stored_row(const weight *source, size_t row)
{
    return source->first_row + row * source->row_step;
}

static index_stride stride_within(index_stride outer, uint32_t first, uint32_t step)
{
    return (index_stride){outer.first + first * outer.step, outer.step * step};
}

weight weight_rows(const weight *whole, uint32_t first, uint32_t count, uint32_t step)
{
    assert(count == 0 || first + (count - 1) * step < whole->rows);
    weight view = *whole;
    view.rows = count;
    view.term_rows = stride_within(whole->term_rows, first, step);
    if (whole->stored) {
        view.first_row = (uint32_t)stored_row(whole, first);
        view.row_step *= step;
    } else {
        view.data = row_start(whole, first);
        view.row_stride = row_stride_of(whole) * step;
    }
    return view;
}

weight weight_columns(const weight *whole, uint32_t first, uint32_t count, uint32_t step)
{
    assert(first + (count - 1) * step < whole->columns && !whole->column_stride);
    weight view = weight_rows(whole, 0, whole->rows, 1);
    view.columns = count;
    view.term_columns = stride_within(whole->term_columns, first, step);
    if (whole->stored) {
        view.first_column += first;
    } else {
        view.data = row_start(whole, 0) + type_bytes(whole->type, first);
        view.column_stride = step > 1 ? type_bytes(whole->type, step) : 0;
    }
    if (count % type_traits_of(view.run_type)->block_values)
        view.run_type = view.type;
    return view;
}

bool weight_is_contiguous(const weight *source)
{
    return !source->stored && !source->transpose && !source->column_stride &&
           row_stride_of(source) == type_bytes(source->type, source->columns);
}

size_t weight_file_bytes(const weight *source)
{
    const stored_matrix *stored = source->stored;
    if (source->transpose)
        return weight_file_bytes(source->transpose);
    if (!stored)
        return source->rows * type_bytes(source->type, source->columns);
    double share = (double)source->rows * source->columns / stored->rows / stored->columns;
    return (size_t)round(share * (double)stored_matrix_bytes(stored));
}

static inline void gather_elements(const uint8_t *from, size_t stride, size_t count, size_t size,
                                   uint8_t *restrict to)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride, size);
}

float weight_element(const weight *source, size_t row, size_t column)
{
    size_t block = type_traits_of(source->type)->block_values;
    uint8_t spare[BLOCK_MAX_VALUES * sizeof(float)];
    float values[BLOCK_MAX_VALUES];
    type_decode(source->type, weight_read(source, row, column / block * block, block, spare),
                values, block);
    return values[column % block] * (source->scale != 0 ? source->scale : 1);
}

const uint8_t *weight_read(const weight *source, size_t row, size_t column, size_t count,
                           uint8_t *spare)
{
    const stored_matrix *stored = source->stored;
    if (stored) {
        stored->storage->layout->assemble(stored, stored_row(source, row),
                                          source->first_column + column, count, spare);
        return spare;
    }
    if (source->transpose) {
        for (size_t i = 0; i < count; i++)
            memcpy(spare + i * sizeof(float),
                   &(float){weight_element(source->transpose, column + i, row)}, sizeof(float));
        return spare;
    }
    size_t stride = source->column_stride;
    if (!stride)
        return row_start(source, row) + type_bytes(source->type, column);
    const uint8_t *start = row_start(source, row) + column * stride;
    size_t size = type_bytes(source->type, 1);
    /* A constant size makes each copy one instruction. */
    if (size == sizeof(float))
        gather_elements(start, stride, count, sizeof(float), spare);
    else if (size == sizeof(uint16_t))
        gather_elements(start, stride, count, sizeof(uint16_t), spare);
    else
        gather_elements(start, stride, count, size, spare);
    return spare;
}

void weight_decode(const weight *source, size_t row, float *values)
{
    for (size_t at = 0; at < source->columns; at += BLOCK_MAX_VALUES) {
        uint8_t spare[BLOCK_MAX_VALUES * sizeof(float)];
        size_t count = MIN(source->columns - at, BLOCK_MAX_VALUES);
        type_decode(source->type, weight_read(source, row, at, count, spare), values + at, count);
    }
    for (size_t i = 0; source->scale != 0 && i < source->columns; i++)
        values[i] *= source->scale;
    for (size_t i = 0; source->offset != 0 && i < source->columns; i++)
        values[i] += source->offset;
}

static void flip_signs(const input_basis *basis, float *restrict values, size_t width)
{
    const float *signs = basis_floats(basis->signs);
    for (size_t i = 0; signs && i < width; i++)
        values[i] *= signs[i];
}

static void rotate_blocks(const input_basis *basis, float *values, size_t width)
{
    for (size_t at = 0; basis->block > 1 && at < width; at += basis->block)
        hadamard_rotate(values + at, basis->block);
}

void basis_apply(const input_basis *basis, const float *restrict input, float *restrict output,
                 size_t width)
{
    const float *order = basis_floats(basis->order);
    for (size_t i = 0; i < width; i++)
        output[i] = input[order ? (size_t)(int32_t)order[i] : i];
    flip_signs(basis, output, width);
    rotate_blocks(basis, output, width);
}

void weight_look_up(const weight *table, size_t row, float *values)
{
    weight_decode(table, row, values);
    if (!table->basis)
        return;
    rotate_blocks(table->basis, values, table->columns);
    flip_signs(table->basis, values, table->columns);
}

void weight_forget_rows(const weight *source, uint32_t first, uint32_t end)
{
    if (!source->mapped)
        return;
    if (source->stored) {
        stored_matrix_forget(source->stored, stored_row(source, first),
                             stored_row(source, end - 1) + 1);
        return;
    }
    const uint8_t *start = row_start(source, first);
    size_t last_row_bytes = source->column_stride ? (source->columns - 1) * source->column_stride
                                                  : type_bytes(source->type, source->columns);
    file_map_forget(start, (size_t)(row_start(source, end - 1) - start) + last_row_bytes);
}
