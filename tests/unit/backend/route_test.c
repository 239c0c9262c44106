/* Routes of every kind, on the CPU against the reference. */
#include <math.h>

#include "support/mixture_tower.h"

enum {
    ROWS = 24,
    TRIALS = 150,
};

/* Each row's ids or shares. A token's scores are its row of `table`. */
static float *route_run(arena *memory, const char *device, const weight *table, route_op route,
                        value_id shown)
{
    tower shape = {.value_widths = {route.count, route.chosen, route.chosen, route.chosen},
                   .value_count = 4,
                   .result = 3,
                   .input = {&(op){OP_EMBED, .embed = {.table = table}}, 1},
                   .layers = &(layer){.ops = {&(op){OP_ROUTE, .route = route}, 1}},
                   .layer_count = 1,
                   .head = {&(op){OP_COMBINE, .combine = {.input = shown, .output = 3}}, 1},
                   .group_count = 1};
    baton_token tokens[ROWS];
    for (baton_token i = 0; i < ROWS; i++)
        tokens[i] = i;
    backend_options options = {
        .tower = &shape, .end_layer = 1, .limits = {ROWS, ROWS, .pages = 1}, .threads = 1};
    backend *opened = backend_open(device, &options, NULL);
    float *results = arena_alloc(memory, (size_t)ROWS * route.chosen, sizeof *results);
    step *work = make_step(memory, &(test_span){tokens, &(page_id){0}, 0, ROWS, ROWS}, 1);
    require(results && opened && opened->run(opened, work, NULL, results, NULL));
    opened->close(opened);
    return results;
}

static void devices_agree_with_the_reference(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        arena memory = {0};
        random_source random = {seed};
        route_op route = random_route(&memory, &random);
        const weight *table = random_weight(&memory, &random, TYPE_F32, ROWS, route.count, 3);
        const float *ids = route_run(&memory, "reference", table, route, route.ids);
        const float *shares = route_run(&memory, "reference", table, route, route.shares);
        size_t count = (size_t)ROWS * route.chosen;
        assert_memory_equal(route_run(&memory, "cpu", table, route, route.ids), ids,
                            count * sizeof *ids);
        const float *actual = route_run(&memory, "cpu", table, route, route.shares);
        for (size_t i = 0; i < count; i++)
            assert_true(fabsf(actual[i] - shares[i]) <= 1e-5f * shares[i]);
        arena_free(&memory);
    }
}

static void scores_that_are_not_numbers_still_give_different_experts(void **state)
{
    (void)state;
    static const float odd[] = {NAN, INFINITY, -INFINITY, 1};
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        arena memory = {0};
        random_source random = {seed};
        route_op route = random_route(&memory, &random);
        weight *table = random_weight(&memory, &random, TYPE_F32, ROWS, route.count, 3);
        for (size_t i = 0; i < (size_t)ROWS * route.count; i++)
            memcpy((uint8_t *)table->data + i * sizeof *odd, &odd[random_below(&random, 4)],
                   sizeof *odd);
        const float *ids =
            route_run(&memory, seed % 2 ? "cpu" : "reference", table, route, route.ids);
        for (size_t i = 0; i < (size_t)ROWS * route.chosen; i++) {
            assert_true(ids[i] >= 0 && ids[i] < (float)route.count);
            for (size_t other = i - i % route.chosen; other < i; other++)
                assert_true(ids[other] != ids[i]);
        }
        arena_free(&memory);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_agree_with_the_reference),
        cmocka_unit_test(scores_that_are_not_numbers_still_give_different_experts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
