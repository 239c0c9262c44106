#include "exec/hosts/speed_test.h"

#include <math.h>
#include <stdlib.h>

#include "backend/devices.h"
#include "base/clock.h"
#include "base/os/pages.h"
#include "base/threads/thread_pool.h"

#define MEASURE_MS 200
#define MATRIX_BYTES (128 << 20)
#define COLUMNS 4096
#define ROW_UNIT 256

struct speed_test {
    weight matrix;
    op product;
    tower shape;
    thread_pool *pool;
    backend *device;
    float *values; /* The inputs, and then the outputs. */
};

speed_test *speed_test_open(const char *device, uint32_t threads, tensor_type type,
                            baton_error *error)
{
    speed_test *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    uint32_t rows = (uint32_t)(MATRIX_BYTES / type_bytes(type, COLUMNS) / ROW_UNIT * ROW_UNIT);
    self->matrix = (weight){.name = "probe",
                            .data = pages_reserve(MATRIX_BYTES),
                            .type = type,
                            .run_type = type,
                            .rows = rows,
                            .columns = COLUMNS};
    self->product =
        (op){.kind = OP_PROJECT,
             .project = {.part_count = 1, .parts = {{.matrix = &self->matrix, .output = 1}}}};
    self->shape = (tower){.head = {&self->product, 1},
                          .result = 1,
                          .value_widths = {COLUMNS, rows},
                          .value_count = 2};
    self->values = calloc((size_t)SPEED_TEST_MOST_ROWS * (COLUMNS + rows), sizeof *self->values);
    if ((self->matrix.data && self->values) || error_no_memory(error))
        self->pool = thread_pool_share(core_plan_open(threads), error);
    backend_options options = {
        .tower = &self->shape,
        .head = HEAD_APART,
        .limits = {.rows = SPEED_TEST_MOST_ROWS, .outputs = SPEED_TEST_MOST_ROWS, .pages = 1},
        .threads = threads,
        .pool = self->pool};
    self->device = self->pool ? backend_open(device, &options, error) : NULL;
    if (self->device)
        return self;
    speed_test_close(self);
    return NULL;
}

bool speed_test_run(speed_test *self, uint32_t rows, double *best, double *mean, baton_error *error)
{
    double bytes = (double)backend_matrix_bytes(&self->matrix);
    double first_ms = clock_ms();
    double start_ms = first_ms;
    uint32_t runs = 0;
    *best = 0;
    do {
        if (!self->device->run_head(self->device, NULL, rows, self->values,
                                    self->values + (size_t)rows * COLUMNS, error))
            return false;
        double end_ms = clock_ms();
        *best = fmax(*best, bytes / (end_ms - start_ms) / 1e6);
        *mean = ++runs * bytes / (end_ms - first_ms) / 1e6;
        start_ms = end_ms;
    } while (start_ms < first_ms + MEASURE_MS);
    return true;
}

void speed_test_close(speed_test *self)
{
    if (!self)
        return;
    if (self->device)
        self->device->close(self->device);
    thread_pool_close(self->pool);
    pages_free((void *)self->matrix.data, MATRIX_BYTES);
    free(self->values);
    free(self);
}
