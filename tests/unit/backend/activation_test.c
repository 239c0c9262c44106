/* Each activation of each device against the reference's, which is the C library's. */
#include <math.h>

#include "base/numeric.h"
#include "support/random_tower.h"

enum {
    WIDTH = 2003 /* Not a whole number of vectors. */
};

static void activate(const char *device, activation function, const float *inputs, float *outputs)
{
    arena memory = {0};
    weight table = {.name = "x", .data = inputs, .rows = 1, .columns = WIDTH};
    op embed = {OP_EMBED, .embed = {.table = &table}};
    op combine = {OP_COMBINE, .combine = {.activation = function, .output = 1}};
    tower model = {.input = {&embed, 1},
                   .head = {&combine, 1},
                   .result = 1,
                   .value_widths = {WIDTH, WIDTH},
                   .value_count = 2,
                   .group_count = 1};
    backend_options options = {
        .tower = &model, .limits = {.rows = 1, .outputs = 1, .pages = 1}, .threads = 1};
    backend *opened = backend_open(device, &options, NULL);
    test_span span = {(baton_token[]){0}, (page_id[]){0}, .rows = 1, .outputs = 1};
    require(opened && opened->run(opened, make_step(&memory, &span, 1), NULL, outputs, NULL));
    opened->close(opened);
    arena_free(&memory);
}

static void activations_are_accurate_everywhere(void **state)
{
    (void)state;
    static const float extremes[] = {NAN, 0, 1e-30f, 87, 89, 1e4f, 1e12f, 3e30f};
    float inputs[WIDTH];
    for (size_t i = 0; i < WIDTH; i++) {
        float size = i / 2 < COUNT_OF(extremes) ? extremes[i / 2] : (float)(i - 16) / 150;
        inputs[i] = i % 2 ? -size : size;
    }
    for (activation_kind kind = ACTIVATION_SILU; kind <= ACTIVATION_RELU_SQUARED; kind++) {
        float expected[WIDTH];
        float actual[WIDTH];
        activate("reference", (activation){kind, 3}, inputs, expected);
        for (size_t index = 0; backend_device(index); index++) {
            activate(backend_device(index), (activation){kind, 3}, inputs, actual);
            assert_true(isnan(actual[0]));
            for (size_t i = 2; i < WIDTH; i++) {
                if (actual[i] != expected[i] &&
                    !(fabsf(actual[i] - expected[i]) <= 1e-6 * fmaxf(1, fabsf(expected[i]))))
                    fail_msg("%s: activation %d of %g is %.9g, not %.9g", backend_device(index),
                             kind, inputs[i], actual[i], expected[i]);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(activations_are_accurate_everywhere)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
