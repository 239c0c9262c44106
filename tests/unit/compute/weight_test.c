/* Views of a matrix that is kept in several tensors, for each storage. What its blocks mean is
 * checked against the programs that write them, in test_quantised.py. */
#include <stdlib.h>
#include <unistd.h>

#include "base/numeric.h"
#include "base/os/pages.h"
#include "exec/stage/identity.h"
#include "support/testing.h"

enum {
    ROWS = 1024,
    COLUMNS = 3 * BLOCK_MAX_VALUES
};

#define MOST_PARTS 4

typedef struct {
    const char *name;
    tensor_type type;
    uint64_t rows;
    uint64_t columns;
} part_shape;

/* One of each layout and packing, with the parts of the matrix m.weight. */
static const struct {
    const char *method;
    tensor_type type;
    part_shape parts[MOST_PARTS];
} kinds[] = {
    {NULL,
     TYPE_MXFP4,
     {{"m.weight_blocks", TYPE_U8, ROWS, COLUMNS / 2},
      {"m.weight_scales", TYPE_U8, ROWS, COLUMNS / 32}}},
    {NULL,
     TYPE_NVFP4,
     {{"m.weight", TYPE_U32, ROWS, COLUMNS / 8}, {"m.scales", TYPE_U8, ROWS, COLUMNS / 16}}},
    {NULL,
     TYPE_F32,
     {{"m.weight", TYPE_F8_E4M3, ROWS, COLUMNS},
      {"m.weight_scale_inv", TYPE_F16, ROWS / 128, COLUMNS / 128}}},
    {NULL,
     TYPE_INT3_64,
     {{"m.weight", TYPE_U32, ROWS, COLUMNS * 3 / 32},
      {"m.scales", TYPE_F16, ROWS, COLUMNS / 64},
      {"m.biases", TYPE_F16, ROWS, COLUMNS / 64}}},
    {NULL,
     TYPE_INT8_128,
     {{"m.weight", TYPE_I8, ROWS, COLUMNS}, {"m.weight_scale", TYPE_F16, ROWS, 1}}},
    {NULL,
     TYPE_INT4_32,
     {{"m.weight_packed", TYPE_I32, ROWS, COLUMNS / 8},
      {"m.weight_scale", TYPE_F16, ROWS, COLUMNS / 32},
      {"m.weight_zero_point", TYPE_I32, ROWS / 8, COLUMNS / 32}}},
    {"gptq",
     TYPE_INT2_128,
     {{"m.qweight", TYPE_I32, COLUMNS / 16, ROWS},
      {"m.scales", TYPE_F16, COLUMNS / 128, ROWS},
      {"m.qzeros", TYPE_I32, COLUMNS / 128, ROWS / 16}}},
    {"awq",
     TYPE_INT4_64,
     {{"m.qweight", TYPE_I32, COLUMNS, ROWS / 8},
      {"m.scales", TYPE_F16, COLUMNS / 64, ROWS},
      {"m.qzeros", TYPE_I32, COLUMNS / 64, ROWS / 8}}},
};

typedef struct {
    tensor_set tensors;
    tensor *parts;
    size_t sizes[MOST_PARTS];
    const char *method;
    stored_matrix stored;
    weight whole;
} sample;

static bool sample_measure(sample *self, baton_error *error)
{
    require(stored_matrix_find(&self->stored, &self->tensors, self->method, "m.weight"));
    return stored_matrix_measure(&self->stored, ROWS, COLUMNS, error);
}

/* Its bytes are never zero, and make finite floats. */
static void sample_open(sample *self, const part_shape *shapes)
{
    random_source random = {1};
    for (const part_shape *part = shapes; part < shapes + MOST_PARTS && part->name; part++) {
        tensor added = {part->name, part->type, 2, .shape = {part->columns, part->rows, 1, 1}};
        require(tensor_set_add(&self->tensors, &added, NULL));
    }
    require(tensor_set_seal(&self->tensors, NULL));
    self->parts = self->tensors.items;
    for (size_t i = 0; i < self->tensors.count; i++) {
        self->sizes[i] = type_bytes(self->parts[i].type, tensor_values(&self->parts[i]));
        uint8_t *bytes = pages_reserve(self->sizes[i]);
        require(bytes);
        for (size_t at = 0; at < self->sizes[i]; at++)
            bytes[at] = (uint8_t)(1 + random_below(&random, 100));
        self->parts[i].data = bytes;
    }
    require(sample_measure(self, NULL));
    self->whole = (weight){.name = "whole",
                           .type = self->stored.type,
                           .run_type = self->stored.type,
                           .rows = ROWS,
                           .columns = COLUMNS,
                           .stored = &self->stored,
                           .row_step = 1};
}

static void check_each_storage(void (*check)(sample *self, uint32_t part_count))
{
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        sample self = {.method = kinds[kind].method};
        sample_open(&self, kinds[kind].parts);
        assert_int_equal(self.whole.type, kinds[kind].type);
        check(&self, (uint32_t)self.tensors.count);
        for (size_t i = 0; i < self.tensors.count; i++)
            pages_free((void *)self.parts[i].data, self.sizes[i]);
        tensor_set_close(&self.tensors);
    }
}

static void check_views(sample *self, uint32_t part_count)
{
    weight odd_rows = weight_rows(&self->whole, 1, ROWS / 2, 2);
    weight late_columns = weight_columns(&odd_rows, BLOCK_MAX_VALUES, 2 * BLOCK_MAX_VALUES, 1);
    weight few_rows = weight_rows(&late_columns, 5, 4, 3);
    weight view = weight_columns(&few_rows, BLOCK_MAX_VALUES, BLOCK_MAX_VALUES, 1);
    for (size_t row = 0; row < view.rows; row++) {
        float expected[COLUMNS];
        float actual[BLOCK_MAX_VALUES];
        weight_decode(&self->whole, 1 + 2 * (5 + 3 * row), expected);
        weight_decode(&view, row, actual);
        assert_memory_equal(actual, expected + 2 * BLOCK_MAX_VALUES, sizeof actual);
    }
    size_t bytes = 0;
    for (uint32_t i = 0; i < part_count; i++)
        bytes += self->sizes[i];
    assert_int_equal(weight_file_bytes(&self->whole), bytes);
    assert_in_range(weight_file_bytes(&late_columns), bytes / 3, divide_up(bytes, 3));
    assert_false(weight_is_contiguous(&self->whole));
}

static void views_of_views_read_their_own_values(void **state)
{
    (void)state;
    check_each_storage(check_views);
}

/* Codes of another type are no storage's. */
static void check_refusals(sample *self, uint32_t part_count)
{
    baton_error error;
    for (tensor *part = self->parts; part < self->parts + part_count; part++) {
        tensor good = *part;
        part->shape[0]--;
        assert_false(sample_measure(self, &error));
        assert_contains(error.message, part->name);
        *part = good;
        part->type = TYPE_BOOL;
        if (part == self->stored.parts[STORED_CODES]) {
            assert_false(
                stored_matrix_find(&self->stored, &self->tensors, self->method, "m.weight"));
        } else {
            assert_false(sample_measure(self, &error));
            assert_contains(error.message, part->name);
        }
        *part = good;
    }
}

static void a_part_of_another_size_or_type_is_refused(void **state)
{
    (void)state;
    check_each_storage(check_refusals);
}

static digest identity_of(const weight *matrix)
{
    op product = {OP_PROJECT, .project = {.part_count = 1, .parts = {{.matrix = matrix}}}};
    weight_hashes known = {0};
    digest result = identity_of_weights(&known, &(tower){.head = {&product, 1}}, 0, 0, true);
    free(known.items);
    return result;
}

static void check_identity(sample *self, uint32_t part_count)
{
    digest before = identity_of(&self->whole);
    for (uint32_t i = 0; i < 2 * part_count; i++) {
        uint8_t *byte = (uint8_t *)self->parts[i / 2].data + (i % 2 ? self->sizes[i / 2] - 1 : 0);
        *byte ^= 1;
        digest after = identity_of(&self->whole);
        assert_memory_not_equal(&after, &before, sizeof before);
        *byte ^= 1;
    }
    digest again = identity_of(&self->whole);
    assert_memory_equal(&again, &before, sizeof before);
}

static void every_part_reaches_a_stages_identity(void **state)
{
    (void)state;
    check_each_storage(check_identity);
}

static size_t zeros_in(const sample *self, uint32_t part)
{
    size_t zeros = 0;
    for (size_t at = 0; at < self->sizes[part]; at++)
        zeros += ((const uint8_t *)self->parts[part].data)[at] == 0;
    return zeros;
}

/* These pages have no file behind them, so one that is dropped reads as zeros. */
static void check_forgetting(sample *self, uint32_t part_count)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    weight_forget_rows(&self->whole, 0, ROWS);
    for (uint32_t i = 0; i < part_count; i++)
        assert_int_equal(zeros_in(self, i), 0);
    self->whole.mapped = true;
    weight early = weight_rows(&self->whole, 0, ROWS / 2, 1);
    weight_forget_rows(&early, 0, early.rows);
    for (uint32_t i = 0; i < part_count; i++)
        assert_int_equal(zeros_in(self, i), self->sizes[i] / 2 / page * page);
    weight_forget_rows(&self->whole, 0, ROWS);
    for (uint32_t i = 0; i < part_count; i++)
        assert_int_equal(zeros_in(self, i), self->sizes[i] / page * page);
}

static void the_pages_of_every_part_are_dropped(void **state)
{
    (void)state;
    check_each_storage(check_forgetting);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_of_views_read_their_own_values),
        cmocka_unit_test(a_part_of_another_size_or_type_is_refused),
        cmocka_unit_test(every_part_reaches_a_stages_identity),
        cmocka_unit_test(the_pages_of_every_part_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
