/* Views of a matrix that is kept in several tensors, for each storage. What its blocks mean is
 * checked against transformers, in test_families.py. */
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

typedef struct {
    tensor parts[STORAGE_MAX_PARTS];
    size_t sizes[STORAGE_MAX_PARTS];
    stored_matrix stored;
    weight whole;
} sample;

static void sample_open(sample *self, const weight_storage *storage)
{
    random_source random = {1};
    self->stored = (stored_matrix){.storage = storage, .rows = ROWS, .columns = COLUMNS};
    for (uint32_t i = 0; i < storage->part_count; i++) {
        const storage_part *part = &storage->parts[i];
        size_t rows = divide_up(ROWS, part->tile_rows);
        size_t columns = divide_up(COLUMNS, part->tile_columns);
        self->sizes[i] = type_bytes(part->type, rows * columns);
        uint8_t *bytes = pages_reserve(self->sizes[i]);
        require(bytes);
        for (size_t at = 0; at < self->sizes[i]; at++)
            bytes[at] = (uint8_t)(1 + random_below(&random, 255));
        self->parts[i] = (tensor){part->suffix, part->type, 2, {columns, rows, 1, 1}, bytes};
        self->stored.parts[i] = &self->parts[i];
    }
    self->whole = (weight){.name = "whole",
                           .type = storage->type,
                           .run_type = storage->type,
                           .rows = ROWS,
                           .columns = COLUMNS,
                           .stored = &self->stored,
                           .row_step = 1};
}

static void check_each_storage(void (*check)(sample *self, uint32_t part_count))
{
    assert_non_null(storage_next(NULL, NULL));
    for (const weight_storage *storage = NULL; (storage = storage_next(NULL, storage));) {
        sample self = {0};
        sample_open(&self, storage);
        check(&self, storage->part_count);
        for (uint32_t i = 0; i < storage->part_count; i++)
            pages_free((void *)self.parts[i].data, self.sizes[i]);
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

static void check_refusals(sample *self, uint32_t part_count)
{
    baton_error error;
    assert_true(stored_matrix_check(&self->stored, &error));
    for (tensor *part = self->parts; part < self->parts + part_count; part++) {
        tensor good = *part;
        part->shape[0]--;
        assert_false(stored_matrix_check(&self->stored, &error));
        assert_contains(error.message, part->name);
        *part = good;
        part->type = TYPE_BOOL;
        assert_false(stored_matrix_check(&self->stored, &error));
        assert_contains(error.message, part->name);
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
