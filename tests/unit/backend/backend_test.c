/* Whole towers: the best kernels are near the reference, and all kernels give their bits however
 * the work is arranged. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "support/latent_tower.h"
#include "support/mixture_tower.h"
#include "support/recording.h"

enum {
    LENGTH = 560,
    SEQUENCES = 3,
    SEQUENCE_PAGES = 18,
    POOL_PAGES = 61
};

typedef struct {
    tower_shape shape;
    kv_type key_type;
    kv_type value_type;
    double tolerance; /* On the logits' root mean square error, relative to their own size. */
} variant;

/* Eight-bit activations cost about 1% a product. Float towers differ only where a key or value
 * rounds the other way. */
static const variant variants[] = {
    {{50, 70, 6, 2, 20, 45, 0, false, {TYPE_F32, TYPE_F16, TYPE_BF16}}, KV_F16, KV_F16, 5e-4},
    {{40, 33, 7, 1, 8, 37, 300, true, {TYPE_BF16, TYPE_F32, TYPE_F16}}, KV_F16, KV_F16, 5e-4},
    {{32, 48, 1, 1, 72, 33, 21, true, {TYPE_F32, TYPE_F32, TYPE_F32}}, KV_Q8_0, KV_Q8_0, 5e-3},
    {{64, 96, 4, 2, 16, 50, 0, true, {TYPE_Q8_0, TYPE_Q4_0, TYPE_Q5_1}}, KV_Q8_0, KV_F16, 6e-2},
    {{256, 256, 4, 1, 64, 40, 70, false, {TYPE_Q6_K, TYPE_Q4_K, TYPE_Q5_K}}, KV_F16, KV_F16, 6e-2},
};

/* For mixture_tower. In the second, a layer shares the keys and values of another. */
static const variant mixtures[] = {
    {{40, 33, 4, 2, 8, 37, 50, true, {TYPE_BF16, TYPE_F32, TYPE_F16}}, KV_F16, KV_F16, 5e-4},
    {{32, 64, 2, 1, 16, 50, 21, false, {TYPE_MXFP4, TYPE_Q8_0, TYPE_Q4_1}}, KV_F16, KV_F16, 6e-2},
};

/* For uneven_tower: values that are smaller than the keys, or larger. */
static const uint32_t value_sizes[] = {10, 44, 80, 24};
static const variant unevens[] = {
    {{32, 33, 4, 2, 36, 37, 50, false, {TYPE_F32, TYPE_F32, TYPE_F32}}, KV_Q8_0, KV_F16, 5e-3},
    {{32, 33, 2, 1, 8, 37, 0, true, {TYPE_F32, TYPE_F32, TYPE_F32}}, KV_F16, KV_Q8_0, 5e-3},
    {{32, 33, 2, 2, 64, 37, 0, false, {TYPE_F32, TYPE_F32, TYPE_F32}}, KV_Q4_0, KV_Q4_0, 2e-2},
    {{32, 33, 3, 1, 52, 37, 40, true, {TYPE_F32, TYPE_F32, TYPE_F32}}, KV_Q4_0, KV_Q4_0, 2e-2},
};

/* For latent_tower: the sizes of the latent, and of what follows it. The type of values has no
 * effect. Ten heads can be dealt into teams. */
static const uint32_t latent_sizes[][2] = {{32, 4}, {64, 0}, {32, 32}};
static const variant latents[] = {
    {{32, 33, 10, 1, 12, 37, 0, true, {TYPE_F32, TYPE_F16, TYPE_BF16}}, KV_F16, KV_Q4_0, 5e-4},
    {{32, 32, 2, 1, 32, 37, 50, false, {TYPE_Q8_0, TYPE_Q5_0, TYPE_F16}}, KV_Q8_0, KV_F16, 6e-2},
    {{32, 33, 2, 1, 40, 37, 0, false, {TYPE_F32, TYPE_F32, TYPE_F32}}, KV_Q4_0, KV_F16, 2e-2},
};

#define SCENES (COUNT_OF(variants) + COUNT_OF(mixtures) + COUNT_OF(unevens) + COUNT_OF(latents))

typedef struct {
    arena memory;
    random_source random;
    size_t index;
    variant kind;
    const tower *model;
    baton_token tokens[SEQUENCES][LENGTH];
    page_id pages[SEQUENCES][SEQUENCE_PAGES];
} scene;

/* What is made once for each scene, and serves every test. */
static arena lasting;
static struct {
    variant kind;
    const tower *model;
    float *logits;
} known[SCENES];

static const tower *make_tower(size_t index, variant *kind)
{
    size_t mixture = index - COUNT_OF(variants);
    size_t uneven = mixture - COUNT_OF(mixtures);
    size_t latent = uneven - COUNT_OF(unevens);
    if (index < COUNT_OF(variants)) {
        *kind = variants[index];
        return random_tower(&lasting, index, kind->shape);
    }
    if (mixture < COUNT_OF(mixtures)) {
        *kind = mixtures[mixture];
        return mixture_tower(&lasting, index, kind->shape, 3, mixture == 1);
    }
    if (uneven < COUNT_OF(unevens)) {
        *kind = unevens[uneven];
        return uneven_tower(&lasting, index, kind->shape, value_sizes[uneven]);
    }
    *kind = latents[latent];
    return latent_tower(&lasting, index, kind->shape, latent_sizes[latent][0],
                        latent_sizes[latent][1]);
}

static void open_scene(scene *self, size_t index)
{
    if (!known[index].model)
        known[index].model = make_tower(index, &known[index].kind);
    *self = (scene){
        .random = {index}, .index = index, .kind = known[index].kind, .model = known[index].model};
    for (size_t i = 0; i < (size_t)SEQUENCES * LENGTH; i++)
        self->tokens[i / LENGTH][i % LENGTH] =
            (baton_token)random_below(&self->random, self->kind.shape.vocabulary);
    for (uint32_t i = 0; i < SEQUENCES * SEQUENCE_PAGES; i++)
        self->pages[i / SEQUENCE_PAGES][i % SEQUENCE_PAGES] = (i * 23 + 5) % POOL_PAGES;
}

static float *take_floats(scene *self, size_t count)
{
    float *floats = arena_alloc(&self->memory, count, sizeof(float));
    require(floats);
    return floats;
}

/* The pool starts full of NaN, as a page may be that a failed request has left. */
static backend *open_layers(scene *self, const char *device, uint32_t threads, uint32_t first,
                            uint32_t end)
{
    backend_options options = {self->model,
                               first,
                               end,
                               .limits = {LENGTH, LENGTH, .pages = POOL_PAGES},
                               .threads = threads,
                               .key_type = self->kind.key_type,
                               .value_type = self->kind.value_type};
    backend *opened = backend_open(device, &options, NULL);
    require(opened);
    for (uint32_t group = 0; group < self->model->group_count; group++) {
        float *junk = take_floats(self, opened->page_bytes[group]);
        memset(junk, 0xFF, opened->page_bytes[group]);
        for (page_id page = 0; page < POOL_PAGES; page++)
            page_import(opened, group, page, junk);
    }
    return opened;
}

static backend *open_whole(scene *self, const char *device, uint32_t threads)
{
    return open_layers(self, device, threads, 0, self->model->layer_count);
}

static float *run_step(scene *self, backend *device, const step *work, const float *input)
{
    float *output = take_floats(self, work->count.rows *
                                          MAX(self->kind.shape.vocabulary, self->kind.shape.width));
    baton_error error = {0};
    if (!device->run(device, work, input, output, &error))
        fail_msg("%s", error.message);
    return output;
}

static step *first_sequence(scene *self, uint32_t position, uint32_t rows)
{
    test_span span = {self->tokens[0], self->pages[0], position, rows, rows};
    return make_step(&self->memory, &span, 1);
}

/* The first sequence's logits: alone, in one piece, on one thread. */
static float *run_alone(scene *self, const char *device, uint32_t rows)
{
    backend *opened = open_whole(self, device, 1);
    float *logits = run_step(self, opened, first_sequence(self, 0, rows), NULL);
    opened->close(opened);
    return logits;
}

static void record_alone(scene *self, const char *device, uint32_t rows, float *logits)
{
    size_t count = (size_t)rows * self->kind.shape.vocabulary;
    char name[32];
    snprintf(name, sizeof name, "towers-%s", device);
    if (recording_read(name, self->index, logits, count))
        return;
    memcpy(logits, run_alone(self, device, rows), count * sizeof *logits);
    recording_write(name, self->index, logits, count);
}

/* Those of all the first sequence's rows, from the best kernels. */
static const float *expected_logits(scene *self)
{
    float **logits = &known[self->index].logits;
    if (*logits)
        return *logits;
    size_t count = (size_t)LENGTH * self->kind.shape.vocabulary;
    *logits = arena_alloc(&lasting, count, sizeof(float));
    require(*logits);
    record_alone(self, "cpu", LENGTH, *logits);
    for (size_t i = 0; i < count; i++)
        assert_true(isfinite((*logits)[i]));
    return *logits;
}

static void assert_same_rows(const scene *self, const float *actual, const float *expected,
                             size_t position, size_t rows)
{
    size_t width = self->kind.shape.vocabulary;
    assert_memory_equal(actual, expected + position * width, rows * width * sizeof(float));
}

/* Emulation is slow, so an argument may name the one device to test. So is ThreadSanitizer, and
 * all instruction sets share their work among threads with the same code. */
static const char *only_device;
static bool is_emulated;

static void for_each_case(void (*check)(scene *self, const char *device))
{
    for (size_t i = 0; i < SCENES; i++) {
        for (size_t index = 0; strcmp(backend_device(index), "reference") != 0; index++) {
            if (only_device && strcmp(only_device, backend_device(index)) != 0)
                continue;
            scene self;
            open_scene(&self, i);
            check(&self, backend_device(index));
            arena_free(&self.memory);
        }
    }
}

static void assert_near(const scene *self, const float *actual, const float *expected,
                        uint32_t rows)
{
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < (size_t)rows * self->kind.shape.vocabulary; i++) {
        errors += pow(actual[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    if (!(sqrt(errors / squares) <= self->kind.tolerance))
        fail_msg("off by %g at width %u", sqrt(errors / squares), self->kind.shape.width);
}

#ifdef __SANITIZE_THREAD__
static const uint32_t thread_counts[] = {2, 3, 16};
#else
static const uint32_t thread_counts[] = {1, 2, 3, 16};
#endif

/* Those of each sequence that hold these positions. */
static void copy_pages(scene *self, backend *from, backend *to, const uint32_t *firsts,
                       const uint32_t *ends)
{
    for (uint32_t group = 0; group < self->model->group_count; group++) {
        void *bytes = take_floats(self, divide_up(from->page_bytes[group], sizeof(float)));
        for (uint32_t sequence = 0; sequence < SEQUENCES; sequence++) {
            for (uint32_t i = firsts[sequence] / PAGE_TOKENS;
                 firsts[sequence] < ends[sequence] && i * PAGE_TOKENS < ends[sequence]; i++) {
                page_export(from, group, self->pages[sequence][i], bytes);
                page_import(to, group, self->pages[sequence][i], bytes);
            }
        }
    }
}

/* Three sequences advance by random amounts, often one row, with random rows as outputs. Backends
 * with these numbers of threads take turns at the steps. */
static void check_in_company(scene *self, const char *device, const uint32_t *threads,
                             size_t backends)
{
    const float *expected = expected_logits(self);
    backend *all[COUNT_OF(thread_counts)];
    uint32_t held[COUNT_OF(thread_counts)][SEQUENCES] = {0};
    for (size_t i = 0; i < backends; i++)
        all[i] = open_whole(self, device, threads[i]);
    uint32_t done[SEQUENCES] = {0};
    for (size_t turn = 0; done[0] < LENGTH; turn++) {
        backend *opened = all[turn % backends];
        copy_pages(self, all[(turn + backends - 1) % backends], opened, held[turn % backends],
                   done);
        test_span spans[SEQUENCES];
        uint32_t count = 0;
        uint32_t earlier_outputs = 0;
        test_span own = {0};
        uint32_t start = random_below(&self->random, SEQUENCES);
        for (uint32_t i = 0; i < SEQUENCES; i++) {
            uint32_t sequence = (start + i) % SEQUENCES;
            uint32_t most = random_below(&self->random, 4) ? 2 : sequence ? 20 : 110;
            uint32_t rows = random_below(&self->random, MIN(most, LENGTH - done[sequence]) + 1);
            if (rows == 0)
                continue;
            uint32_t outputs = random_below(&self->random, 2 * rows + 1);
            spans[count] = (test_span){self->tokens[sequence], self->pages[sequence],
                                       done[sequence], rows, MIN(outputs, rows)};
            done[sequence] += rows;
            own = sequence == 0 ? spans[count] : own;
            earlier_outputs += own.rows ? 0 : spans[count].outputs;
            count++;
        }
        const float *logits = run_step(self, opened, make_step(&self->memory, spans, count), NULL);
        assert_same_rows(self, logits + (size_t)earlier_outputs * self->kind.shape.vocabulary,
                         expected, done[0] - own.outputs, own.outputs);
        memcpy(held[turn % backends], done, sizeof done);
    }
    for (size_t i = 0; i < backends; i++)
        all[i]->close(all[i]);
}

/* Portable and emulated kernels take some fifty times as long as the best, and share their work
 * among threads with the same code. So they go through the sequence once. */
static void check_any_batch(scene *self, const char *device)
{
    if (is_emulated || strcmp(device, "cpu-portable") == 0) {
        check_in_company(self, device, thread_counts, COUNT_OF(thread_counts));
        return;
    }
    for (size_t i = 0; i < COUNT_OF(thread_counts); i++)
        check_in_company(self, device, &thread_counts[i], 1);
}

/* The other sequences start with the first one's tokens and pages: one for a segment and a part,
 * the other for two. Their last rows then run together, and so read those pages together. */
static void check_shared_prefixes(scene *self, const char *device)
{
    static const uint32_t shared[SEQUENCES] = {0, 9 * PAGE_TOKENS, 16 * PAGE_TOKENS};
    static const uint32_t ends[SEQUENCES] = {LENGTH, 530, 519};
    size_t width = self->kind.shape.vocabulary;
    backend *opened = open_whole(self, device, 1 + random_below(&self->random, 2));
    const float *expected[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        memmove(self->tokens[i], self->tokens[0], shared[i] * sizeof(baton_token));
        memmove(self->pages[i], self->pages[0], shared[i] / PAGE_TOKENS * sizeof(page_id));
        test_span own = {self->tokens[i], self->pages[i], shared[i], ends[i] - shared[i],
                         .outputs = i ? 7 : LENGTH};
        const float *logits = run_step(self, opened, make_step(&self->memory, &own, 1), NULL);
        if (i == 0)
            assert_same_rows(self, logits, expected_logits(self), 0, LENGTH);
        expected[i] = logits + (own.outputs - 7) * width;
    }
    for (uint32_t turn = 0; turn < 6; turn++) {
        test_span spans[SEQUENCES];
        for (uint32_t i = 0; i < SEQUENCES; i++) {
            uint32_t own = (turn + i) % SEQUENCES;
            uint32_t rows = turn < 3 ? 1 : 1 + random_below(&self->random, 7);
            spans[i] =
                (test_span){self->tokens[own], self->pages[own], ends[own] - rows, rows, rows};
        }
        const float *logits =
            run_step(self, opened, make_step(&self->memory, spans, SEQUENCES), NULL);
        for (uint32_t i = 0; i < SEQUENCES; logits += spans[i++].rows * width)
            assert_same_rows(self, logits, expected[(turn + i) % SEQUENCES], 7 - spans[i].rows,
                             spans[i].rows);
    }
    opened->close(opened);
}

static void check_stages(scene *self, const char *device)
{
    const float *expected = expected_logits(self);
    const float *handed = NULL;
    for (uint32_t i = 0, first = 0; i < self->model->layer_count; i++) {
        if (!self->model->layers[i].may_end_stage)
            continue;
        backend *stage = open_layers(self, i % 2 ? "cpu-portable" : device, 2, first, i + 1);
        first = i + 1;
        handed = run_step(self, stage, first_sequence(self, 0, 70), handed);
        stage->close(stage);
    }
    assert_same_rows(self, handed, expected, 0, 70);
}

/* They come from other kernels. The first page goes by export and import; the second, part full,
 * also by a step's copy. */
static void check_moved_pages(scene *self, const char *device)
{
    const float *expected = expected_logits(self);
    backend *source = open_whole(self, "cpu-portable", 1);
    backend *target = open_whole(self, device, 1);
    run_step(self, source, first_sequence(self, 0, 45), NULL);
    uint32_t groups = self->model->group_count;
    step_counts counts = {.copies = groups};
    step *copying = (step *)take_floats(self, step_bytes(counts));
    copying->count = counts;
    for (uint32_t group = 0; group < groups; group++) {
        float *bytes = take_floats(self, source->page_bytes[group]);
        for (page_id i = 0; i < 2; i++) {
            page_export(source, group, self->pages[0][i], bytes);
            page_import(target, group, i, bytes);
        }
        step_copies(copying)[group] = (step_copy){group, 1, 7};
    }
    run_step(self, target, copying, NULL);
    test_span rest = {self->tokens[0], (page_id[]){0, 7, 3}, 45, 25, 25};
    assert_same_rows(self, run_step(self, target, make_step(&self->memory, &rest, 1), NULL),
                     expected, 45, 25);
    source->close(source);
    target->close(target);
}

static void towers_match_the_reference(void **state)
{
    (void)state;
    for (size_t i = 0; i < SCENES; i++) {
        scene self;
        open_scene(&self, i);
        uint32_t rows = self.kind.shape.width < 256 ? 330 : 80;
        float *exact = take_floats(&self, (size_t)rows * self.kind.shape.vocabulary);
        record_alone(&self, "reference", rows, exact);
        assert_near(&self, expected_logits(&self), exact, rows);
        arena_free(&self.memory);
    }
}

static void batches_chunks_and_threads_change_no_bit(void **state)
{
    (void)state;
    for_each_case(check_any_batch);
}

static void shared_prefixes_change_no_bit(void **state)
{
    (void)state;
    for_each_case(check_shared_prefixes);
}

static void stages_change_no_bit(void **state)
{
    (void)state;
    for_each_case(check_stages);
}

static void moving_pages_changes_no_bit(void **state)
{
    (void)state;
    for_each_case(check_moved_pages);
}

static void a_page_holds_each_latent_once(void **state)
{
    (void)state;
    static const size_t position_bytes[] = {
        [KV_F16] = 576 * 2, [KV_Q8_0] = 18 * 34, [KV_Q4_0] = 18 * 18};
    tower_shape shape = {32, 32, 2, 1, 96, 45, 0, false, {TYPE_F32, TYPE_F32, TYPE_F32}};
    for (kv_type type = KV_F16; type <= KV_Q4_0; type++) {
        scene self;
        open_scene(&self, 0);
        self.kind = (variant){shape, type, KV_F16, type == KV_Q4_0 ? 2e-2 : 5e-3};
        self.model = latent_tower(&self.memory, 1, shape, 512, 64);
        size_t bytes = position_bytes[type] * PAGE_TOKENS * self.model->layer_count;
        backend *opened = open_whole(&self, backend_device(0), 1);
        assert_int_equal(opened->page_bytes[0], bytes);
        assert_int_equal(
            tower_page_bytes(self.model, 0, self.model->layer_count, POOL_PAGED, type, KV_F16),
            bytes);
        opened->close(opened);
        assert_near(&self, run_alone(&self, "cpu", 40), run_alone(&self, "reference", 40), 40);
        arena_free(&self.memory);
    }
}

static void assert_refused(backend *device, const step *work, const char *reason)
{
    baton_error error = {0};
    assert_false(device->run(device, work, NULL, NULL, &error));
    assert_contains(error.message, reason);
}

static void malformed_steps_are_refused(void **state)
{
    (void)state;
    scene self;
    open_scene(&self, 0);
    for (size_t index = 0; backend_device(index); index++) {
        backend *device = open_whole(&self, backend_device(index), 1);
        step *work = first_sequence(&self, 30, 4);
        step_tokens(work)[3] = -1;
        assert_refused(device, work, "vocabulary");
        step_spans(work)[0].rows = 5;
        assert_refused(device, work, "add up");
        step_pages(work)[1] = POOL_PAGES;
        assert_refused(device, work, "outside the pool");
        step_spans(work)[0].position = 60;
        assert_refused(device, work, "too short");
        step_spans(work)[0].outputs = 6;
        assert_refused(device, work, "out of range");
        device->close(device);
    }
    baton_error error = {0};
    assert_null(backend_open("abacus", &(backend_options){.tower = self.model}, &error));
    assert_contains(error.message, "cpu-portable");
    arena_free(&self.memory);
}

int main(int count, char **arguments)
{
    /* It must be the best device, or a misspelt one would pass by testing nothing. */
    only_device = count > 1 ? arguments[1] : NULL;
    is_emulated = only_device;
#ifdef __SANITIZE_THREAD__
    only_device = backend_device(0);
    cmocka_set_test_filter("*_change_no_bit"); /* The others have one thread. */
#endif
    require(!only_device || strcmp(only_device, backend_device(0)) == 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(towers_match_the_reference),
        cmocka_unit_test(batches_chunks_and_threads_change_no_bit),
        cmocka_unit_test(shared_prefixes_change_no_bit),
        cmocka_unit_test(stages_change_no_bit),
        cmocka_unit_test(moving_pages_changes_no_bit),
        cmocka_unit_test(a_page_holds_each_latent_once),
        cmocka_unit_test(malformed_steps_are_refused),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&lasting);
    return failures;
}
