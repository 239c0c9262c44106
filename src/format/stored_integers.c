/* Storages whose codes are integers, with a scale and a zero for each group of a row's columns:
 * GPTQ, AWQ, compressed-tensors and MLX. */
#include "base/numeric.h"
#include "format/blocks.h"
#include "format/half.h"
#include "format/recode.h"
#include "format/storage_layouts.h"

enum {
    WORD_BITS = 32,
    RUN_CODES = 32, /* These fill as many words as each has bits. */
    LARGEST_BLOCK = 128,
    AWQ_BITS = 4,
};

static uint32_t word_at(const tensor *part, size_t index)
{
    uint32_t word;
    memcpy(&word, (const uint8_t *)part->data + index * sizeof word, sizeof word);
    return word;
}

static size_t words_for(size_t count, uint32_t bits)
{
    return divide_up(count * bits, WORD_BITS);
}

/* ---- Measuring ---- */

/* The fewest bits that fill the words, which only rows of under 32 values leave in doubt. */
static bool codes_measure(stored_matrix *matrix, baton_error *error)
{
    const tensor *codes = matrix->parts[STORED_CODES];
    integer_packing packing = matrix->storage->packing;
    size_t rows = matrix->rows;
    size_t columns = matrix->columns;
    matrix->code_bits = packing == PACKED_AWQ ? AWQ_BITS : 8;
    if (packing == PACKED_BYTES)
        return stored_part_check(matrix, STORED_CODES, rows, columns, error);
    if (packing == PACKED_AWQ)
        return stored_part_check(matrix, STORED_CODES, columns, words_for(rows, AWQ_BITS), error);
    bool is_transposed = packing_is_transposed(packing);
    for (uint32_t bits = 8; bits > 0; bits--) {
        if (words_for(columns, bits) == codes->shape[is_transposed])
            matrix->code_bits = bits;
    }
    size_t words = words_for(columns, matrix->code_bits);
    return is_transposed ? stored_part_check(matrix, STORED_CODES, words, rows, error)
                         : stored_part_check(matrix, STORED_CODES, rows, words, error);
}

static bool zeros_check(const stored_matrix *matrix, baton_error *error)
{
    const tensor *zeros = matrix->parts[STORED_ZEROS];
    const tensor *scales = matrix->parts[STORED_SCALES];
    integer_packing packing = matrix->storage->packing;
    bool is_like_scales = packing == PACKED_MLX || packing == PACKED_BYTES;
    if (!zeros)
        return packing == PACKED_BY_ROW || packing == PACKED_BYTES ||
               stored_part_missing(matrix, STORED_ZEROS, error);
    if (zeros->type != (packing == PACKED_MLX ? scales->type : matrix->storage->code_type))
        return stored_part_mistyped(matrix, STORED_ZEROS, error);
    if (is_like_scales)
        return tensor_values(zeros) == tensor_values(scales) ||
               stored_part_misfits(matrix, STORED_ZEROS, error);
    size_t words = words_for(matrix->rows, matrix->code_bits);
    return packing == PACKED_BY_ROW
               ? stored_part_check(matrix, STORED_ZEROS, words, matrix->column_tiles, error)
               : stored_part_check(matrix, STORED_ZEROS, matrix->column_tiles, words, error);
}

/* compressed-tensors fills an order that it never used with -1. */
static bool groups_measure(stored_matrix *matrix, baton_error *error)
{
    const tensor *groups = matrix->parts[STORED_GROUPS];
    if (!groups)
        return true;
    if (groups->type != TYPE_I32)
        return stored_part_mistyped(matrix, STORED_GROUPS, error);
    if (!stored_part_check(matrix, STORED_GROUPS, 1, matrix->columns, error))
        return false;
    bool is_unused = word_at(groups, 0) == UINT32_MAX;
    for (uint32_t column = 0; column < matrix->columns; column++) {
        uint32_t group = word_at(groups, column);
        if (is_unused ? group != UINT32_MAX : group >= matrix->column_tiles)
            return error_set(error, BATON_ERROR_MODEL,
                             "tensor %s puts column %u in group %d, and there are %u", groups->name,
                             column, (int32_t)group, matrix->column_tiles);
        matrix->is_scattered |= !is_unused && group != column / matrix->tile_columns;
    }
    return true;
}

/* The smallest that holds its numbers, if its groups' columns are neighbours. */
static tensor_type block_type(const stored_matrix *matrix)
{
    uint32_t sides = matrix->columns | matrix->tile_columns | LARGEST_BLOCK;
    uint32_t values = sides & -sides;
    uint32_t bits = matrix->code_bits;
    bool is_symmetric = !matrix->parts[STORED_ZEROS];
    if (values < RUN_CODES)
        return TYPE_F32;
    if (values == RUN_CODES && is_symmetric && (bits == 4 || bits == 8))
        return bits == 4 ? TYPE_Q4_0 : TYPE_Q8_0;
    if (values == RUN_CODES && matrix->storage->packing == PACKED_MLX && (bits == 4 || bits == 5))
        return bits == 4 ? TYPE_Q4_1 : TYPE_Q5_1;
    return INTEGER_TYPE_ID(bits == 1 || bits == 7 ? bits + 1 : bits, values);
}

static bool integers_measure(stored_matrix *matrix, baton_error *error)
{
    if (!type_traits_of(matrix->parts[STORED_SCALES]->type))
        return stored_part_mistyped(matrix, STORED_SCALES, error);
    if (!codes_measure(matrix, error) || !stored_tiles_measure(matrix, error))
        return false;
    integer_packing packing = matrix->storage->packing;
    bool has_whole_rows =
        packing == PACKED_BYTES || (packing == PACKED_BY_ROW && !matrix->parts[STORED_ZEROS]);
    if (!has_whole_rows && matrix->row_tiles != matrix->member_rows)
        return stored_part_misfits(matrix, STORED_SCALES, error);
    if (!zeros_check(matrix, error) || !groups_measure(matrix, error))
        return false;
    matrix->type = matrix->is_scattered ? TYPE_F32 : block_type(matrix);
    return true;
}

bool stored_matrix_sort(stored_matrix *matrix, uint32_t *order)
{
    if (block_type(matrix) == TYPE_F32)
        return false;
    /* Until a group is full, its last place counts its columns. */
    uint32_t side = matrix->tile_columns;
    memset(order, 0, matrix->columns * sizeof *order);
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t column = 0; column < matrix->columns; column++) {
            uint32_t first = word_at(matrix->parts[STORED_GROUPS], column) * side;
            uint32_t size = MIN(side, matrix->columns - first);
            uint32_t place = order[first + size - 1]++;
            if (pass == 0 && place == size)
                return false;
            if (pass == 1)
                order[first + place - size] = column;
        }
    }
    matrix->order = order;
    matrix->type = block_type(matrix);
    return true;
}

/* ---- Reading ---- */

/* Fields that lie end to end in words, from the lowest bit up. */
typedef struct {
    const tensor *part;
    size_t first_word;
    size_t word_stride;
    uint32_t bits;
    uint32_t added; /* To each word, before it is taken apart. */
} field_run;

static uint32_t field_at(field_run run, size_t index)
{
    size_t bit = index * run.bits;
    size_t word = run.first_word + bit / WORD_BITS * run.word_stride;
    uint64_t fields = (uint32_t)(word_at(run.part, word) + run.added);
    if (bit % WORD_BITS + run.bits > WORD_BITS)
        fields |= (uint64_t)word_at(run.part, word + run.word_stride) << WORD_BITS;
    return (uint32_t)(fields >> bit % WORD_BITS) & ((1U << run.bits) - 1);
}

static size_t awq_place(size_t row)
{
    return (row & ~(size_t)7) | (row & 1) << 2 | (row & 6) >> 1;
}

static field_run row_codes(const stored_matrix *matrix, size_t row)
{
    bool is_transposed = packing_is_transposed(matrix->storage->packing);
    return (field_run){matrix->parts[STORED_CODES],
                       is_transposed ? row : row * words_for(matrix->columns, matrix->code_bits),
                       is_transposed ? matrix->rows : 1, .bits = matrix->code_bits};
}

INLINE void unpack_runs(field_run run, uint32_t bits, size_t column, size_t count, uint8_t *codes)
{
    size_t word = run.first_word + column / RUN_CODES * bits * run.word_stride;
    for (size_t at = 0; at < count; at += RUN_CODES) {
        uint32_t words[8 + 1] = {0};
        for (uint32_t i = 0; i < bits; i++, word += run.word_stride)
            words[i] = word_at(run.part, word);
        for (size_t eighth = 0; eighth < RUN_CODES / 8; eighth++) {
            /* Halves, then quarters, then single codes move apart, until each has a byte. */
            uint64_t eight = 0;
            memcpy(&eight, (const uint8_t *)words + eighth * bits, bits);
            UNROLLED
            for (uint32_t together = 4; together > 0; together /= 2) {
                uint64_t starts = UINT64_MAX / (UINT64_MAX >> (64 - 16 * together));
                uint64_t mask = (((uint64_t)1 << together * bits) - 1) * starts;
                eight = (eight & mask) | (eight >> together * bits & mask) << 8 * together;
            }
            memcpy(codes + at + 8 * eighth, &eight, sizeof eight);
        }
    }
}

static void read_codes(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                       uint8_t *restrict codes)
{
    const tensor *part = matrix->parts[STORED_CODES];
    const uint8_t *bytes = part->data;
    field_run run = row_codes(matrix, row);
    if (matrix->storage->packing == PACKED_BYTES) {
        for (size_t i = 0; i < count; i++)
            codes[i] = bytes[row * matrix->columns + column + i] ^ 0x80;
    } else if (matrix->storage->packing == PACKED_AWQ) {
        size_t place = awq_place(row);
        size_t stride = part->shape[0] * sizeof(uint32_t);
        for (size_t i = 0; i < count; i++)
            codes[i] = bytes[(column + i) * stride + place / 2] >> place % 2 * AWQ_BITS & 15;
    } else if (matrix->order || (column | count) % RUN_CODES) {
        for (size_t i = 0; i < count; i++)
            codes[i] =
                (uint8_t)field_at(run, matrix->order ? matrix->order[column + i] : column + i);
    } else if (run.bits == 4) {
        unpack_runs(run, 4, column, count, codes);
    } else if (run.bits == 8) {
        unpack_runs(run, 8, column, count, codes);
    } else {
        unpack_runs(run, run.bits, column, count, codes);
    }
}

/* GPTQ's first format takes one from every field of a word at once, so a zero of 0 borrows from
 * the next. Fields that do not fill a word evenly wrap by themselves. */
static uint32_t zero_of(const stored_matrix *matrix, size_t row, size_t group)
{
    const tensor *zeros = matrix->parts[STORED_ZEROS];
    integer_packing packing = matrix->storage->packing;
    uint32_t bits = matrix->code_bits;
    uint32_t largest = (1U << bits) - 1;
    if (!zeros)
        return 1U << (bits - 1);
    if (packing == PACKED_BYTES)
        return ((const uint8_t *)zeros->data)[stored_tile_index(matrix, row, group)] ^ 0x80;
    if (packing == PACKED_BY_ROW)
        return field_at((field_run){zeros, group, matrix->column_tiles, .bits = bits}, row);
    field_run run = {zeros, group * zeros->shape[0], 1, .bits = bits};
    if (packing == PACKED_GPTQ_1 && WORD_BITS % bits)
        return (field_at(run, row) + 1) & largest;
    run.added = packing == PACKED_GPTQ_1 ? UINT32_MAX / largest : 0;
    return field_at(run, packing == PACKED_AWQ ? awq_place(row) : row);
}

/* value = scale * code - minimum */
typedef struct {
    float scale;
    float minimum;
} group_numbers;

static group_numbers numbers_of(const stored_matrix *matrix, size_t row, size_t group)
{
    size_t index = stored_tile_index(matrix, row, group);
    float scale = stored_number(matrix->parts[STORED_SCALES], index);
    if (matrix->type != TYPE_F32)
        scale = float_from_half(float_to_half(scale));
    if (matrix->storage->packing == PACKED_MLX)
        return (group_numbers){scale, -stored_number(matrix->parts[STORED_ZEROS], index)};
    return (group_numbers){scale, scale * (float)zero_of(matrix, row, group)};
}

static void assemble_floats(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                            uint8_t *bytes)
{
    uint8_t codes[LARGEST_BLOCK];
    for (size_t i = 0; i < count; i++) {
        if (i % LARGEST_BLOCK == 0)
            read_codes(matrix, row, column + i, MIN(count - i, LARGEST_BLOCK), codes);
        size_t group = matrix->is_scattered ? word_at(matrix->parts[STORED_GROUPS], column + i)
                                            : (column + i) / matrix->tile_columns;
        group_numbers numbers = numbers_of(matrix, row, group);
        float value = numbers.scale * (float)codes[i % LARGEST_BLOCK] - numbers.minimum;
        memcpy(bytes + i * sizeof value, &value, sizeof value);
    }
}

static void integers_assemble(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                              uint8_t *blocks)
{
    if (matrix->type == TYPE_F32) {
        assemble_floats(matrix, row, column, count, blocks);
        return;
    }
    const type_traits *traits = type_traits_of(matrix->type);
    for (size_t end = column + count; column < end; column += traits->block_values) {
        uint8_t codes[LARGEST_BLOCK];
        read_codes(matrix, row, column, traits->block_values, codes);
        group_numbers numbers = numbers_of(matrix, row, column / matrix->tile_columns);
        block_write(matrix->type, numbers.scale, numbers.minimum, codes, blocks);
        blocks += traits->block_bytes;
    }
}

const storage_layout integer_layout = {integers_measure, integers_assemble};
