/* Placement against a search of every set of cuts, on towers that have shapes and no weights. */
#include <math.h>

#include "backend/devices.h"
#include "exec/placement/placement.h"
#include "support/testing.h"

#define MAX_LAYERS 16
#define WIDTH 2048
#define GIB (UINT64_C(1) << 30)

typedef struct {
    weight matrices[MAX_LAYERS + 1];
    op ops[MAX_LAYERS + 1];
    layer layers[MAX_LAYERS];
    tower shape;
    backend_options whole;
} sketch;

/* Layer i is a matrix of `rows[i]`, and the head one of `rows[count]`. */
static void sketch_make(sketch *out, const uint32_t *rows, uint32_t count)
{
    for (uint32_t i = 0; i <= count; i++) {
        out->matrices[i] =
            (weight){.type = TYPE_Q4_K, .run_type = TYPE_Q4_K, .rows = rows[i], .columns = WIDTH};
        out->ops[i] = (op){
            .kind = OP_PROJECT,
            .project = {.part_count = 1, .parts = {{.matrix = &out->matrices[i], .output = 1}}}};
        if (i < count)
            out->layers[i] = (layer){.ops = {&out->ops[i], 1}, .may_end_stage = true};
    }
    out->shape = (tower){.layers = out->layers,
                         .layer_count = count,
                         .head = {&out->ops[count], 1},
                         .result = 1,
                         .value_widths = {WIDTH, rows[count]},
                         .value_count = 2,
                         .group_count = 1};
    out->whole = (backend_options){.tower = &out->shape, .end_layer = count};
}

/* The slowest stage's rows over its speed; INFINITY if a stage does not fit. */
static double pace(const sketch *model, const baton_stage *stage, uint32_t first, uint32_t end)
{
    double rows = 0;
    uint64_t bytes = STAGE_WORKING_BYTES;
    for (uint32_t i = first; i < end; i++) {
        rows += model->matrices[i].rows;
        bytes += backend_matrix_bytes(&model->matrices[i]);
    }
    bool legal = end == model->shape.layer_count || model->layers[end - 1].may_end_stage;
    return legal && bytes <= stage->memory_bytes ? rows / stage->speed : INFINITY;
}

static double best_pace(const sketch *model, const placement *layout)
{
    uint32_t count = model->shape.layer_count;
    double best = INFINITY;
    for (uint32_t cuts = (1U << count) / 2; cuts < 1U << count; cuts++) {
        if ((uint32_t)__builtin_popcount(cuts) != layout->count)
            continue;
        double slowest = 0;
        for (uint32_t end = 1, first = 0, stage = 0; end <= count; end++) {
            if (!(cuts >> (end - 1) & 1))
                continue;
            slowest = fmax(slowest, pace(model, &layout->stages[stage++], first, end));
            first = end;
        }
        best = fmin(best, slowest);
    }
    return best;
}

static void no_cuts_are_faster_and_none_are_missed(void **state)
{
    (void)state;
    static placement layout;
    static sketch model;
    random_source random = {7};
    uint32_t outcomes[2] = {0};
    for (int trial = 0; trial < 1000; trial++) {
        uint32_t count = 1 + random_below(&random, 10);
        uint32_t rows[MAX_LAYERS + 1];
        for (uint32_t i = 0; i < count; i++)
            rows[i] = 32768 * (1 + random_below(&random, 8));
        rows[count] = 1; /* A head that hardly counts. */
        sketch_make(&model, rows, count);
        for (uint32_t i = 0; i < count; i++)
            model.layers[i].may_end_stage = random_below(&random, 4) > 0;
        layout = (placement){.count = 1 + random_below(&random, 4), .pools = {.pages = 1}};
        for (uint32_t i = 0; i < layout.count; i++) {
            layout.stages[i].speed = 1 + random_below(&random, 4);
            layout.stages[i].memory_bytes = GIB / 4 * (1 + random_below(&random, 6)) + 99999;
        }
        double best = best_pace(&model, &layout);
        bool placed = placement_make(&layout, &model.whole, NULL, NULL);
        assert_true(placed == (best < INFINITY));
        outcomes[placed]++;
        uint32_t next = 0;
        for (const baton_stage *stage = layout.stages;
             placed && stage < layout.stages + layout.count; stage++) {
            require(stage->first_layer == next && stage->end_layer > next);
            next = stage->end_layer;
            assert_true(pace(&model, stage, stage->first_layer, next) <= best * 1.0001);
        }
        assert_int_equal(next, placed ? count : 0);
    }
    assert_true(outcomes[0] > 200 && outcomes[1] > 200);
}

/* As in Llama 3.2 1B, whose head is as large as four layers. */
static void a_large_head_moves_the_cut_unless_it_can_be_shared(void **state)
{
    (void)state;
    static sketch model;
    static placement layout;
    uint32_t rows[MAX_LAYERS + 1];
    for (uint32_t i = 0; i <= MAX_LAYERS; i++)
        rows[i] = i < MAX_LAYERS ? 29696 : 128256;
    sketch_make(&model, rows, MAX_LAYERS);
    layout = (placement){.stages = {{.memory_bytes = GIB}, {.memory_bytes = GIB}},
                         .count = 2,
                         .pools = {.pages = 1}};
    assert_true(placement_make(&layout, &model.whole, NULL, NULL));
    assert_int_equal(layout.stages[0].end_layer, 7);
    assert_int_equal(layout.shared_logits, 0);

    layout.ends_together = true;
    assert_true(placement_make(&layout, &model.whole, NULL, NULL));
    assert_int_equal(layout.stages[0].end_layer, 8);
    assert_in_range(layout.shared_logits, 128256 * 0.5, 128256 * 0.6);

    baton_error error;
    model.layers[7].may_end_stage = model.layers[8].may_end_stage = false;
    assert_false(placement_make(&layout, &model.whole, "0-9,9-16", &error));
    assert_contains(error.message, "cuts at 9, where layers depend on each other");
    assert_contains(error.message, "before that is at 7");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_cuts_are_faster_and_none_are_missed),
        cmocka_unit_test(a_large_head_moves_the_cut_unless_it_can_be_shared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
