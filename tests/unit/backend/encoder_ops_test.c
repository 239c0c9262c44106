/* The ops of encoders: each CPU backend is near the reference, and bit-identical to itself whatever
 * the company, the threads, the chunks and the cut between stages. */
#include <math.h>

#include "base/numeric.h"
#include "support/encoder_tower.h"

enum {
    WIDTH = ENCODER_WIDTH,
    VOCABULARY = ENCODER_VOCABULARY,
    LONGEST = 330,
    SEQUENCES = 4,
    SEQUENCE_PAGES = 11,
    REPLY = 30,
};

/* One token, a part of a tile, a page exactly, and more than a segment. */
static const uint32_t lengths[SEQUENCES] = {300, 1, 7, 32};

typedef struct {
    arena memory;
    random_source random;
    tower model;
    baton_token tokens[SEQUENCES][LONGEST];
    page_id pages[SEQUENCES][SEQUENCE_PAGES];
} scene;

static void open_scene(scene *self, tower_feed feed, const pooling_kind *pooling)
{
    *self = (scene){.random = {7}};
    for (size_t i = 0; i < (size_t)SEQUENCES * LONGEST; i++)
        self->tokens[i / LONGEST][i % LONGEST] =
            (baton_token)random_below(&self->random, VOCABULARY);
    for (uint32_t i = 0; i < SEQUENCES * SEQUENCE_PAGES; i++)
        self->pages[i % SEQUENCES][i / SEQUENCES] = i;
    self->model = *encoder_tower(&self->memory, &self->random, feed, pooling);
}

/* The tower in one stage, or in two. */
typedef struct {
    backend *stages[2];
} runner;

static backend *open_layers(scene *self, const char *device, uint32_t threads, uint32_t first,
                            uint32_t end)
{
    backend_options options = {
        &self->model, first, end, .threads = threads,
        .limits = {2 * LONGEST, 2 * LONGEST, .pages = SEQUENCES * SEQUENCE_PAGES}};
    backend *opened = backend_open(device, &options, NULL);
    require(opened);
    return opened;
}

static runner open_runner(scene *self, const char *device, bool cut)
{
    if (cut)
        return (runner){{open_layers(self, device, 3, 0, 1), open_layers(self, device, 2, 1, 2)}};
    return (runner){{open_layers(self, device, 1, 0, 2)}};
}

static void close_runner(runner *run)
{
    for (size_t i = 0; i < 2 && run->stages[i]; i++)
        run->stages[i]->close(run->stages[i]);
}

static float *run_step(scene *self, const runner *run, const step *work, float *stream)
{
    for (size_t i = 0; i < 2 && run->stages[i]; i++) {
        float *output = arena_alloc(&self->memory, (size_t)work->count.rows * WIDTH, sizeof(float));
        baton_error error = {0};
        require(output);
        if (!run->stages[i]->run(run->stages[i], work, stream, output, &error))
            fail_msg("%s", error.message);
        stream = output;
    }
    return stream;
}

/* Of `count` sequences from `first` on: their inputs, or with `rows`, a part of their replies. */
static step *step_of(scene *self, size_t first, uint32_t count, uint32_t offset, uint32_t rows)
{
    bool pools = self->model.feed == FEED_WHOLE;
    test_span spans[SEQUENCES];
    for (size_t i = 0; i < count; i++) {
        uint32_t length = lengths[first + i];
        spans[i] = (test_span){self->tokens[first + i], self->pages[first + i],
                               rows ? length + offset : 0, rows ? rows : length, pools ? 1 : rows};
    }
    step *work = make_step(&self->memory, spans, count);
    for (size_t i = 0; i < count; i++)
        step_spans(work)[i].boundary = lengths[first + i] / (pools ? 2 : 1);
    return work;
}

static void assert_near(const float *actual, const float *expected, size_t count, double tolerance)
{
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        errors += pow(actual[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    assert_true(squares > 0 && sqrt(errors / squares) < tolerance);
}

static void check_pooling(scene *self, const char *device)
{
    runner oracle = open_runner(self, "reference", false);
    runner alone = open_runner(self, device, false);
    runner cut = open_runner(self, device, true);
    step *all = step_of(self, 0, SEQUENCES, 0, 0);
    const float *together = run_step(self, &cut, all, NULL);
    assert_near(together, run_step(self, &oracle, all, NULL), (size_t)SEQUENCES * WIDTH, 1e-5);
    for (size_t i = 0; i < SEQUENCES; i++)
        assert_memory_equal(run_step(self, &alone, step_of(self, i, 1, 0, 0), NULL),
                            together + i * WIDTH, WIDTH * sizeof(float));
    close_runner(&oracle);
    close_runner(&alone);
    close_runner(&cut);
}

static bool is_cpu(size_t device)
{
    return strcmp(backend_device(device), "reference") != 0;
}

static void whole_inputs_pool_alike(void **state)
{
    (void)state;
    for (pooling_kind kind = POOLING_FIRST; kind <= POOLING_MAX; kind++) {
        scene self;
        open_scene(&self, FEED_WHOLE, &kind);
        for (size_t device = 0; is_cpu(device); device++)
            check_pooling(&self, backend_device(device));
        arena_free(&self.memory);
    }
}

static void a_convolution_stays_within_its_input(void **state)
{
    (void)state;
    scene self;
    open_scene(&self, FEED_WHOLE, NULL);
    self.model = *unfolding_encoder_tower(&self.memory, &self.random);
    for (size_t device = 0; is_cpu(device); device++)
        check_pooling(&self, backend_device(device));
    arena_free(&self.memory);
}

static step *every_row_of(scene *self, size_t first, uint32_t count)
{
    step *work = step_of(self, first, count, 0, 0);
    for (step_span *span = step_spans(work); span < step_spans(work) + count; span++)
        span->outputs = span->rows;
    return work;
}

static void check_window(scene *self, const char *device, uint32_t window)
{
    runner oracle = open_runner(self, "reference", false);
    runner run = open_runner(self, device, true);
    step *all = every_row_of(self, 0, SEQUENCES);
    const float *together = run_step(self, &run, all, NULL);
    assert_near(together, run_step(self, &oracle, all, NULL), (size_t)all->count.rows * WIDTH,
                1e-5);
    const float *expected = together;
    for (size_t i = 0; i < SEQUENCES; expected += (size_t)lengths[i++] * WIDTH)
        assert_memory_equal(run_step(self, &run, every_row_of(self, i, 1), NULL), expected,
                            sizeof(float) * lengths[i] * WIDTH);

    /* A token reaches just the rows whose window it is in. */
    uint32_t changed = 250;
    step *other = every_row_of(self, 0, 1);
    step_tokens(other)[changed] = (step_tokens(other)[changed] + 1) % VOCABULARY;
    const float *after = run_step(self, &run, other, NULL);
    for (size_t row = 0; row < lengths[0]; row++) {
        bool differs = false;
        for (size_t at = row * WIDTH; at < (row + 1) * WIDTH; at++)
            differs |= after[at] != together[at];
        assert_int_equal(differs, row + window >= changed && row <= changed + window);
    }
    close_runner(&oracle);
    close_runner(&run);
}

static void a_window_bounds_attention_both_ways(void **state)
{
    (void)state;
    static const uint32_t windows[] = {1, 20};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        scene self;
        open_scene(&self, FEED_WHOLE, NULL);
        self.model = *windowed_encoder_tower(&self.memory, &self.random, windows[i]);
        for (size_t device = 0; is_cpu(device); device++)
            check_window(&self, backend_device(device), windows[i]);
        arena_free(&self.memory);
    }
}

static void check_decoding(scene *self, const char *device)
{
    runner oracle = open_runner(self, "reference", false);
    runner alone = open_runner(self, device, false);
    runner cut = open_runner(self, device, true);
    step *inputs = step_of(self, 0, SEQUENCES, 0, 0);
    step *replies = step_of(self, 0, SEQUENCES, 0, REPLY);
    run_step(self, &oracle, inputs, NULL);
    run_step(self, &cut, inputs, NULL);
    const float *together = run_step(self, &cut, replies, NULL);
    assert_near(together, run_step(self, &oracle, replies, NULL), (size_t)SEQUENCES * REPLY * WIDTH,
                5e-4);
    for (size_t i = 0; i < SEQUENCES; i++) {
        run_step(self, &alone, step_of(self, i, 1, 0, 0), NULL);
        for (uint32_t row = 0; row < REPLY; row++)
            assert_memory_equal(run_step(self, &alone, step_of(self, i, 1, row, 1), NULL),
                                together + (i * REPLY + row) * WIDTH, WIDTH * sizeof(float));
    }
    close_runner(&oracle);
    close_runner(&alone);
    close_runner(&cut);
}

static void decoders_attend_across_alike(void **state)
{
    (void)state;
    scene self;
    open_scene(&self, FEED_ENCODER_FIRST, NULL);
    for (size_t device = 0; is_cpu(device); device++)
        check_decoding(&self, backend_device(device));
    arena_free(&self.memory);
}

/* As an image's patches would be. */
static void rows_may_be_given_as_floats(void **state)
{
    (void)state;
    scene self;
    open_scene(&self, FEED_WHOLE, NULL);
    self.model.input.count = 1;
    step *work = step_of(&self, 2, 1, 0, 0);
    float rows[LONGEST * WIDTH];
    for (size_t row = 0; row < work->count.rows; row++)
        weight_decode(self.model.input.ops->embed.table, (size_t)self.tokens[2][row],
                      rows + row * WIDTH);
    static const char *const devices[] = {"cpu", "reference"};
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        const float *results[2];
        for (uint32_t has_table = 0; has_table < 2; has_table++) {
            self.model.input.count = has_table;
            runner run = open_runner(&self, devices[i], false);
            results[has_table] = run_step(&self, &run, work, has_table ? NULL : rows);
            close_runner(&run);
        }
        assert_memory_equal(results[0], results[1], WIDTH * sizeof(float));
    }
    arena_free(&self.memory);
}

static void a_broken_input_is_refused(void **state)
{
    (void)state;
    scene self;
    open_scene(&self, FEED_ENCODER_FIRST, NULL);
    step_limits limits = {LONGEST, LONGEST, .pages = SEQUENCES * SEQUENCE_PAGES};
    step *inputs = step_of(&self, 2, 2, 0, 0);
    step *replies = step_of(&self, 2, 2, 0, 1);
    assert_true(step_check(inputs, &self.model, limits, NULL));
    assert_true(step_check(replies, &self.model, limits, NULL));
    step_spans(inputs)[1].boundary++;
    step_spans(replies)[1].position = 0;
    assert_false(step_check(inputs, &self.model, limits, NULL));
    assert_false(step_check(replies, &self.model, limits, NULL));
    self.model.feed = FEED_WHOLE;
    assert_true(step_check(inputs, &self.model, limits, NULL));
    assert_false(step_check(replies, &self.model, limits, NULL));
    arena_free(&self.memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_inputs_pool_alike),
        cmocka_unit_test(a_convolution_stays_within_its_input),
        cmocka_unit_test(a_window_bounds_attention_both_ways),
        cmocka_unit_test(decoders_attend_across_alike),
        cmocka_unit_test(rows_may_be_given_as_floats),
        cmocka_unit_test(a_broken_input_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
