/* Every product kernel against the reference, on towers that are one matrix. The activations are
 * whole numbers that survive quantising, so only float rounding may differ. */
#include <math.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "support/random_tower.h"
#include "support/recording.h"

#define TYPE_ITEM(name, ...) TYPE_##name,
static const tensor_type all_types[] = {
    TENSOR_TYPES(TYPE_ITEM, TYPE_ITEM, TYPE_ITEM, NO_ROW, NO_ROW)};
static const tensor_type float_types[] = {TENSOR_TYPES(TYPE_ITEM, NO_ROW, NO_ROW, NO_ROW, NO_ROW)};

enum {
    MOST_TOKENS = 211
};

typedef struct {
    arena memory;
    const weight *matrix;
    float *inputs;   /* [MOST_TOKENS][columns] */
    uint32_t period; /* After so many tokens, they repeat. */
    weight table;
    op ops[2];
    tower model;
} product_case;

static void open_case(product_case *self, const weight *matrix)
{
    self->matrix = matrix;
    self->period = MOST_TOKENS;
    self->inputs = arena_alloc(&self->memory, (size_t)MOST_TOKENS * matrix->columns, sizeof(float));
    require(self->inputs);
    self->table = (weight){
        "x", self->inputs, false, TYPE_F32, TYPE_F32, MOST_TOKENS, .columns = matrix->columns};
    self->ops[0] = (op){OP_EMBED, .embed = {&self->table, .output = VALUE_STREAM}};
    self->ops[1] = (op){OP_PROJECT, .project = {.part_count = 1, .parts = {{matrix, .output = 1}}}};
    self->model = (tower){.input = {&self->ops[0], 1},
                          .head = {&self->ops[1], 1},
                          .result = 1,
                          .value_widths = {matrix->columns, matrix->rows},
                          .value_count = 2,
                          .group_count = 1};
}

static void fill_inputs(product_case *self, random_source *random)
{
    for (size_t token = 0; token < MOST_TOKENS; token++) {
        float *row = self->inputs + token * self->matrix->columns;
        for (size_t i = 0; i < self->matrix->columns; i++) {
            /* Neighbouring blocks get different scales. */
            float level = i % 32 == token % 32 ? -127 : roundf(random_float(random) * 127);
            row[i] = ldexpf(level, (int)((token + i / 256) % 3));
        }
    }
}

static backend *open_device(const product_case *self, const char *device, bool in_place)
{
    backend_options options = {&self->model, .limits = {MOST_TOKENS, MOST_TOKENS, .pages = 1},
                               .threads = 2, .weights_in_place = in_place};
    backend *opened = backend_open(device, &options, NULL);
    require(opened);
    return opened;
}

static float *multiply(product_case *self, backend *device, uint32_t tokens)
{
    static const page_id pages[MOST_TOKENS] = {0};
    baton_token ids[MOST_TOKENS];
    for (int i = 0; i < MOST_TOKENS; i++)
        ids[i] = i;
    float *output = arena_alloc(&self->memory, (size_t)tokens * self->matrix->rows, sizeof(float));
    step *work = make_step(&self->memory, &(test_span){ids, pages, 0, tokens, tokens}, 1);
    require(output && device->run(device, work, NULL, output, NULL));
    return output;
}

static const float *multiply_exactly(product_case *self)
{
    static size_t cases;
    size_t count = (size_t)self->period * self->matrix->rows;
    float *output = arena_alloc(&self->memory, count, sizeof(float));
    require(output);
    if (!recording_read("products", ++cases, output, count)) {
        backend *reference = open_device(self, "reference", false);
        output = multiply(self, reference, self->period);
        reference->close(reference);
        recording_write("products", cases, output, count);
    }
    return output;
}

/* Each device and tile size, and weights left in place, must give the same bits: near the
 * reference's. */
static void check_devices(product_case *self)
{
    static const uint32_t token_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 16, 19, 97};
    const float *expected = multiply_exactly(self);
    size_t rows = self->matrix->rows;
    size_t count = self->period * rows;
    require(count > 0);
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(expected[i]));

    const float *first = NULL;
    for (size_t index = 0; strcmp(backend_device(index), "reference") != 0; index++) {
        backend *device = open_device(self, backend_device(index), false);
        const float *actual = multiply(self, device, MOST_TOKENS);
        for (size_t i = 0, at = 0; i < MOST_TOKENS * rows; i++, at = at + 1 < count ? at + 1 : 0) {
            if (!(fabsf(actual[i] - expected[at]) <= 3e-6 * largest))
                fail_msg("%s, %s, %zu x %u: output %zu is %g, not %g", backend_device(index),
                         type_name(self->matrix->run_type), rows, self->matrix->columns, i,
                         actual[i], expected[at]);
        }
        first = first ? first : actual;
        assert_memory_equal(actual, first, MOST_TOKENS * rows * sizeof(float));
        for (size_t i = 0; i < COUNT_OF(token_counts); i++)
            assert_memory_equal(multiply(self, device, token_counts[i]), actual,
                                token_counts[i] * rows * sizeof(float));
        device->close(device);
        device = open_device(self, backend_device(index), true);
        assert_int_equal(device->weight_bytes, 0);
        assert_memory_equal(multiply(self, device, 9), actual, 9 * rows * sizeof(float));
        device->close(device);
    }
}

static void awkward_shapes_match_the_reference(void **state)
{
    (void)state;
    static const uint32_t shapes[][2] = {{1, 1}, {17, 250}, {67, 288}, {33, 737}};
    random_source random = {1};
    for (size_t i = 0; i < COUNT_OF(all_types) * COUNT_OF(shapes); i++) {
        tensor_type type = all_types[i / COUNT_OF(shapes)];
        const uint32_t *shape = shapes[i % COUNT_OF(shapes)];
        uint32_t columns = (uint32_t)round_up(shape[1], type_traits_of(type)->block_values);
        product_case self = {0};
        open_case(&self, random_weight(&self.memory, &random, type, shape[0], columns, 1));
        fill_inputs(&self, &random);
        check_devices(&self);
        arena_free(&self.memory);
    }
}

/* Blocks of one repeated byte give every extreme of code and group scale, and activations of all
 * +127 or -127 then give the largest sums that the integers must hold. */
static void extreme_values_do_not_overflow(void **state)
{
    (void)state;
    random_source random = {2};
    for (size_t i = 0; i < COUNT_OF(all_types); i++) {
        const type_traits *traits = type_traits_of(all_types[i]);
        if (!traits->split)
            continue;
        product_case self = {0};
        weight *matrix = random_weight(&self.memory, &random, all_types[i], 256, 256, 1);
        flatten_rows(matrix);
        open_case(&self, matrix);
        for (size_t at = 0; at < (size_t)MOST_TOKENS * 256; at++)
            self.inputs[at] = (at / 256 >> at % 4) & 1 ? 127 : -127;
        self.period = 16;
        check_devices(&self);
        arena_free(&self.memory);
    }
}

static void weights_are_quantised_as_they_load(void **state)
{
    (void)state;
    random_source random = {3};
    for (size_t i = 0; i < 2 * COUNT_OF(float_types); i++) {
        product_case self = {0};
        weight *matrix = random_weight(&self.memory, &random, float_types[i / 2], 35, 352, 1);
        matrix->run_type = i % 2 ? TYPE_Q4_0 : TYPE_Q8_0;
        open_case(&self, matrix);
        fill_inputs(&self, &random);
        check_devices(&self);
        arena_free(&self.memory);
    }
}

static void a_nan_reaches_its_own_row_and_no_other(void **state)
{
    (void)state;
    random_source random = {4};
    for (size_t i = 0; i < COUNT_OF(all_types); i++) {
        product_case self = {0};
        open_case(&self, random_weight(&self.memory, &random, all_types[i], 8, 256, 1));
        fill_inputs(&self, &random);
        self.inputs[256 + 77] = NAN;
        memset(self.inputs + 512, 0, 256 * sizeof(float));
        for (size_t index = 0; backend_device(index); index++) {
            backend *device = open_device(&self, backend_device(index), false);
            const float *output = multiply(&self, device, 3);
            for (size_t row = 0; row < 8; row++)
                assert_true(isfinite(output[row]) && isnan(output[8 + row]) &&
                            output[16 + row] == 0);
            device->close(device);
        }
        arena_free(&self.memory);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(awkward_shapes_match_the_reference),
        cmocka_unit_test(extreme_values_do_not_overflow),
        cmocka_unit_test(weights_are_quantised_as_they_load),
        cmocka_unit_test(a_nan_reaches_its_own_row_and_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
