/* Forecasts from times that are given, against sums by hand. */
#include "exec/placement/forecast.h"

#include <math.h>

#include "backend/cost.h"
#include "support/random_tower.h"

#define GB_MS 1e5 /* Slow enough for a small tower's products to outweigh a step's fixed cost. */
#define LAYERS 3

static arena memory;
static const tower *shape;
static placement hosts;
static baton_topology found;

static int tower_setup(void **state)
{
    (void)state;
    shape = random_tower(
        &memory, 1,
        (tower_shape){512, 1024, 4, 4, 32, 512, 0, false, {TYPE_Q8_0, TYPE_Q8_0, TYPE_Q8_0}});
    return 0;
}

static int tower_teardown(void **state)
{
    (void)state;
    arena_free(&memory);
    return 0;
}

static void forecast(uint32_t count, double latency_ms, double gbit, uint64_t memory_bytes)
{
    rehearsal times = {.count = count};
    hosts = (placement){.count = count, .pools = {.pages = 1}};
    for (uint32_t i = 0; i < count; i++) {
        hosts.stages[i].memory_bytes = STAGE_WORKING_BYTES + memory_bytes;
        times.hosts[i] = (host_times){GB_MS, {GB_MS, 2 * GB_MS, 12 * GB_MS}};
    }
    for (uint32_t i = 0; i < REHEARSED_GATHERS; i++)
        times.gather_ms[i] = latency_ms + 8e-6 * (double)rehearsed_bytes(i) * (count - 1) / gbit;
    found = (baton_topology){0};
    require(forecast_make(&hosts, &(backend_options){.tower = shape, .end_layer = LAYERS}, &times,
                          &found, NULL));
}

static void expect_near(double value, double wanted)
{
    if (fabs(value / wanted - 1) > 0.05)
        fail_msg("%g is not near %g", value, wanted);
}

static void test_a_stream_pays_for_each_gather_and_each_hop(void **state)
{
    (void)state;
    double token_ms = tower_measure(shape).row_bytes / 1e9 * GB_MS;
    for (int power = 0; power < 4; power++) {
        double latency_ms = 0.1 * (1 << 3 * power);
        forecast(2, latency_ms, 10, 1 << 30);
        assert_int_equal(found.layout_count, 3);
        const baton_layout *replicas = &found.layouts[0];
        const baton_layout *stages = &found.layouts[1];
        const baton_layout *ranks = &found.layouts[2];
        assert_true(replicas->replicas == 2 && stages->stages == 2 && ranks->ranks == 2);
        expect_near(found.link_latency_ms, latency_ms);
        expect_near(found.link_gbit, 10);
        expect_near(1000 / replicas->one_stream, token_ms);
        expect_near(1000 / stages->one_stream, token_ms + 2 * latency_ms);
        expect_near(1000 / ranks->one_stream, token_ms / 2 + (4 * LAYERS + 1 + 3) * latency_ms);
        assert_true(replicas->many_streams > stages->many_streams);
    }
    assert_int_equal(forecast_weight_type(shape), TYPE_Q8_0);
}

static void test_a_narrow_link_slows_the_prefill_of_ranks(void **state)
{
    (void)state;
    forecast(2, 0.1, 100, 1 << 30);
    baton_layout wide = found.layouts[2];
    expect_near(wide.prefill, 2 * found.layouts[0].prefill);
    forecast(2, 0.1, 0.01, 1 << 30);
    double row_bits = 8.0 * sizeof(float) * LAYERS * (128 + 512 + 1024 + 512) / 2;
    expect_near(1000 / found.layouts[2].prefill, 1000 / wide.prefill + row_bits / 1e4);
}

static void test_only_what_fits_has_a_speed(void **state)
{
    (void)state;
    forecast(4, 0.1, 10, (uint64_t)(0.7 * tower_measure(shape).weight_bytes));
    static const struct {
        uint32_t stages;
        uint32_t ranks;
        bool fits;
    } wanted[] = {{1, 1, false}, {4, 1, false}, {2, 2, true}, {1, 4, true}};
    assert_int_equal(found.layout_count, COUNT_OF(wanted));
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        const baton_layout *layout = &found.layouts[i];
        assert_true(layout->stages == wanted[i].stages && layout->ranks == wanted[i].ranks);
        assert_true(layout->fits == wanted[i].fits && (layout->one_stream > 0) == layout->fits);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stream_pays_for_each_gather_and_each_hop),
        cmocka_unit_test(test_a_narrow_link_slows_the_prefill_of_ranks),
        cmocka_unit_test(test_only_what_fits_has_a_speed),
    };
    return cmocka_run_group_tests(tests, tower_setup, tower_teardown);
}
