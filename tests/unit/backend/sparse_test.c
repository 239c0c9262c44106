/* Sparse attention on the CPU, at lengths where a selection fills several segments and an indexer's
 * entries are dealt among threads. recurrent_test has the same tower with guesses and stages. */
#include <math.h>

#include "base/numeric.h"
#include "support/sparse_tower.h"

enum {
    VOCABULARY = 20,
    LENGTH = SPARSE_TOWER_POSITIONS,
    PAGES = LENGTH / PAGE_TOKENS,
};

typedef struct {
    arena memory;
    const tower *model;
    kv_type type;
    baton_token tokens[LENGTH];
    page_id pages[PAGES];
} scene;

static void scene_open(scene *self, uint32_t chosen, kv_type type)
{
    *self = (scene){.type = type};
    random_source random = {chosen};
    self->model = sparse_tower(&self->memory, &random, VOCABULARY, chosen);
    for (uint32_t i = 0; i < LENGTH; i++) {
        self->tokens[i] = (baton_token)random_below(&random, VOCABULARY);
        self->pages[i / PAGE_TOKENS] = PAGES - 1 - i / PAGE_TOKENS;
    }
}

/* The logits of every row. A `chunk` of 0 stands for random ones, many of them a single row. */
static const float *run(scene *self, const char *device, uint32_t threads, uint32_t length,
                        uint32_t chunk)
{
    backend_options options = {.tower = self->model,
                               .end_layer = self->model->layer_count,
                               .limits = {length, length, .pages = PAGES},
                               .threads = threads,
                               .key_type = self->type,
                               .value_type = self->type};
    backend *opened = backend_open(device, &options, NULL);
    float *logits = arena_alloc(&self->memory, length, VOCABULARY * sizeof *logits);
    require(opened && logits);
    random_source random = {threads};
    for (uint32_t at = 0, rows; at < length; at += rows) {
        rows = chunk ? chunk : 1 + random_below(&random, 2) * random_below(&random, 90);
        rows = MIN(rows, length - at);
        test_span span = {self->tokens, self->pages, at, rows, rows};
        require(opened->run(opened, make_step(&self->memory, &span, 1), NULL,
                            logits + (size_t)at * VOCABULARY, NULL));
    }
    opened->close(opened);
    return logits;
}

/* Of the rows from `first` on, relative to their size. */
static double distance(const float *actual, const float *expected, size_t first, size_t end)
{
    double errors = 0;
    double squares = 0;
    for (size_t i = first * VOCABULARY; i < end * VOCABULARY; i++) {
        errors += pow(actual[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    return sqrt(errors / squares);
}

static void the_cpu_matches_the_reference(void **state)
{
    (void)state;
    static const struct {
        uint32_t chosen;
        kv_type type;
        uint32_t length;
        double tolerance;
    } cases[] = {{260, KV_F16, 1100, 5e-4}, {5, KV_Q8_0, 120, 5e-3}, {5, KV_Q4_0, 120, 2e-2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scene self;
        uint32_t length = cases[i].length;
        scene_open(&self, cases[i].chosen, cases[i].type);
        double error = distance(run(&self, "cpu", 2, length, length),
                                run(&self, "reference", 1, length, length), length - 50, length);
        if (!(error < cases[i].tolerance))
            fail_msg("case %zu is off by %g", i, error);
        arena_free(&self.memory);
    }
}

static void no_chunks_or_threads_change_a_bit(void **state)
{
    (void)state;
    scene self;
    scene_open(&self, 70, KV_F16);
    assert_memory_equal(run(&self, "cpu", 3, LENGTH, 0), run(&self, "cpu", 1, LENGTH, LENGTH),
                        sizeof(float) * LENGTH * VOCABULARY);
    arena_free(&self.memory);
}

/* The first layer's attention, with its selection and without. */
static void a_selection_matters_only_once_it_is_partial(void **state)
{
    (void)state;
    enum {
        CHOSEN = 9,
        FIRST_PARTIAL = 4 * (CHOSEN + 1) - 1
    };
    scene self;
    scene_open(&self, CHOSEN, KV_F16);
    const float *sparse = run(&self, "cpu", 1, 64, 64);
    op *item = (op *)self.model->layers[0].ops.ops;
    while (item->kind != OP_ATTEND)
        item++;
    item->attend.selection = (selection){0};
    const float *dense = run(&self, "cpu", 1, 64, 64);
    assert_memory_equal(sparse, dense, sizeof(float) * FIRST_PARTIAL * VOCABULARY);
    assert_true(distance(sparse, dense, FIRST_PARTIAL, FIRST_PARTIAL + 1) > 1e-3);
    arena_free(&self.memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_matches_the_reference),
        cmocka_unit_test(no_chunks_or_threads_change_a_bit),
        cmocka_unit_test(a_selection_matters_only_once_it_is_partial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
